import { describeError } from '../runtime/log.js';
import type { Class } from './class-shape.js';
import { flatten } from './flatten.js';
import { fromJson, toJson } from './json-codec.js';
import { KinoError } from './kino-error.js';
import { fromMsgpack } from './msgpack-reader.js';
import { toMsgpack } from './msgpack-writer.js';
import { revive } from './revive.js';
import { isTypedRoute, quoted } from './route.js';

/** A payload format of your own. Every node that gets its messages needs it as its `codec`. */
export interface Codec {
  /** Travels with each message. `json` and `msgpack` are taken. */
  readonly name: string;
  encode(value: unknown): Uint8Array;
  decode(bytes: Buffer): unknown;
}

/** An encoded value. JSON stays text until it is written into a frame, which saves a buffer. */
export class Payload {
  readonly codec: string;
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

/** `undefined`, in every codec. */
export const NOTHING = new Payload({ codec: '', body: '', size: 0, isPacket: false });

export interface Encoding {
  readonly route: string;
  readonly codec: string;
  readonly maxBytes: number;
  readonly isPacket?: boolean;
}

/** The codecs of one node. Every failure is a `BAD_MESSAGE` or `TOO_LARGE` that names the route. */
export class Codecs {
  readonly #preferred: string | undefined;
  readonly #custom: Codec | undefined;

  constructor(codec: 'json' | 'msgpack' | Codec | undefined) {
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
        codec === 'msgpack' || isTypedRoute(route) ? flatten(value) : value,
        codec,
      );
    } catch (cause) {
      throw badMessage('encode', route, cause);
    }
    if (body === undefined) return NOTHING;
    const size = typeof body === 'string' ? Buffer.byteLength(body) : body.length;
    if (size > maxBytes) throw tooLarge(route, size, maxBytes);
    return new Payload({ codec, body, size, isPacket });
  }

  /** Decodes a fresh copy, as an instance of `type` if one is given. */
  decode(payload: Payload, route: string, type?: Class): unknown {
    try {
      const value = this.#decode(payload);
      return type ? revive(type, value) : value;
    } catch (cause) {
      throw badMessage('decode', route, cause);
    }
  }

  #encode(value: unknown, codec: string): Buffer | string | undefined {
    if (value === undefined) return undefined;
    if (codec === 'json') return toJson(value);
    if (codec === 'msgpack') return toMsgpack(value);
    // A copy, since the codec may reuse its buffer while the message waits.
    return Buffer.from(this.#custom!.encode(value));
  }

  #decode({ codec, body }: Payload): unknown {
    if (codec === 'json') return fromJson(body as string);
    if (codec === 'msgpack') return fromMsgpack(body as Buffer);
    if (codec === NOTHING.codec) return undefined;
    if (codec !== this.#custom?.name) throw new Error(`this node has no codec "${codec}"`);
    try {
      return this.#custom.decode(Buffer.from(body as Buffer));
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
