import type { Audience, Callback, Envelope, Failure, Reply } from '../message/envelope.js';
import { ERROR_CODES, type KinoErrorCode } from '../message/kino-error.js';
import { MAX_METADATA_LENGTH } from '../message/limits.js';
import { NOTHING, type Payload } from '../message/payload.js';
import { MAX_ROUTE_LENGTH } from '../message/route.js';
import { isDialAddress } from '../network/address.js';
import { is, parseChecked, ProtocolError, type Reader, type Writer } from './bytes.js';

/** What a frame is made of. `docs/protocol.md` gives each record's fields. */
export const RecordType = {
  Open: 1,
  Message: 2,
  Done: 3,
  Return: 4,
  Reply: 5,
  Cancel: 6,
  Pull: 7,
  Ping: 8,
  Pressure: 9,
  Goodbye: 10,
  Close: 11,
} as const;
export type RecordType = (typeof RecordType)[keyof typeof RecordType];

/** UTF-8 needs at most three bytes for each UTF-16 unit. */
export const MAX_ROUTE_BYTES = 3 * MAX_ROUTE_LENGTH;
const MAX_NAME_BYTES = 1024;
const MAX_JSON_BYTES = 256 * 1024;

/** Which optional fields a Message has. The two lowest bits are its audience. */
const Has = {
  Deadline: 1 << 2,
  Call: 1 << 3,
  Hops: 1 << 4,
  Metadata: 1 << 5,
  Correlation: 1 << 6,
  Callback: 1 << 7,
  Forked: 1 << 8,
  Attempt: 1 << 9,
  Overtakes: 1 << 10,
} as const;

/** One copy of a message, as it crosses a link. */
export interface Copy {
  readonly envelope: Envelope;
  readonly audience: Audience;
  readonly attempt: number;
}

/** A channel remembers its last callback, so that a run of calls sends theirs once. */
export interface CallbackMemory {
  lastCallback: Callback | undefined;
}

export function writeMessage(
  out: Writer,
  { envelope, audience, attempt }: Copy,
  channel: CallbackMemory,
  overtakes: boolean,
): void {
  const { call, deadline, hops, metadata, correlationId } = envelope;
  const flags =
    audience |
    (deadline === Infinity ? 0 : Has.Deadline) |
    (call ? Has.Call : 0) |
    (hops > 0 ? Has.Hops : 0) |
    (metadata === undefined ? 0 : Has.Metadata) |
    (correlationId === undefined ? 0 : Has.Correlation) |
    (call && call.callback !== channel.lastCallback ? Has.Callback : 0) |
    (call?.forked ? Has.Forked : 0) |
    (attempt > 1 ? Has.Attempt : 0) |
    (overtakes ? Has.Overtakes : 0);
  out.number(flags).number(envelope.serial);
  if (flags & Has.Deadline) out.number(Math.min(Math.ceil(deadline), Number.MAX_SAFE_INTEGER));
  if (flags & Has.Callback) out.text(JSON.stringify((channel.lastCallback = call!.callback)));
  if (call) out.number(call.id);
  if (hops > 0) out.number(hops);
  if (metadata !== undefined) out.text(metadata);
  if (correlationId !== undefined) out.text(correlationId);
  if (attempt > 1) out.number(attempt);
  writePayload(out, envelope.payload);
}

/** What a reader must know about the link that a message came on. */
export interface Origin {
  readonly id: string;
  readonly address: string;
  /** Add this to a time on the peer's clock to get the time here. */
  readonly clockOffset: number;
  readonly maxPayloadBytes: number;
}

export function readMessage(
  input: Reader,
  channel: CallbackMemory & { readonly route: string },
  origin: Origin,
): Copy & { readonly overtakes: boolean } {
  const flags = input.number();
  const serial = input.number();
  const deadline = flags & Has.Deadline ? input.number() + origin.clockOffset : Infinity;
  if (flags & Has.Callback) channel.lastCallback = readCallback(input, origin);
  const callback = channel.lastCallback;
  if (flags & Has.Call && !callback) throw new ProtocolError('a call has no callback');
  const forked = (flags & Has.Forked) !== 0;
  const call = flags & Has.Call ? { callback: callback!, id: input.number(), forked } : undefined;
  const hops = flags & Has.Hops ? input.number() : 0;
  const metadata = flags & Has.Metadata ? readMetadata(input) : undefined;
  const correlationId = flags & Has.Correlation ? input.text(MAX_NAME_BYTES) : undefined;
  const attempt = flags & Has.Attempt ? input.number() : 1;
  const payload = readPayload(input, origin.maxPayloadBytes);
  const { route } = channel;
  return {
    envelope: { route, serial, hops, payload, deadline, metadata, correlationId, call },
    audience: (flags & 3) as Audience,
    attempt,
    overtakes: (flags & Has.Overtakes) !== 0,
  };
}

const isCallback = is.shaped<Callback>({
  node: is.text,
  address: (address) => address === '' || isDialAddress(address),
  expect: is.listOf(is.text),
  streams: is.flag,
  codec: is.text,
  maxBytes: is.count,
});

function readCallback(input: Reader, origin: Origin): Callback {
  const text = input.text(MAX_JSON_BYTES);
  const { node, address, expect, streams, codec, maxBytes } = parseChecked(
    text,
    'a callback',
    isCallback,
  );
  return {
    node,
    address: node === origin.id ? origin.address : address,
    expect,
    streams,
    codec,
    maxBytes,
  };
}

function readMetadata(input: Reader): string {
  const text = input.text(3 * MAX_METADATA_LENGTH);
  parseChecked(
    text,
    'metadata',
    (value): value is object =>
      value !== null && typeof value === 'object' && Object.values(value).every(is.text),
  );
  return text;
}

const Says = { Last: 1, Type: 2, Failure: 4 } as const;

export function writeReply(out: Writer, { callId, isLast, type, failure, payload }: Reply): void {
  out.number((isLast ? Says.Last : 0) | (type ? Says.Type : 0) | (failure ? Says.Failure : 0));
  out.number(callId);
  if (type) out.text(type);
  if (failure) out.text(JSON.stringify({ ...failure, message: failure.message.slice(0, 4096) }));
  writePayload(out, payload);
}

const isFailure = is.shaped<Failure>({
  code: (code) => ERROR_CODES.includes(code as KinoErrorCode),
  message: is.text,
  route: is.text,
  node: is.text,
  mayHaveRun: is.flag,
  hops: is.count,
});

export function readReply(input: Reader, maxPayloadBytes: number): Reply {
  const flags = input.number();
  const callId = input.number();
  const type = flags & Says.Type ? input.text(MAX_ROUTE_BYTES) : undefined;
  const failure =
    flags & Says.Failure
      ? parseChecked(input.text(MAX_JSON_BYTES), 'a failure', isFailure)
      : undefined;
  const payload = readPayload(input, maxPayloadBytes);
  return { callId, isLast: (flags & Says.Last) !== 0, payload, type, failure };
}

const CODECS = [NOTHING.codec, 'json', 'msgpack'];
const NAMED_CODEC = 3;
const PACKET_BIT = 4;

function writePayload(out: Writer, { codec, body, size, isPacket }: Payload): void {
  const known = CODECS.indexOf(codec);
  out.number((known < 0 ? NAMED_CODEC : known) | (isPacket ? PACKET_BIT : 0));
  if (known === 0) return;
  if (known < 0) out.text(codec);
  if (typeof body === 'string') out.text(body, size);
  else out.bytes(body);
}

function readPayload(input: Reader, maxBytes: number): Payload {
  const form = input.number();
  if ((form & NAMED_CODEC) === 0) return NOTHING;
  const codec = CODECS[form & NAMED_CODEC] ?? input.text(MAX_NAME_BYTES);
  const size = input.size(maxBytes);
  const body = codec === 'json' ? input.textOf(size) : input.bytesOf(size);
  return { codec, body, size, isPacket: (form & PACKET_BIT) !== 0 };
}
