import { types } from 'node:util';
import type { TypeMetadata } from 'class-transformer';
import { declaredClass, shapeOf, type Class, type Field, type Fields } from './class-shape.js';
import { MAX_DEPTH, tooDeep } from './limits.js';

/** Builds an instance of `type` from decoded data, applying `@Type` and `@Transform`. */
export function revive<T extends object>(type: new (...args: never[]) => T, data: unknown): T {
  if (!isRecord(data)) throw new TypeError(`a ${type.name} must be an object`);
  return build(type, data, 0) as T;
}

/**
 * The instance for a handler, given what Nest's pipes made of the decoded `original`.
 *
 * A pipe that runs class-transformer empties `Map`s, `Set`s and typed arrays, so those are put
 * back. If it then turns its instance into plain data again, as `whitelist` without `transform`
 * does, each `@Transform` starts over from the original value, and so takes effect once.
 */
export function reviveAfterPipes(type: Class, piped: unknown, original: unknown): object {
  const isBuilt = piped instanceof type;
  if (piped !== original) restore(piped, original, type, isBuilt);
  return isBuilt ? piped : revive(type, piped);
}

export function isRecord(value: unknown): value is Fields {
  if (typeof value !== 'object' || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || !prototype || !Object.getPrototypeOf(prototype);
}

function build(type: Class, data: Fields, depth: number): Fields {
  const shape = shapeOf(type);
  const instance = shape.construct();
  const receive = (field: Field, given: unknown): void => {
    if (!field.arrives) return;
    const value = field.type ? convert(given, field.type, data, depth + 1) : given;
    shape.assign(instance, field.property, field.onArrival ? field.onArrival(value, data) : value);
  };
  for (const key of Object.keys(data)) receive(shape.ofKey(key), data[key]);
  for (const field of shape.exposed) {
    if (field.onArrival && !Object.hasOwn(data, field.key)) receive(field, undefined);
  }
  return instance;
}

function convert(value: unknown, type: TypeMetadata, owner: Fields, depth: number): unknown {
  if (value === null || value === undefined) return value;
  if (depth > MAX_DEPTH) throw tooDeep();
  const item = (element: unknown): unknown => convert(element, type, owner, depth + 1);
  if (Array.isArray(value)) return value.map(item);
  if (types.isSet(value)) return new Set(Array.from(value, item));
  if (types.isMap(value)) return new Map(Array.from(value, ([key, v]) => [key, item(v)]));

  const target: unknown = declaredClass(type, value, owner);
  if (target === Date) return new Date(value as string);
  if (target === Buffer) return Buffer.from(value as string);
  if (target === String || target === Number || target === Boolean) {
    return (target as (value: unknown) => unknown)(value);
  }
  if (!isRecord(value) || !target || target === Object) return value;
  const instance = build(target as Class, value, depth);
  const { discriminator, keepDiscriminatorProperty } = type.options ?? {};
  if (discriminator && !keepDiscriminatorProperty) delete instance[discriminator.property];
  return instance;
}

function restore(piped: unknown, original: unknown, type: Class | undefined, isBuilt: boolean) {
  if (typeof piped !== 'object' || piped === null || piped === original) return;
  if (!isRecord(original) && !Array.isArray(original)) return;
  const target = piped as Fields;
  const shape = type && !Array.isArray(original) ? shapeOf(type) : undefined;
  for (const [key, before] of Object.entries(original)) {
    const field = shape?.ofKey(key);
    const name = isBuilt && field ? field.property : key;
    if (!Object.hasOwn(target, name)) continue;
    if (field?.onArrival) {
      if (!isBuilt) target[name] = before;
    } else if (isDamagedByPipes(before)) {
      // With a `@Type`, class-transformer builds a `Map` itself, and the pipe has checked that one.
      if (!isBuilt || !field?.type) target[name] = before;
      else if (types.isSet(before)) target[name] = new Set(target[name] as unknown[]);
    } else if (Array.isArray(before) && field?.type) {
      for (const [index, item] of before.entries()) {
        const itemType = item && declaredClass(field.type, item, original);
        restore((target[name] as unknown[] | undefined)?.[index], item, itemType, isBuilt);
      }
    } else {
      const nested =
        before && field?.type ? declaredClass(field.type, before, original) : undefined;
      restore(target[name], before, nested, isBuilt);
    }
  }
}

function isDamagedByPipes(value: unknown): boolean {
  return (
    types.isMap(value) ||
    types.isSet(value) ||
    types.isArrayBuffer(value) ||
    ArrayBuffer.isView(value)
  );
}
