import { types } from 'node:util';
import type { TypeMetadata } from 'class-transformer';
import { declaredClass, shapeOf, type Class, type Field, type Fields } from './class-shape.js';
import { MAX_DEPTH, refuseReservedKey, tooDeep } from './limits.js';

/** A `Map` on its way out. MessagePack tells it from an object by this class. */
export class FlatMap extends Map<unknown, unknown> {
  toJSON(): never {
    throw new TypeError('JSON cannot carry a Map');
  }
}

class FlatSet extends Set<unknown> {
  toJSON(): never {
    throw new TypeError('JSON cannot carry a Set');
  }
}

const TypedArray = Object.getPrototypeOf(Uint8Array);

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

function copy(value: unknown, depth: number, slot: Slot | undefined): unknown {
  if (typeof value !== 'object' || value === null) {
    if (typeof value === 'function' || typeof value === 'symbol') {
      throw new TypeError(`a ${typeof value} cannot be sent`);
    }
    return value;
  }
  const prototype = Object.getPrototypeOf(value);
  const isLiteral = prototype === Object.prototype || prototype === null;
  if (!isLiteral && !Array.isArray(value)) {
    if (types.isDate(value)) return new Date(value.getTime());
    if (types.isTypedArray(value)) return value instanceof TypedArray ? value : adopt(value);
    if (ArrayBuffer.isView(value) || types.isArrayBuffer(value)) return value;
  }
  if (depth >= MAX_DEPTH) throw tooDeep();
  if (Array.isArray(value)) {
    const items: unknown[] = [];
    for (const item of value) items.push(copy(item, depth + 1, slot));
    return items;
  }
  if (isLiteral) return copyObject(value, undefined, depth, slot);
  if (types.isSet(value)) return new FlatSet(Array.from(value, (v) => copy(v, depth + 1, slot)));
  if (types.isMap(value)) {
    const map = new FlatMap();
    for (const [k, v] of value) map.set(copy(k, depth + 1, undefined), copy(v, depth + 1, slot));
    return map;
  }
  // An object literal from another realm, as under jest, has no class of its own either.
  const own = Object.getPrototypeOf(prototype) ? prototype.constructor : undefined;
  return copyObject(value, own, depth, slot);
}

function copyObject(value: object, own: Class | undefined, depth: number, slot?: Slot): unknown {
  const type = own ?? (slot && declaredClass(slot.type, value, slot.owner));
  let source = value as Fields;
  if (typeof source.toJSON === 'function') {
    const json: unknown = source.toJSON();
    // The class's exclusions also hold for the object that its `toJSON` builds.
    if (Object.prototype.toString.call(json) !== '[object Object]') {
      return copy(json, depth + 1, undefined);
    }
    source = json as Fields;
  } else if (own && types.isNativeError(value)) {
    source = { ...source, name: value.name, message: value.message };
  } else if (own && isOpaque(value)) {
    throw new TypeError(`a ${own.name} cannot be sent`);
  }

  const flat: Fields = {};
  const shape = type && shapeOf(type);
  for (const key of Object.keys(source)) {
    refuseReservedKey(key);
    if (shape) copyField(source, shape.ofProperty(key), flat, depth);
    else flat[key] = copy(source[key], depth + 1, undefined);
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
  flat[field.key] = copy(value, depth + 1, type && { type, owner });
}

/**
 * msgpackr knows a typed array by the base class of `Uint8Array`. Under jest that one comes from
 * another realm than the rest, which would leave as plain objects.
 */
function adopt(array: NodeJS.TypedArray): unknown {
  const constructor = Reflect.get(globalThis, array[Symbol.toStringTag]);
  const view = new constructor(array.buffer as ArrayBuffer, array.byteOffset, array.length);
  const prototype = Object.create(TypedArray.prototype, { constructor: { value: constructor } });
  return Object.setPrototypeOf(view, prototype);
}

/** Built-ins that keep their content out of their properties, and would arrive as `{}`. */
function isOpaque(value: object): boolean {
  if (Symbol.toStringTag in value) return Object.keys(value).length === 0;
  return types.isRegExp(value) || types.isBoxedPrimitive(value);
}
