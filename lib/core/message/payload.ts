import { describeError } from '../runtime/log.js';
import { fromJson, toJson } from './json-codec.js';
import { KinoError } from './kino-error.js';
import type { MessageClass } from './message-class.js';
import { fromMsgpack } from './msgpack-reader.js';
import { toMsgpack } from './msgpack-writer.js';
import { isTypedRoute, quoted } from './route.js';

/** A payload format of your own. Every node that gets its messages needs it as its `codec`. */
export interface Codec {
  /** Travels with each message. `json` and `msgpack` are taken. */
  readonly name: string;
  encode(value: unknown): Uint8Array;
  decode(bytes: Buffer): unknown;
}

/** For a small payload, text is several times cheaper to make than a buffer of its own. */
export function isHeldAsText(codec: string, size: number): boolean {
  return codec === 'json' || size < 4096;
}

/**
 * An encoded value. It may wait for long, so it never keeps much more memory alive than its size: it is
 * no view of a frame, nor of the pool from which Node cuts small buffers.
 */
export class Payload {
  readonly codec: string;
  /** JSON is its text. The text of another codec has a character for each byte. */
  readonly body: Buffer | string;
  readonly size: number;
  /** Whether the value is a whole Nest packet, as a custom serializer left it. */
  readonly isPacket: boolean;

  constructor(fields: Payload) {
    this.codec = fields.codec;
    this.body = fields.body;
    this.size = fields.size;
    this.isPacket = fields.isPacket;
  }
}

/** Makes a payload of encoded bytes. With `isLent`, their owner will write over them. */
export function payloadOf(
  codec: string,
  bytes: Buffer,
  isPacket: boolean,
  isLent = false,
): Payload {
  const size = bytes.length;
  let body: Buffer | string = bytes;
  if (isHeldAsText(codec, size)) body = bytes.toString(encodingOf(codec));
  else if (isLent || bytes.buffer.byteLength > 2 * size)
    bytes.copy((body = Buffer.allocUnsafeSlow(size)));
  return new Payload({ codec, body, size, isPacket });
}

/** The encoded bytes, for use at once. */
export function bytesOf({ codec, body }: Payload): Buffer {
  return typeof body === 'string' ? Buffer.from(body, encodingOf(codec)) : body;
}

/** How the text of a payload stands for its bytes. Node's default, UTF-8, is quickest if not named. */
export function encodingOf(codec: string): 'latin1' | undefined {
  return codec === 'json' ? undefined : 'latin1';
}

/** Views the same memory as a `Buffer`. */
export function bufferOf({ buffer, byteOffset, length }: Uint8Array): Buffer {
  return Buffer.from(buffer, byteOffset, length);
}

/** `undefined`, in every codec. */
export const NOTHING = new Payload({ codec: '', body: '', size: 0, isPacket: false });

export interface Encoding {
  readonly route: string;
  readonly codec: string;
  readonly maxBytes: number;
  readonly isPacket?: boolean;
}

/** Turns instances of the app's classes into plain data, and plain data into an instance. */
export interface ClassMapper {
  flatten(value: unknown): unknown;
  revive(type: MessageClass, data: unknown): unknown;
}

/** The codecs of one node. Every failure is a `BAD_MESSAGE` or `TOO_LARGE` that names the route. */
export class Codecs {
  readonly #preferred: string | undefined;
  readonly #custom: Codec | undefined;

  constructor(
    codec: 'json' | 'msgpack' | Codec | undefined,
    private readonly classes: ClassMapper,
  ) {
    this.#custom = typeof codec === 'object' ? codec : undefined;
    this.#preferred = typeof codec === 'object' ? codec.name : codec;
  }

  /** The codec for a message that this node sends. */
  forRoute(route: string): string {
    return this.#preferred ?? (isTypedRoute(route) ? 'msgpack' : 'json');
  }

  /** The caller's codec, unless its flow has reached a node that lacks it. */
  forReply(callers: string): string {
    return callers === 'json' || callers === this.#custom?.name ? callers : 'msgpack';
  }

  encode(value: unknown, { route, codec, maxBytes, isPacket = false }: Encoding): Payload {
    let body: Buffer | string | undefined;
    try {
      body = this.#encode(
        codec === 'msgpack' || isTypedRoute(route) ? this.classes.flatten(value) : value,
        codec,
      );
    } catch (cause) {
      throw badMessage('encode', route, cause);
    }
    if (body === undefined) return NOTHING;
    const size = typeof body === 'string' ? Buffer.byteLength(body) : body.length;
    if (size > maxBytes) throw tooLarge(route, size, maxBytes);
    if (typeof body !== 'string') return payloadOf(codec, body, isPacket, true);
    return new Payload({ codec, body, size, isPacket });
  }

  /** Decodes a fresh copy, as an instance of `type` if one is given. */
  decode(payload: Payload, route: string, type?: MessageClass): unknown {
    try {
      const value = this.#decode(payload);
      return type ? this.classes.revive(type, value) : value;
    } catch (cause) {
      throw badMessage('decode', route, cause);
    }
  }

  #encode(value: unknown, codec: string): Buffer | string | undefined {
    if (value === undefined) return undefined;
    if (codec === 'json') return toJson(value);
    if (codec === 'msgpack') return toMsgpack(value);
    return Buffer.from(this.#custom!.encode(value));
  }

  #decode(payload: Payload): unknown {
    const { codec, body } = payload;
    if (codec === 'json') return fromJson(body as string);
    if (codec === 'msgpack') return fromMsgpack(bytesOf(payload));
    if (codec === NOTHING.codec) return undefined;
    if (codec !== this.#custom?.name) throw new Error(`this node has no codec "${codec}"`);
    try {
      return this.#custom.decode(Buffer.from(bytesOf(payload)));
    } catch (cause) {
      // Its message may quote the payload, which must stay out of logs.
      throw new Error(`the codec "${codec}" threw`, { cause });
    }
  }
}

export function tooLarge(route: string, size: number, maxBytes: number): KinoError {
  return new KinoError(
    'TOO_LARGE',
    `A payload of ${size} bytes for ${quoted(route)} is over maxMessageBytes (${maxBytes}).`,
  );
}

export function badMessage(action: 'encode' | 'decode', route: string, cause: unknown): KinoError {
  const message = `Cannot ${action} a payload for ${quoted(route)}: ${describeError(cause)}.`;
  return new KinoError('BAD_MESSAGE', message, { cause });
}
