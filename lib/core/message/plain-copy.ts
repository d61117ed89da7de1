import { types } from 'node:util';
import { MAX_DEPTH, refusePrototypeKey, tooDeep } from './limits.js';
import type { Replacer } from './msgpack-format.js';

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

/** A copy of a value with `replace` applied at every level, for a codec that takes no replacer. */
export function plainCopy(root: unknown, replace: Replacer): unknown {
  const copy = (given: unknown, name: string | number, depth: number): unknown => {
    const value = replace(given, name);
    if (typeof value !== 'object' || value === null) return value;
    if (value instanceof Date || ArrayBuffer.isView(value) || types.isArrayBuffer(value))
      return value;
    if (depth >= MAX_DEPTH) throw tooDeep();
    const inner = (item: unknown, key: string | number = ''): unknown => copy(item, key, depth + 1);
    if (Array.isArray(value)) return Array.from(value, inner);
    if (value instanceof Set) return new FlatSet(Array.from(value, inner));
    if (value instanceof Map)
      return new FlatMap(Array.from(value, ([key, item]) => [inner(key), inner(item)]));
    const fields: Record<string, unknown> = {};
    for (const [key, field] of Object.entries(value)) {
      refusePrototypeKey(key);
      fields[key] = inner(field, key);
    }
    return fields;
  };
  return copy(root, '', 0);
}
