import { MAX_BRANCH_LENGTH, WHOLE } from '../message/branch.js';
import { checkMetadata } from '../message/call-options.js';
import { Envelope, ReplyTo, type Audience, type Callback } from '../message/envelope.js';
import { MAX_METADATA_LENGTH } from '../message/limits.js';
import { isPacked, type Payload } from '../message/payload.js';
import { peerAddressOrNone } from '../network/address.js';
import { count, listOf, oneOf, optional, shaped, text } from '../runtime/checks.js';
import { parseChecked, ProtocolError, type Reader, type Writer } from './bytes.js';
import type { Feature } from './hello.js';
import { MAX_JSON_BYTES, MAX_NAME_BYTES, MAX_ROUTE_BYTES } from './records.js';
import { readPayload, writePayload } from './records.js';
import { readUndo, readWarrant, writeUndo } from './undo-record.js';

/** Which optional fields a Message has. The two lowest bits are its audience. */
const Has = {
  Deadline: 1 << 2,
  Call: 1 << 3,
  Hops: 1 << 4,
  Metadata: 1 << 5,
  Correlation: 1 << 6,
  Callback: 1 << 7,
  Branch: 1 << 8,
  Attempt: 1 << 9,
  Overtakes: 1 << 10,
  Expiry: 1 << 11,
  Key: 1 << 12,
  Subject: 1 << 13,
  Origin: 1 << 14,
  Trace: 1 << 15,
  Undo: 1 << 16,
  Body: 1 << 17,
  Warrant: 1 << 18,
} as const;

/** The fields of a Message record. */
export interface MessageRecord {
  readonly envelope: Envelope;
  readonly audience: Audience;
  readonly attempt: number;
  /** It goes in place of the envelope's payload, to a peer that cannot take that as it is packed. */
  readonly unpacked?: Payload | undefined;
}

/** What both ends know of a channel. It keeps its last callback, so a run of calls sends theirs once. */
export interface ChannelMemory {
  readonly name: string;
  lastCallback: Callback | undefined;
}

export function writeMessage(
  out: Writer,
  { envelope, audience, attempt, unpacked }: MessageRecord,
  channel: ChannelMemory,
  overtakes: boolean,
): void {
  const { route, replyTo, deadline, hops, metadata, correlationId, key, origin, trace } = envelope;
  const flags =
    audience |
    (deadline === Infinity ? 0 : Has.Deadline) |
    (replyTo ? replyFlags(replyTo, deadline, channel) : 0) |
    (hops > 0 ? Has.Hops : 0) |
    (metadata === undefined ? 0 : Has.Metadata) |
    (correlationId === undefined ? 0 : Has.Correlation) |
    (attempt > 1 ? Has.Attempt : 0) |
    (overtakes ? Has.Overtakes : 0) |
    (key === undefined ? 0 : Has.Key) |
    (route === channel.name ? 0 : Has.Subject) |
    (origin ? Has.Origin : 0) |
    (trace === undefined ? 0 : Has.Trace) |
    (envelope.undo ? Has.Undo : 0) |
    (envelope.hasBody ? Has.Body : 0) |
    (envelope.warrant ? Has.Warrant : 0);
  out.number(flags).number(envelope.serial);
  if (flags & Has.Deadline) out.number(wholeTime(deadline));
  if (replyTo) {
    if (flags & Has.Callback) out.text(JSON.stringify((channel.lastCallback = replyTo.callback)));
    out.number(replyTo.id);
    if (flags & Has.Branch) out.text(replyTo.branch);
    if (flags & Has.Expiry) out.number(wholeTime(replyTo.expiry));
  }
  if (hops > 0) out.number(hops);
  if (metadata !== undefined) out.text(metadata);
  if (correlationId !== undefined) out.text(correlationId);
  if (attempt > 1) out.number(attempt);
  if (key !== undefined) out.text(key);
  if (flags & Has.Subject) out.text(route);
  if (origin) out.text(origin.id).text(origin.service).number(origin.serial);
  if (trace !== undefined) out.text(trace);
  if (envelope.undo) writeUndo(out, envelope.undo);
  if (envelope.warrant) out.text(JSON.stringify(envelope.warrant));
  writePayload(out, unpacked ?? envelope.payload);
}

function replyFlags(replyTo: ReplyTo, deadline: number, channel: ChannelMemory): number {
  return (
    Has.Call |
    (replyTo.callback === channel.lastCallback ? 0 : Has.Callback) |
    (replyTo.branch === WHOLE ? 0 : Has.Branch) |
    (replyTo.expiry === deadline ? 0 : Has.Expiry)
  );
}

function wholeTime(time: number): number {
  return Math.max(0, Math.min(Math.ceil(time), Number.MAX_SAFE_INTEGER));
}

/** What a reader must know about the node at the other end of its link. */
export interface RemoteEnd {
  readonly id: string;
  readonly service: string;
  readonly address: string;
  /** Add this to a time on the peer's clock to get the time here. */
  readonly clockOffset: number;
  readonly maxPayloadBytes: number;
}

export function readMessage(
  input: Reader,
  channel: ChannelMemory,
  peer: RemoteEnd,
): MessageRecord & { readonly overtakes: boolean } {
  const flags = input.number();
  const serial = input.number();
  const deadline = flags & Has.Deadline ? input.number() + peer.clockOffset : Infinity;
  let replyTo: ReplyTo | undefined;
  if (flags & Has.Call) {
    if (flags & Has.Callback) channel.lastCallback = readCallback(input, peer);
    if (!channel.lastCallback) throw new ProtocolError('a call has no callback');
    replyTo = new ReplyTo({
      callback: channel.lastCallback,
      id: input.number(),
      branch: flags & Has.Branch ? input.text(MAX_BRANCH_LENGTH) : WHOLE,
      expiry: flags & Has.Expiry ? input.number() + peer.clockOffset : deadline,
    });
  }
  const hops = flags & Has.Hops ? input.number() : 0;
  const metadata = flags & Has.Metadata ? readMetadata(input) : undefined;
  const correlationId = flags & Has.Correlation ? input.text(MAX_NAME_BYTES) : undefined;
  const attempt = flags & Has.Attempt ? input.number() : 1;
  const key = flags & Has.Key ? input.text(MAX_NAME_BYTES) : undefined;
  const route = flags & Has.Subject ? input.text(MAX_ROUTE_BYTES) : channel.name;
  const origin =
    flags & Has.Origin
      ? {
          id: input.text(MAX_NAME_BYTES),
          service: input.text(MAX_NAME_BYTES),
          serial: input.number(),
        }
      : undefined;
  const trace = flags & Has.Trace ? input.text(3 * MAX_METADATA_LENGTH) : undefined;
  const undo = flags & Has.Undo ? readUndo(input) : undefined;
  const warrant = flags & Has.Warrant ? readWarrant(input) : undefined;
  const hasBody = (flags & Has.Body) !== 0;
  if (hasBody && !replyTo) throw new ProtocolError('a message has a body and no caller');
  const payload = readPayload(input, peer.maxPayloadBytes);
  if (warrant && isPacked(payload)) throw new ProtocolError('an undo message is packed');
  return {
    envelope: new Envelope({
      route,
      serial,
      hops,
      payload,
      deadline,
      metadata,
      correlationId,
      replyTo,
      key,
      origin,
      trace,
      undo,
      hasBody,
      warrant,
    }),
    audience: (flags & 3) as Audience,
    attempt,
    overtakes: (flags & Has.Overtakes) !== 0,
  };
}

const checkCallback = shaped<Callback>({
  node: text,
  address: peerAddressOrNone,
  expect: listOf(text),
  wants: oneOf('value', 'stream', 'message', 'receipt'),
  codec: text,
  maxBytes: count,
  round: optional(count),
  crashes: optional(count),
  signature: optional(text),
});

function readCallback(input: Reader, peer: RemoteEnd): Callback {
  const callback = parseChecked(input.text(MAX_JSON_BYTES), 'a callback', checkCallback);
  return callback.node === peer.id
    ? { ...callback, node: peer.id, address: peer.address }
    : callback;
}

/** An object of strings as `JSON.stringify` writes it, without escapes. Matching is five times as fast as parsing. */
const SIMPLE_METADATA = /^\{"[ !#-[\]-~]*":"[ !#-[\]-~]*"(?:,"[ !#-[\]-~]*":"[ !#-[\]-~]*")*\}$/;

function readMetadata(input: Reader): string {
  const json = input.text(3 * MAX_METADATA_LENGTH);
  if (!SIMPLE_METADATA.test(json)) parseChecked(json, 'metadata', checkMetadata);
  return json;
}

/** The feature that a peer's greeting must list before it is sent this envelope. */
export function featureNeededBy({ undo, hasBody, warrant }: Envelope): Feature | undefined {
  return undo ? 'undo' : hasBody ? 'body' : warrant && 'access';
}

/** A body can be read only once. And a first run may have passed undo messages on, or sent them. */
export function isRepeatable({ undo, hasBody }: Envelope): boolean {
  return !undo && !hasBody;
}

/** How often a repeatable message is sent at most, if its handler is idempotent and keeps being lost. */
export const MAX_ATTEMPTS = 3;
