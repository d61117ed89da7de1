import { types } from 'node:util';
import type { TypeMetadata } from 'class-transformer';
import {
  MAX_DEPTH,
  refusePrototypeKey,
  refuseReservedKey,
  tooDeep,
} from '../../core/message/limits.js';
import { declaredClass, shapeOf, type Class, type Field, type Fields } from './class-shape.js';
import { refuseArrayFields, refuseExtraFields, refuseOpaque } from './unsendable.js';

/** A `Map` on its way out, which JSON would otherwise write as `{}`. */
class FlatMap extends Map<unknown, unknown> {
  toJSON(): never {
    throw new TypeError('JSON cannot carry a Map');
  }
}

class FlatSet extends Set<unknown> {
  toJSON(): never {
    throw new TypeError('JSON cannot carry a Set');
  }
}

/** The `@Type` of the field that a value sits in, and the object that has that field. */
interface Slot {
  readonly type: TypeMetadata;
  readonly owner: object;
}

/**
 * Copies a value into plain data for a codec: without excluded fields, with `toJSON` and
 * `toPlainOnly` transforms applied. Throws on whatever would not arrive as it was sent.
 */
export function flatten(value: unknown): unknown {
  return copy(value, 0, undefined);
}

/** `name` is the key or index that the value has in its owner, which `toJSON` is given. */
function copy(value: unknown, depth: number, slot?: Slot, name: string | number = ''): unknown {
  if (typeof value !== 'object' || value === null) {
    if (typeof value === 'function' || typeof value === 'symbol') {
      throw new TypeError(`a ${typeof value} cannot be sent`);
    }
    return value;
  }
  const prototype = Object.getPrototypeOf(value);
  const isLiteral = prototype === Object.prototype || prototype === null;
  if (!isLiteral && !Array.isArray(value)) {
    if (types.isDate(value)) {
      refuseExtraFields(value, 'Date');
      return new Date(value.getTime());
    }
    if (ArrayBuffer.isView(value) || types.isArrayBuffer(value)) return value;
  }
  if (depth >= MAX_DEPTH) throw tooDeep();
  if (Array.isArray(value)) {
    refuseArrayFields(value);
    const items: unknown[] = [];
    for (const item of value) items.push(copy(item, depth + 1, slot, items.length));
    return items;
  }
  if (isLiteral) return copyObject(value, undefined, depth, name, slot);
  if (types.isSet(value)) {
    refuseExtraFields(value, 'Set');
    return new FlatSet(Array.from(value, (v) => copy(v, depth + 1, slot)));
  }
  if (types.isMap(value)) {
    refuseExtraFields(value, 'Map');
    const map = new FlatMap();
    for (const [k, v] of value) map.set(copy(k, depth + 1, undefined), copy(v, depth + 1, slot));
    return map;
  }
  // An object literal from another realm, as under jest, has no class of its own either.
  const own = Object.getPrototypeOf(prototype) ? prototype.constructor : undefined;
  return copyObject(value, own, depth, name, slot);
}

function copyObject(
  value: object,
  own: Class | undefined,
  depth: number,
  name: string | number,
  slot?: Slot,
): unknown {
  const type = own ?? (slot && declaredClass(slot.type, value, slot.owner));
  let source = value as Fields;
  if (typeof source.toJSON === 'function') {
    const json: unknown = source.toJSON(String(name));
    // The class's exclusions also hold for the object that its `toJSON` builds.
    if (Object.prototype.toString.call(json) !== '[object Object]') {
      return copy(json, depth + 1, undefined);
    }
    source = json as Fields;
  } else if (own && types.isNativeError(value)) {
    source = { ...source, name: value.name, message: value.message };
  } else if (own || Symbol.asyncIterator in value) {
    refuseOpaque(value);
  }

  const flat: Fields = {};
  const shape = type && shapeOf(type);
  const isInstance = shape && type !== Object && source === value;
  for (const key of Object.keys(source)) {
    if (isInstance) refuseReservedKey(key);
    else refusePrototypeKey(key);
    if (shape) copyField(source, shape.ofProperty(key), flat, depth);
    else flat[key] = copy(source[key], depth + 1, undefined, key);
  }
  if (shape && source === value) {
    for (const field of shape.exposed) {
      const isGetter = field.property in source && !Object.hasOwn(source, field.property);
      if (isGetter && typeof source[field.property] !== 'function') {
        copyField(source, field, flat, depth);
      }
    }
  }
  const discriminator = slot?.type.options?.discriminator;
  const subType = discriminator?.subTypes.find((candidate) => candidate.value === type);
  if (subType) flat[discriminator!.property] = subType.name;
  return flat;
}

function copyField(owner: Fields, field: Field, flat: Fields, depth: number): void {
  if (!field.leaves) return;
  const { property, type, onDeparture } = field;
  const value = onDeparture ? onDeparture(owner[property], owner) : owner[property];
  flat[field.key] = copy(value, depth + 1, type && { type, owner }, field.key);
}
