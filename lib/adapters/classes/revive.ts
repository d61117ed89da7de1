import { types } from 'node:util';
import type { TypeMetadata } from 'class-transformer';
import { MAX_DEPTH, tooDeep } from '../../core/message/limits.js';
import { declaredClass, shapeOf, type Class, type Field, type Fields } from './class-shape.js';

/** Builds an instance of `type` from decoded data, applying `@Type` and `@Transform`. */
export function revive<T extends object>(type: new (...args: never[]) => T, data: unknown): T {
  if (!isRecord(data)) throw notAnObject(type);
  return build(type, data, 0) as T;
}

/** Applies the `@Type` of one field of `type` to a value of that field. */
export function reviveField(type: Class, key: string, value: unknown): unknown {
  const declared = shapeOf(type).ofKey(key).type;
  return declared ? convert(value, declared, { [key]: value }, 1) : value;
}

export function notAnObject(type: Class): Error {
  return new TypeError(`${type.name} must be sent as an object`);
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
