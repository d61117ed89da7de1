import { types } from 'node:util';
import type { TypeMetadata } from 'class-transformer';
import { declaredClass, shapeOf, type Class, type Field, type Fields } from './class-shape.js';
import { markFragileKeys } from './fragile-keys.js';
import { refuseReservedKey } from './limits.js';
import { isRecord, notAnObject, revive } from './revive.js';

/*
 * A `ValidationPipe` runs class-transformer, which cannot read a `Map`, empties `Set`s and typed
 * arrays, and deletes discriminators from its input. These two functions go before and after Nest's
 * pipes, so that a handler gets the same message with any pipe as with none.
 */

/**
 * Checks decoded data, and turns each `Map` of `@Type`d values into an array, which a pipe can
 * validate. It also marks the keys that a pipe would drop, which `unmarked` undoes. Returns whether the
 * data has been or may be changed, so that it is no longer the original.
 */
export function prepareForPipes(type: Class, data: unknown): boolean {
  if (!isRecord(data)) throw notAnObject(type);
  const shape = shapeOf(type);
  let isAtRisk = false;
  for (const key of Object.keys(data)) {
    refuseReservedKey(key);
    const declared = shape.ofKey(key).type;
    const value = data[key];
    if (!declared) {
      if (markFragileKeys(value)) isAtRisk = true;
      continue;
    }
    if (prepareDeclared(data, key, declared, data) || declared.options?.discriminator)
      isAtRisk = true;
  }
  return isAtRisk;
}

/** Prepares `holder[key]`: a field that has a `@Type`, or an item at any depth of such a field. */
function prepareDeclared(
  holder: object,
  key: string | number,
  declared: TypeMetadata,
  owner: object,
): boolean {
  const value: unknown = Reflect.get(holder, key);
  if (typeof value !== 'object') return false;
  if (isRecord(value)) {
    const type = declaredClass(declared, value, owner);
    return type && type !== Object ? prepareForPipes(type, value) : markFragileKeys(value);
  }
  if (!isCollection(value)) return false;
  const items = itemsOf(value);
  let isAtRisk = types.isMap(value);
  if (isAtRisk) Reflect.set(holder, key, items);
  for (const index of items.keys()) {
    if (prepareDeclared(items, index, declared, owner)) isAtRisk = true;
  }
  return isAtRisk;
}

/** The instance for a handler, given what the pipes made of the decoded `original`. */
export function reviveAfterPipes(type: Class, piped: unknown, original: unknown): object {
  const isBuilt = piped instanceof type;
  if (piped !== original) new Repair(isBuilt).object(piped, original, type);
  return isBuilt ? piped : revive(type, piped);
}

function isCollection(value: unknown): boolean {
  return Array.isArray(value) || types.isMap(value) || types.isSet(value);
}

function itemsOf(value: unknown): unknown[] {
  if (Array.isArray(value)) return value;
  return types.isMap(value) || types.isSet(value) ? [...value.values()] : [value];
}

/** Puts back into what the pipes returned all that they damaged. What they removed stays out. */
class Repair {
  /** Whether a pipe has built the instance, and so has run each `@Transform`. */
  constructor(private readonly isBuilt: boolean) {}

  object(piped: unknown, original: unknown, type: Class | undefined): void {
    if (typeof piped !== 'object' || piped === null) return;
    const target = piped as Fields;
    const shape = type && shapeOf(type);
    for (const [key, before] of Object.entries(original as object)) {
      const field = shape?.ofKey(key);
      const name = this.isBuilt && field ? field.property : key;
      if (Object.hasOwn(target, name))
        target[name] = this.#field(target[name], before, field, original as object);
    }
  }

  #field(after: unknown, before: unknown, field: Field | undefined, owner: object): unknown {
    // A pipe that made an instance and then plain data of it, as `whitelist` without `transform`
    // does, has run the transforms both ways. They start over from the original, and so count once.
    if (!this.isBuilt && (field?.onArrival || field?.onDeparture)) return before;
    if (field?.onArrival) return after;
    if (ArrayBuffer.isView(before) || types.isArrayBuffer(before)) return before;
    if (field?.type) return this.#typed(after, before, field.type, owner);
    if (types.isMap(before) || types.isSet(before)) return before;
    if (isRecord(before) || Array.isArray(before)) this.object(after, before, undefined);
    return after;
  }

  #typed(after: unknown, before: unknown, type: TypeMetadata, owner: object): unknown {
    const items = itemsOf(after);
    const discriminator = type.options?.discriminator?.property;
    for (const [index, original] of itemsOf(before).entries()) {
      const item = items[index];
      if (isCollection(original) && isCollection(item))
        items[index] = this.#typed(item, original, type, owner);
      if (!isRecord(original) || typeof item !== 'object' || item === null) continue;
      if (discriminator && !this.isBuilt) (item as Fields)[discriminator] = original[discriminator];
      this.object(item, original, declaredClass(type, original, owner));
    }
    if (types.isMap(before))
      return new Map(Array.from(before.keys(), (key, index) => [key, items[index]]));
    return types.isSet(before) ? new Set(items) : after;
  }
}
