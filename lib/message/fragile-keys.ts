import { types } from 'node:util';
import type { Fields } from './class-shape.js';
import { isRecord } from './revive.js';

/*
 * In plain data such as `{ constructor: 3 }`, a `ValidationPipe` drops each key that is named like a
 * member of `Object`, or crashes on it. Such a key goes through the pipes with an invisible character
 * at its end. Its value is then validated like any other, and a pipe may still remove it.
 */

const MARK = '\u2060';
const FRAGILE = new Set([...Object.getOwnPropertyNames(Object.prototype), 'prototype']);
// Restoring the key `__proto__` would set a prototype. No node sends it, so a pipe is left to drop
// it.
FRAGILE.delete('__proto__');

/** A key that already ends in the mark gets a second one, so that unmarking is exact. */
function needsMark(key: string): boolean {
  return FRAGILE.has(key) || key.endsWith(MARK);
}

/** Marks the fragile keys of decoded data in place, at any depth. Returns whether there were any. */
export function markFragileKeys(data: unknown): boolean {
  if (typeof data !== 'object' || data === null) return false;
  let isMarked = false;
  if (isRecord(data)) {
    let hasFragileKey = false;
    for (const key of Object.keys(data)) {
      if (needsMark(key)) hasFragileKey = true;
      if (markFragileKeys(data[key])) isMarked = true;
    }
    if (hasFragileKey) markOwnKeys(data);
    return isMarked || hasFragileKey;
  }
  if (Array.isArray(data) || types.isSet(data) || types.isMap(data)) {
    for (const item of data.values()) if (markFragileKeys(item)) isMarked = true;
  }
  return isMarked;
}

/** Every key is removed and added again, which keeps their order. */
function markOwnKeys(record: Fields): void {
  const entries = Object.entries(record);
  for (const [key] of entries) delete record[key];
  for (const [key, value] of entries) {
    if (key !== '__proto__') record[needsMark(key) ? key + MARK : key] = value;
  }
}

/**
 * Takes the marks off what the pipes returned. Plain data with marks is copied, because an interceptor
 * that retries runs the pipes on it again. An instance is the pipe's own work, and is changed in place.
 */
export function unmarked(value: unknown, done = new Map<object, unknown>()): unknown {
  if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value)) return value;
  if (done.has(value)) return done.get(value);
  // A pipe of the app may return a cycle, as when it loads an entity.
  done.set(value, value);
  let isChanged = false;
  const visit = (item: unknown): unknown => {
    const result = unmarked(item, done);
    isChanged ||= !Object.is(result, item);
    return result;
  };
  let copy: unknown = value;
  if (Array.isArray(value)) copy = value.map(visit);
  else if (types.isSet(value)) copy = new Set(Array.from(value, visit));
  else if (types.isMap(value)) copy = new Map(Array.from(value, ([key, v]) => [key, visit(v)]));
  else if (isRecord(value)) {
    const entries = Object.entries(value).map(([key, item]) => {
      isChanged ||= key.endsWith(MARK);
      return [key.endsWith(MARK) ? key.slice(0, -1) : key, visit(item)];
    });
    copy = Object.fromEntries(entries);
  } else {
    for (const [key, item] of Object.entries(value)) {
      const result = visit(item);
      if (!Object.is(result, item)) Reflect.set(value, key, result);
    }
  }
  if (isChanged) done.set(value, copy);
  return done.get(value);
}
