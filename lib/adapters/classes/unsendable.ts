import { Stream } from 'node:stream';
import { types } from 'node:util';

/** Throws for an instance whose content is not in its properties, and so would not arrive. */
export function refuseOpaque(value: object): void {
  if (isSource(value)) {
    throw new TypeError(`a ${nameOf(value)} cannot be sent; await or read it, and send the result`);
  }
  const isOpaque =
    Symbol.toStringTag in value
      ? Object.keys(value).length === 0
      : types.isRegExp(value) || types.isBoxedPrimitive(value);
  if (isOpaque) throw new TypeError(`a ${nameOf(value)} cannot be sent`);
}

/** A `Date`, `Map` or `Set` travels as its content alone, so a field on it would be lost. */
export function refuseExtraFields(value: object, base: 'Date' | 'Map' | 'Set'): void {
  const [field] = Object.keys(value);
  if (field !== undefined) throw extraField(value, field, `new ${base}(value)`);
}

/** The same goes for an array, such as a page of results with a `total`. */
export function refuseArrayFields(value: readonly unknown[]): void {
  // Listing the keys makes a string of every index, so the values are counted first. A hole, which
  // reads as `undefined`, could hide a field from that count.
  if (Object.values(value).length === value.length && !value.includes(undefined)) return;
  const field = Object.keys(value).find((key) => !/^\d+$/.test(key));
  if (field !== undefined) throw extraField(value, field, '[...value]');
}

function extraField(value: object, field: string, remedy: string): TypeError {
  const name = nameOf(value);
  return new TypeError(
    `${name === 'Array' ? 'an' : 'a'} ${name} cannot be sent with its field "${field}"; send ${remedy} instead`,
  );
}

/** Streams, promises, Observables and iterators give their values later, or only once. */
function isSource(value: object): boolean {
  const { then, subscribe, pipe, next } = value as Record<string, unknown>;
  return (
    value instanceof Stream ||
    Symbol.asyncIterator in value ||
    typeof then === 'function' ||
    (typeof subscribe === 'function' && typeof pipe === 'function') ||
    (typeof next === 'function' && Symbol.iterator in value)
  );
}

/** A generator has a tag, but no class with a name. */
function nameOf(value: object): string {
  return value.constructor?.name || Reflect.get(value, Symbol.toStringTag) || 'nameless object';
}
