import type { Codecs } from './codecs.js';
import type { MessageClass } from './message-class.js';
import { badMessage, type Payload } from './payload.js';

/*
 * An Observable often emits many values at once, and a reply costs more than a small value does. So such
 * values share one reply, as a batch.
 */

const MOST = { values: 128, bytes: 16 * 1024 };

/** In an object of its own, a value that JSON leaves out stays `undefined`. In an array it would be `null`. */
interface Item {
  readonly value?: unknown;
}

/** How many values of this size make a batch that is far below `maxBytes`. */
export function batchLengthFor(valueBytes: number, maxBytes: number): number {
  return Math.min(MOST.values, Math.ceil(Math.min(MOST.bytes, maxBytes / 16) / (valueBytes + 1)));
}

/** What to encode for these values. */
export function batchOf(values: readonly unknown[]): Item[] {
  return values.map((value) => ({ value }));
}

/** Decodes a batch. Its values are instances of `type`, if one is given. */
export function valuesOfBatch(
  codecs: Codecs,
  payload: Payload,
  route: string,
  type?: MessageClass,
): unknown[] {
  const items = codecs.decode(payload, route);
  if (!Array.isArray(items) || items.length === 0)
    throw badMessage('decode', route, new TypeError('a batch has no values'));
  return items.map((item: Item | null) => codecs.revive(item?.value, route, type));
}
