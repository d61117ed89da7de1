/// <reference lib="es2024.string" />
import { types } from 'node:util';
import { BINARY_CODES, Extension, SHORT_TEXT } from './msgpack-format.js';

/** Every payload is written into one chunk, which grows as needed, and is kept up to the second size. */
const MIN_CHUNK_BYTES = 8 * 1024;
const MAX_KEPT_CHUNK_BYTES = 1024 * 1024;

/** The tokens that announce a length of 8, 16 and 32 bits. Arrays and maps have none for 8. */
type Tokens = readonly [number | undefined, number, number];
const TEXT: Tokens = [0xd9, 0xda, 0xdb];
const BYTES: Tokens = [0xc4, 0xc5, 0xc6];
const EXTENSION: Tokens = [0xc7, 0xc8, 0xc9];
const ARRAY: Tokens = [undefined, 0xdc, 0xdd];
const OBJECT: Tokens = [undefined, 0xde, 0xdf];

class MsgpackWriter {
  #chunk = Buffer.allocUnsafeSlow(MIN_CHUNK_BYTES);
  #at = 0;

  write(flat: unknown): Buffer {
    this.#at = 0;
    try {
      this.#value(flat);
      return this.#chunk.subarray(0, this.#at);
    } finally {
      if (this.#chunk.length > MAX_KEPT_CHUNK_BYTES)
        this.#chunk = Buffer.allocUnsafeSlow(MIN_CHUNK_BYTES);
    }
  }

  /** Makes room for `size` more bytes, by moving the payload so far to a larger chunk if need be. */
  #reserve(size: number): void {
    if (this.#at + size <= this.#chunk.length) return;
    const chunk = Buffer.allocUnsafeSlow(Math.ceil(1.5 * (this.#at + size)));
    this.#chunk.copy(chunk, 0, 0, this.#at);
    this.#chunk = chunk;
  }

  #value(value: unknown): void {
    // Enough for any header, number or date, and for short text.
    this.#reserve(SHORT_TEXT + 1);
    if (typeof value === 'string') this.#text(value);
    else if (typeof value === 'number') this.#number(value);
    else if (typeof value === 'boolean') this.#byte(value ? 0xc3 : 0xc2);
    else if (typeof value === 'bigint') this.#bigint(value);
    else if (value === undefined) this.#tag(Extension.undefined, 0);
    else if (value === null) this.#byte(0xc0);
    else if (Array.isArray(value)) this.#array(value);
    else if (Object.getPrototypeOf(value) === Object.prototype) this.#object(value);
    else if (value instanceof Date) this.#date(value);
    else if (value instanceof Map) this.#collection(Extension.map, [...value].flat());
    else if (value instanceof Set) this.#collection(Extension.set, [...value]);
    else this.#binary(value as ArrayBufferView | ArrayBuffer);
  }

  #byte(byte: number): void {
    this.#chunk[this.#at++] = byte;
  }

  /** A token and then a whole number of `width` bytes. A negative one is in two's complement. */
  #integer(token: number, value: number, width: 1 | 2 | 4): void {
    this.#byte(token);
    for (let shift = 8 * (width - 1); shift >= 0; shift -= 8) this.#byte(value >> shift);
  }

  #length(tokens: Tokens, length: number): void {
    if (length < 0x100 && tokens[0]) this.#integer(tokens[0], length, 1);
    else if (length < 0x10000) this.#integer(tokens[1], length, 2);
    else this.#integer(tokens[2], length, 4);
  }

  /** An extension that holds one byte. */
  #tag(extension: number, byte: number): void {
    this.#byte(0xd4);
    this.#byte(extension);
    this.#byte(byte);
  }

  #raw(bytes: Uint8Array): void {
    this.#reserve(bytes.length);
    this.#chunk.set(bytes, this.#at);
    this.#at += bytes.length;
  }

  #text(text: string): void {
    if (text.length <= SHORT_TEXT && this.#shortAscii(text)) return;
    if (!text.isWellFormed()) {
      throw new TypeError(
        'a string has a lone surrogate, such as half an emoji, which MessagePack cannot carry; ' +
          'cut text between characters, or call toWellFormed() on it',
      );
    }
    // Measuring the text first would double the cost. It is written after the header that it needs
    // if it is ASCII, and moved if it turns out to need a longer one.
    this.#reserve(
      5 + (text.length < MAX_KEPT_CHUNK_BYTES ? 3 * text.length : Buffer.byteLength(text)),
    );
    const guess = this.#at + textHeaderBytes(text.length);
    const size = this.#chunk.write(text, guess);
    const start = this.#at + textHeaderBytes(size);
    if (start !== guess) this.#chunk.copyWithin(start, guess, guess + size);
    if (size < 32) this.#byte(0xa0 | size);
    else this.#length(TEXT, size);
    this.#at += size;
  }

  /** Returns false, and leaves the position as it was, if the text is not ASCII. */
  #shortAscii(text: string): boolean {
    const chunk = this.#chunk;
    let at = this.#at;
    chunk[at++] = 0xa0 | text.length;
    for (let index = 0; index < text.length; index++) {
      const code = text.charCodeAt(index);
      if (code >= 0x80) return false;
      chunk[at++] = code;
    }
    this.#at = at;
    return true;
  }

  #number(value: number): void {
    if (Object.is(value >>> 0, value)) {
      if (value < 0x80) this.#byte(value);
      else if (value < 0x100) this.#integer(0xcc, value, 1);
      else if (value < 0x10000) this.#integer(0xcd, value, 2);
      else this.#integer(0xce, value, 4);
    } else if (Object.is(value >> 0, value)) {
      if (value >= -0x20) this.#byte(value);
      else if (value >= -0x80) this.#integer(0xd0, value, 1);
      else if (value >= -0x8000) this.#integer(0xd1, value, 2);
      else this.#integer(0xd2, value, 4);
    } else {
      this.#byte(0xcb);
      this.#at = this.#chunk.writeDoubleBE(value, this.#at);
    }
  }

  #bigint(value: bigint): void {
    const isSigned = BigInt.asIntN(64, value) === value;
    if (isSigned || BigInt.asUintN(64, value) === value) {
      this.#byte(isSigned ? 0xd3 : 0xcf);
      this.#at = this.#chunk.writeBigUInt64BE(BigInt.asUintN(64, value), this.#at);
      return;
    }
    const bits = (value < 0n ? ~value : value).toString(2).length;
    // With room for the sign, and in whole 64-bit words unless it is huge, as msgpackr has it.
    const size = bits <= 0x10000 ? 8 * Math.ceil((bits + 1) / 64) : Math.ceil((bits + 1) / 8);
    if (size === 16) this.#byte(0xd8);
    else this.#length(EXTENSION, size);
    this.#byte(Extension.bigint);
    const digits = BigInt.asUintN(8 * size, value).toString(16);
    this.#raw(Buffer.from(digits.padStart(2 * size, '0'), 'hex'));
  }

  #array(items: readonly unknown[]): void {
    if (items.length < 16) this.#byte(0x90 | items.length);
    else this.#length(ARRAY, items.length);
    for (const item of items) this.#value(item);
  }

  #collection(extension: number, items: readonly unknown[]): void {
    this.#tag(extension, 0);
    this.#array(items);
  }

  #object(object: object): void {
    const keys = Object.keys(object);
    if (keys.length < 16) this.#byte(0x80 | keys.length);
    else this.#length(OBJECT, keys.length);
    for (const key of keys) {
      this.#value(key);
      this.#value((object as Record<string, unknown>)[key]);
    }
  }

  /** The shortest of MessagePack's timestamps of 32, 64 and 96 bits that holds the date. */
  #date(date: Date): void {
    const seconds = Math.floor(date.getTime() / 1000);
    const nanoseconds = date.getUTCMilliseconds() * 1e6;
    const chunk = this.#chunk;
    if (Number.isNaN(seconds)) {
      this.#tag(Extension.timestamp, 0xff);
    } else if (seconds < 0 || seconds >= 2 ** 34) {
      this.#length(EXTENSION, 12);
      this.#integer(Extension.timestamp, nanoseconds, 4);
      this.#at = chunk.writeBigInt64BE(BigInt(seconds), this.#at);
    } else if (nanoseconds === 0 && seconds < 2 ** 32) {
      this.#byte(0xd6);
      this.#integer(Extension.timestamp, seconds, 4);
    } else {
      this.#byte(0xd7);
      this.#integer(Extension.timestamp, nanoseconds * 4 + Math.floor(seconds / 2 ** 32), 4);
      this.#at = chunk.writeUInt32BE(seconds >>> 0, this.#at);
    }
  }

  #binary(value: ArrayBufferView | ArrayBuffer): void {
    if (Buffer.isBuffer(value)) {
      this.#length(BYTES, value.length);
      return this.#raw(value);
    }
    // The tag names the built-in kind, also for a subclass and for a value from another realm.
    const kind: string = Reflect.get(value, Symbol.toStringTag);
    const code = BINARY_CODES[kind];
    if (code === undefined) throw new TypeError(`a ${kind} cannot be sent`);
    this.#length(EXTENSION, value.byteLength + 1);
    this.#byte(Extension.binary);
    this.#byte(code);
    this.#raw(
      types.isArrayBuffer(value)
        ? new Uint8Array(value)
        : new Uint8Array(value.buffer, value.byteOffset, value.byteLength),
    );
  }
}

function textHeaderBytes(size: number): number {
  if (size < 0x100) return size < 32 ? 1 : 2;
  return size < 0x10000 ? 3 : 5;
}

const writer = new MsgpackWriter();

/** Encodes what `flatten` returned. The next call writes over the result. */
export function toMsgpack(flat: unknown): Buffer {
  return writer.write(flat);
}
