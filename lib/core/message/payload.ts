import { describeError } from '../runtime/log.js';
import { KinoError } from './kino-error.js';
import type { Packed } from './msgpack-format.js';
import { quoted } from './route.js';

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
  /** Unless it is packed, JSON is its text. The text of another codec has a character for each byte. */
  readonly body: Buffer | string | Packed;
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

export function isPacked(payload: Payload): payload is Payload & { readonly body: Packed } {
  return typeof payload.body !== 'string' && 'texts' in payload.body;
}

/**
 * A limit holds for the plain form, so that it is the same toward every peer. This is the largest packed size
 * whose plain form is sure to fit: a byte may become `false,` in JSON, or two bytes of UTF-8 in MessagePack.
 */
export function maxPackedBytes(codec: string, maxBytes: number): number {
  return maxBytes / (codec === 'json' ? 6 : 2);
}

/** If not, it has to be unpacked to be judged. */
export function surelyFits(payload: Payload, maxBytes: number): boolean {
  return payload.size <= (isPacked(payload) ? maxPackedBytes(payload.codec, maxBytes) : maxBytes);
}

/** Makes a payload of a copy of encoded bytes. */
export function payloadOf(codec: string, bytes: Buffer, isPacket: boolean): Payload {
  const size = bytes.length;
  let body: Buffer | string;
  if (isHeldAsText(codec, size)) body = bytes.toString(encodingOf(codec));
  else bytes.copy((body = Buffer.allocUnsafeSlow(size)));
  return new Payload({ codec, body, size, isPacket });
}

/** The bytes of a payload that is not packed, for use at once. */
export function bytesOf({ codec, body }: Payload): Buffer {
  return typeof body === 'string' ? Buffer.from(body, encodingOf(codec)) : (body as Buffer);
}

/** How the text of a payload stands for its bytes. Node's default, UTF-8, is quickest if not named. */
export function encodingOf(codec: string): 'latin1' | undefined {
  return codec === 'json' ? undefined : 'latin1';
}

/** Views the same memory as a `Buffer`. */
export function bufferOf(bytes: Uint8Array): Buffer {
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** `undefined`, in every codec. */
export const NOTHING = new Payload({ codec: '', body: '', size: 0, isPacket: false });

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
