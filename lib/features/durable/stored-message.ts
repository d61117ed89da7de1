import type { Envelope, Origin } from '../../core/message/envelope.js';
import { bufferOf, payloadOf } from '../../core/message/payload.js';

/** What a row of `messages` has in common with its copies for subscriptions, in the table `deliveries`. */
export interface StoredMessage {
  /** A `bigint`, as text. */
  readonly id: string;
  readonly route: string;
  readonly key: string | null;
  readonly headers: string;
  readonly payload: Uint8Array;
}

/** The JSON in the column `headers`. */
export interface StoredHeaders {
  /** The node that emitted it, and its number there. Together they are its `messageId`. */
  readonly origin: Origin;
  readonly codec: string;
  readonly isPacket?: true | undefined;
  readonly isUnicast?: true | undefined;
  /** The only service that may get it. */
  readonly to?: string | undefined;
  readonly metadata?: string | undefined;
  readonly correlationId?: string | undefined;
  readonly trace?: string | undefined;
}

export function headersOf({ headers }: StoredMessage): StoredHeaders {
  return JSON.parse(headers) as StoredHeaders;
}

/** Whether a column of type `text` gives this string back unchanged. */
export function isStorable(text: string): boolean {
  return !/\0|\p{Cs}/u.test(text);
}

/** The message as its emitter encoded it, ready to be sent by any replica. */
export function envelopeOf(row: StoredMessage, headers: StoredHeaders): Envelope {
  const { origin, codec, isPacket = false, metadata, correlationId, trace } = headers;
  const payload = payloadOf(codec, bufferOf(row.payload), isPacket);
  const stored = { route: row.route, key: row.key ?? undefined, payload, metadata, correlationId };
  const firstStep = { hops: 0, deadline: Infinity, replyTo: undefined };
  return { ...stored, ...firstStep, origin, serial: origin.serial, trace };
}
