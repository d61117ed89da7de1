import { isDeepStrictEqual } from 'node:util';
import { instanceToPlain } from './transformer.js';
import { isRecord } from './revive.js';

const MAX_WRAPPERS = 3;

/**
 * Whether `value` is `output` in wrappers, or as the plain data that
 * `ClassSerializerInterceptor` makes of it. An empty object in a wrapper is no match, since any
 * wrapper might hold one.
 */
export function isShapeOf(output: unknown, value: unknown): boolean {
  const parts = unwrapped(value, MAX_WRAPPERS);
  if (parts.includes(output)) return true;
  const plain = instanceToPlain(output);
  return (Object.keys(plain).length > 0 ? parts : [value]).some((part) =>
    isDeepStrictEqual(part, plain),
  );
}

function unwrapped(value: unknown, depth: number): unknown[] {
  const parts = depth > 0 && isRecord(value) ? Object.values(value) : [];
  return [value, ...parts.flatMap((part) => unwrapped(part, depth - 1))];
}
