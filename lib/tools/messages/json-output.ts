import { KinoError } from '../../core/message/kino-error.js';
import { describeError } from '../../core/runtime/log.js';

/** A failure as scripts get it. */
export function errorJson(error: unknown, message = describeError(error)): string {
  if (!(error instanceof KinoError)) return toJsonText({ error: { message } });
  const { code, route, node, mayHaveRun, details } = error;
  return toJsonText({ error: { code, message, route, node, mayHaveRun, details } });
}

/** As `toJsonText`, for a value that was decoded from this codec. That is several times as fast if it was JSON. */
export function jsonFrom(codec: string, value: unknown): string {
  return codec === 'json' ? JSON.stringify(value ?? null) : toJsonText(value);
}

/** JSON for any value that MessagePack carries. */
export function toJsonText(value: unknown, indent?: number): string {
  return JSON.stringify(value, replace, indent) ?? 'null';
}

/** `value` has been through its `toJSON`, which suits a `Date` but not a `Buffer`. */
function replace(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const given = this[key];
  // As a bare number, most readers of JSON would round it.
  if (typeof given === 'bigint') return String(given);
  if (typeof given === 'number' && !Number.isFinite(given)) return String(given);
  if (given instanceof Set) return [...given];
  if (given instanceof Map) {
    const hasTextKeys = [...given.keys()].every((name) => typeof name === 'string');
    return hasTextKeys ? Object.fromEntries(given) : [...given];
  }
  if (given instanceof ArrayBuffer) return Buffer.from(given).toString('base64');
  if (given instanceof Uint8Array || given instanceof DataView) {
    return Buffer.from(given.buffer, given.byteOffset, given.byteLength).toString('base64');
  }
  return ArrayBuffer.isView(given) ? Array.from(given as Float64Array) : value;
}
