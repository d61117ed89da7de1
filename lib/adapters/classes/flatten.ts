import { types } from 'node:util';
import type { TypeMetadata } from 'class-transformer';
import {
  MAX_DEPTH,
  refusePrototypeKey,
  refuseReservedKey,
  tooDeep,
} from '../../core/message/limits.js';
import { isSameList } from '../../core/message/shapes.js';
import {
  declaredClass,
  shapeOf,
  type Class,
  type ClassShape,
  type Field,
  type Fields,
} from './class-shape.js';
import { refuseArrayFields, refuseExtraFields, refuseOpaque } from './unsendable.js';

/** The `@Type` of the field that a value sits in, and the object that has that field. */
interface Slot {
  readonly type: TypeMetadata;
  readonly owner: object;
}

/** What becomes of the fields of an object with these keys. */
interface Layout {
  readonly type: Class;
  readonly keys: readonly string[];
  readonly fields: readonly Field[];
  /** The exposed members that it inherits. */
  readonly getters: readonly Field[];
  /** Whether no decorator changes anything, so that the object needs no copy. */
  readonly isVerbatim: boolean;
}

/** By prototype, that of the latest instance. */
const layouts = new WeakMap<object, Layout>();

/** A value that is yet to be flattened, with the slot that it sits in. */
class InSlot {
  constructor(
    readonly value: object,
    readonly slot: Slot,
  ) {}
}

/**
 * Makes plain data of the top level of a value: without excluded fields, with `toJSON` and `toPlainOnly`
 * transforms applied. A codec calls it again on all that the result holds, as JSON calls a replacer, so what
 * is plain already is not copied. `name` is the value's key or index in its owner. It throws on whatever would
 * not arrive as it was sent.
 */
export function flatten(value: unknown, name: string | number): unknown {
  return value instanceof InSlot
    ? level(value.value, name, value.slot, 0)
    : level(value, name, undefined, 0);
}

/** `calls` counts the `toJSON` methods that have led to this value. */
function level(
  value: unknown,
  name: string | number,
  slot: Slot | undefined,
  calls: number,
): unknown {
  if (typeof value !== 'object' || value === null) {
    if (typeof value === 'function' || typeof value === 'symbol') {
      throw new TypeError(`a ${typeof value} cannot be sent`);
    }
    return value;
  }
  if (Array.isArray(value)) {
    refuseArrayFields(value);
    return slot ? Array.from(value, (item) => inSlot(item, slot)) : value;
  }
  // On Node 20, an iterator's constructor is `Object` too.
  const isLiteral = value.constructor === Object && typeof (value as Fields).next !== 'function';
  const prototype = isLiteral ? null : Object.getPrototypeOf(value);
  if (prototype === null || prototype === Object.prototype)
    return ofObject(value, undefined, name, slot, calls);
  // Whether it is built in, and whether it can be sent, was settled for an earlier instance with these keys.
  const layout = layouts.get(prototype);
  if (
    layout &&
    typeof (value as Fields).toJSON !== 'function' &&
    isSameList(layout.keys, Object.keys(value))
  )
    return ofFields(value as Fields, layout, slot);
  if (types.isDate(value)) {
    refuseExtraFields(value, 'Date');
    return new Date(value.getTime());
  }
  if (ArrayBuffer.isView(value) || types.isArrayBuffer(value)) return value;
  if (types.isSet(value)) {
    refuseExtraFields(value, 'Set');
    return new Set(Array.from(value, (item) => inSlot(item, slot)));
  }
  if (types.isMap(value)) {
    refuseExtraFields(value, 'Map');
    return new Map(Array.from(value, ([key, item]) => [key, inSlot(item, slot)]));
  }
  return ofObject(value, ownClassOf(value), name, slot, calls);
}

/** An object literal has none, also one from another realm, as under jest. */
function ownClassOf(value: object): Class | undefined {
  const prototype = Object.getPrototypeOf(value);
  return prototype && Object.getPrototypeOf(prototype) ? prototype.constructor : undefined;
}

function inSlot(value: unknown, slot: Slot | undefined): unknown {
  const isBare = typeof value === 'object' && value !== null && !(value instanceof InSlot);
  return slot && isBare ? new InSlot(value, slot) : value;
}

function ofObject(
  value: object,
  own: Class | undefined,
  name: string | number,
  slot: Slot | undefined,
  calls: number,
): unknown {
  const type = own ?? (slot && declaredClass(slot.type, value, slot.owner));
  let source = value as Fields;
  if (typeof source.toJSON === 'function') {
    if (calls >= MAX_DEPTH) throw tooDeep();
    const json: unknown = source.toJSON(String(name));
    // The class's exclusions also hold for the object that its `toJSON` builds.
    if (Object.prototype.toString.call(json) !== '[object Object]') {
      return level(json, '', slot, calls + 1);
    }
    // So do those of its own class, if it has one.
    const other = ownClassOf(json as object);
    source = json as Fields;
    if (other && other !== type)
      source = ofFields(source, layoutOf(source, shapeOf(other), true), undefined);
  } else if (own && types.isNativeError(value)) {
    source = { ...source, name: value.name, message: value.message };
  } else if (own || Symbol.asyncIterator in value) {
    refuseOpaque(value);
  }
  if (!type) return source;

  const layout = layoutOf(source, shapeOf(type), source === value);
  if (own && source === value) layouts.set(Object.getPrototypeOf(value), layout);
  return ofFields(source, layout, slot);
}

/** `isOriginal` is false for the object that a `toJSON` has built in place of an instance. */
function layoutOf(source: Fields, shape: ClassShape, isOriginal: boolean): Layout {
  const keys = Object.keys(source);
  keys.forEach(isOriginal && shape.type !== Object ? refuseReservedKey : refusePrototypeKey);
  const getters = isOriginal
    ? shape.exposed.filter(({ property }) => property in source && !Object.hasOwn(source, property))
    : [];
  const fields = keys.map((key) => shape.ofProperty(key));
  const isVerbatim =
    getters.length === 0 &&
    fields.every(
      ({ leaves, key, property, type, onDeparture }) =>
        leaves && key === property && !type && !onDeparture,
    );
  return { type: shape.type, keys, fields, getters, isVerbatim };
}

function ofFields(
  source: Fields,
  { type, fields, getters, isVerbatim }: Layout,
  slot: Slot | undefined,
): Fields {
  const discriminator = slot?.type.options?.discriminator;
  const subType = discriminator?.subTypes.find((candidate) => candidate.value === type);
  // An entity may stand in a field that is declared as another class. What that one excludes stays out too.
  const declared = slot && !subType ? declaredClass(slot.type, source, slot.owner) : undefined;
  const isForeign =
    declared?.prototype &&
    declared !== Object &&
    declared !== type &&
    !(source instanceof declared);
  if (isVerbatim && !subType && !isForeign) return source;
  const flat: Fields = {};
  const copy = (field: Field): void => {
    if (!isForeign || shapeOf(declared).ofProperty(field.property).leaves)
      copyField(source, field, flat);
  };
  for (const field of fields) copy(field);
  for (const field of getters) if (typeof source[field.property] !== 'function') copy(field);
  if (subType) flat[discriminator!.property] = subType.name;
  return flat;
}

function copyField(owner: Fields, field: Field, flat: Fields): void {
  if (!field.leaves) return;
  const { property, type, onDeparture } = field;
  const value = onDeparture ? onDeparture(owner[property], owner) : owner[property];
  flat[field.key] = inSlot(value, type && { type, owner });
}
