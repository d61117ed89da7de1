import { MAX_DEPTH, refusePrototypeKey, tooDeep } from './limits.js';
import { BINARY_CODES, Extension, SHORT_TEXT } from './msgpack-format.js';

const BINARY_KINDS = new Map(Object.entries(BINARY_CODES).map(([kind, code]) => [code, kind]));

/**
 * Short ASCII keys that were read lately, by a hash of their bytes. Messages repeat their keys, and
 * V8 sets a property much faster by a string that it has seen as a key before.
 */
const recentKeys: string[] = Array(4096).fill('');

/** Reads one payload. Nothing is allocated by a length that the bytes only claim to have. */
class MsgpackReader {
  readonly #bytes: Buffer;
  #at = 0;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  read(): unknown {
    const value = this.#value(0);
    if (this.#at !== this.#bytes.length) throw invalid();
    return value;
  }

  /** Passes over `size` bytes, and returns where they begin. */
  #take(size: number): number {
    const start = this.#at;
    this.#at += size;
    if (this.#at > this.#bytes.length) throw invalid();
    return start;
  }

  #byte(): number {
    return this.#bytes[this.#take(1)]!;
  }

  /** An unsigned number of 1, 2 or 4 bytes, for a `scale` of 0, 1 or 2. */
  #unsigned(scale: number): number {
    return this.#bytes.readUIntBE(this.#take(1 << scale), 1 << scale);
  }

  #value(depth: number): unknown {
    const bytes = this.#bytes;
    const token = this.#byte();
    if (token < 0x80) return token;
    if (token < 0x90) return this.#object(token - 0x80, depth);
    if (token < 0xa0) return this.#array(token - 0x90, depth);
    if (token < 0xc0) return this.#text(token - 0xa0);
    if (token === 0xc0) return null;
    if (token === 0xc1) throw invalid();
    if (token <= 0xc3) return token === 0xc3;
    if (token <= 0xc6) return Buffer.from(this.#copy(this.#unsigned(token - 0xc4)));
    if (token <= 0xc9) return this.#extension(this.#unsigned(token - 0xc7), depth);
    if (token === 0xca) return bytes.readFloatBE(this.#take(4));
    if (token === 0xcb) return bytes.readDoubleBE(this.#take(8));
    if (token <= 0xce) return this.#unsigned(token - 0xcc);
    if (token === 0xcf) return bytes.readBigUInt64BE(this.#take(8));
    if (token <= 0xd2) return bytes.readIntBE(this.#take(1 << (token - 0xd0)), 1 << (token - 0xd0));
    if (token === 0xd3) return bytes.readBigInt64BE(this.#take(8));
    if (token <= 0xd8) return this.#extension(1 << (token - 0xd4), depth);
    if (token <= 0xdb) return this.#text(this.#unsigned(token - 0xd9));
    if (token <= 0xdd) return this.#array(this.#unsigned(token - 0xdb), depth);
    if (token <= 0xdf) return this.#object(this.#unsigned(token - 0xdd), depth);
    return token - 0x100;
  }

  #text(size: number): string {
    return this.#bytes.toString(undefined, this.#take(size), this.#at);
  }

  /** A copy, since the frame's bytes are shared with other messages. */
  #copy(size: number): ArrayBuffer {
    return new Uint8Array(this.#bytes.subarray(this.#take(size), this.#at)).buffer;
  }

  #array(length: number, depth: number): unknown[] {
    if (depth >= MAX_DEPTH) throw tooDeep();
    const items: unknown[] = [];
    while (items.length < length) items.push(this.#value(depth + 1));
    return items;
  }

  #object(size: number, depth: number): object {
    if (depth >= MAX_DEPTH) throw tooDeep();
    const object: Record<string, unknown> = {};
    for (; size > 0; size--) {
      const key = this.#key(depth + 1);
      refusePrototypeKey(key);
      object[key] = this.#value(depth + 1);
    }
    return object;
  }

  #key(depth: number): string {
    const bytes = this.#bytes;
    const size = (bytes[this.#at] ?? 0) - 0xa0;
    if (size < 0 || size > SHORT_TEXT) {
      const key = this.#value(depth);
      if (typeof key !== 'string' && typeof key !== 'number') throw invalid();
      return String(key);
    }
    const start = this.#take(size + 1) + 1;
    let hash = size;
    let bits = 0;
    for (let at = start; at < this.#at; at++) {
      hash = (hash * 31 + bytes[at]!) & (recentKeys.length - 1);
      bits |= bytes[at]!;
    }
    if (bits >= 0x80) return bytes.toString('utf8', start, this.#at);
    const recent = recentKeys[hash]!;
    let same = 0;
    while (same < recent.length && recent.charCodeAt(same) === bytes[start + same]) same++;
    if (same === size && recent.length === size) return recent;
    return (recentKeys[hash] = bytes.toString('latin1', start, this.#at));
  }

  #extension(size: number, depth: number): unknown {
    const extension = this.#byte();
    if (extension === Extension.timestamp) return this.#date(size);
    if (size === 0) throw invalid();
    if (extension === Extension.binary) return this.#binary(size - 1);
    const start = this.#take(size);
    if (extension === Extension.undefined) return undefined;
    if (extension === Extension.bigint) {
      return BigInt.asIntN(8 * size, BigInt(`0x${this.#bytes.toString('hex', start, this.#at)}`));
    }
    if (extension === Extension.set) return new Set(this.#items(depth));
    if (extension !== Extension.map) throw invalid();
    const items = this.#items(depth);
    const map = new Map();
    for (let index = 0; index < items.length; index += 2) map.set(items[index], items[index + 1]);
    return map;
  }

  /** The array that follows the tag of a `Map` or a `Set`. */
  #items(depth: number): unknown[] {
    const token = this.#byte();
    if (token >= 0x90 && token < 0xa0) return this.#array(token - 0x90, depth);
    if (token === 0xdc || token === 0xdd) return this.#array(this.#unsigned(token - 0xdb), depth);
    throw invalid();
  }

  #date(size: number): Date {
    const bytes = this.#bytes;
    const start = this.#take(size);
    if (size !== 4 && size !== 8 && size !== 12) return new Date(NaN);
    const first = bytes.readUInt32BE(start);
    if (size === 4) return new Date(first * 1000);
    if (size === 12) return dateOf(Number(bytes.readBigInt64BE(start + 4)), first);
    return dateOf((first & 3) * 2 ** 32 + bytes.readUInt32BE(start + 4), first >>> 2);
  }

  #binary(size: number): unknown {
    const kind = BINARY_KINDS.get(this.#byte());
    if (!kind) throw invalid();
    const buffer = this.#copy(size);
    if (kind === 'ArrayBuffer') return buffer;
    const View = Reflect.get(globalThis, kind);
    if (size % (View.BYTES_PER_ELEMENT ?? 1) !== 0) throw invalid();
    return new View(buffer);
  }
}

function dateOf(seconds: number, nanoseconds: number): Date {
  return new Date(seconds * 1000 + Math.floor(nanoseconds / 1e6));
}

/** It does not quote the payload, which must stay out of logs. */
function invalid(): Error {
  return new SyntaxError('it is not valid MessagePack');
}

export function fromMsgpack(bytes: Buffer): unknown {
  return new MsgpackReader(bytes).read();
}
