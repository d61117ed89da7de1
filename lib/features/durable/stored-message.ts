import { Envelope, type Origin } from '../../core/message/envelope.js';
import { type Codecs } from '../../core/message/codecs.js';
import { bufferOf, payloadOf } from '../../core/message/payload.js';

/** What decides which handlers take a message. */
export interface Address {
  readonly route: string;
  /** The routes of its further versions, in the order of preference. */
  readonly otherRoutes: readonly string[] | null;
  readonly isUnicast: boolean;
}

/** A message as the log has it. */
export interface StoredMessage {
  readonly route: string;
  /** As JSON. */
  readonly otherRoutes: string | null;
  readonly key: string | null;
  readonly headers: string;
  /** That of each version, one after the other. */
  readonly payload: Uint8Array;
}

/** The JSON in the column `headers`. SQL looks for `isUnicast` and `to` in its text, so `origin` comes first. */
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
  /** Where each version's payload ends, if there are several. */
  readonly ends?: readonly number[] | undefined;
}

export function headersOf({ headers }: StoredMessage): StoredHeaders {
  return JSON.parse(headers) as StoredHeaders;
}

/** Whether a column of type `text` gives this string back unchanged. */
export function isStorable(text: string): boolean {
  return !/\0|\p{Cs}/u.test(text);
}

export function versionsOf({ route, otherRoutes }: Address): readonly string[] {
  return otherRoutes ? [route, ...otherRoutes] : [route];
}

export function otherRoutesOf({
  otherRoutes,
}: Pick<StoredMessage, 'otherRoutes'>): string[] | null {
  return otherRoutes ? (JSON.parse(otherRoutes) as string[]) : null;
}

/** The value of a message's first version, as plain data. */
export function decodeStored(stored: StoredMessage, codecs: Pick<Codecs, 'decode'>): unknown {
  const { payload, route } = envelopeOf(stored, headersOf(stored));
  return codecs.decode(payload, route, undefined);
}

/** One version of the message as its emitter encoded it, ready to be sent by any replica. */
export function envelopeOf(stored: StoredMessage, headers: StoredHeaders, version = 0): Envelope {
  const { origin, codec, isPacket = false, metadata, correlationId, trace, ends } = headers;
  const bytes = bufferOf(stored.payload);
  return new Envelope({
    route: version === 0 ? stored.route : otherRoutesOf(stored)![version - 1]!,
    payload: payloadOf(
      codec,
      ends ? bytes.subarray(ends[version - 1], ends[version]) : bytes,
      isPacket,
    ),
    key: stored.key ?? undefined,
    serial: origin.serial,
    hops: 0,
    deadline: Infinity,
    replyTo: undefined,
    metadata,
    correlationId,
    origin,
    trace,
  });
}
