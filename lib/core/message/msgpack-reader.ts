import { MAX_DEPTH, refusePrototypeKey, tooDeep } from './limits.js';
import { ABSENT, BINARY_CODES, Extension, SHAPE_TOKENS, SHORT_TEXT } from './msgpack-format.js';
import type { Packed } from './msgpack-format.js';
import { builderOf, readField, type ShapeBuilder, type ValueSource } from './shape-builders.js';
import { weightOf } from './shapes.js';
import { TextReader } from './texts.js';

const BINARY_KINDS = new Map(Object.entries(BINARY_CODES).map(([kind, code]) => [code, kind]));

/**
 * Short ASCII keys that were read lately, by a hash of their bytes. Messages repeat their keys, and
 * V8 sets a property much faster by a string that it has seen as a key before.
 */
const recentKeys: string[] = Array(4096).fill('');

/** The structure of a packed payload is read from here, if it fits. Reading runs no code of the app's. */
const scratch = Buffer.allocUnsafeSlow(256 * 1024);
const scratchView = viewOf(scratch);

/** Reads one payload. What it allocates is in proportion to the bytes that are really there. */
class MsgpackReader implements ValueSource {
  readonly #isJson: boolean;
  readonly #bytes: Buffer;
  readonly #view: DataView;
  readonly #end: number = 0;
  /** Only a packed payload has texts and shapes. */
  readonly #texts: TextReader | undefined;
  readonly #shapes: ShapeBuilder[] = [];
  #at = 0;
  /** Each item of an array takes a byte at least, so all arrays together cannot have more than there are bytes. */
  #itemsLeft = 0;
  /** What the keys of its objects may still count for. */
  #weightLeft = 0;

  constructor(bytes: Buffer, end: number, texts?: TextReader, size = 0, isJson = false) {
    this.#isJson = isJson;
    this.#bytes = bytes;
    this.#view = bytes === scratch ? scratchView : viewOf(bytes);
    this.#itemsLeft = this.#end = end;
    this.#texts = texts;
    this.#weightLeft = size;
  }

  read(): unknown {
    return this.#whole(this.value(0));
  }

  /** The values of a batch, of which there is at least one. */
  readAll(): unknown[] {
    const values = [this.value(0)];
    while (this.#at < this.#end) values.push(this.value(0));
    return this.#whole(values);
  }

  omits(key: string): boolean {
    if (this.#isJson) this.#weightLeft += weightOf(key);
    return this.#isJson;
  }

  /** The commonest tokens come first. */
  value(depth: number): unknown {
    const token = this.#byte();
    if (token < SHAPE_TOKENS.first) return token;
    if (token < 0x80) return this.#texts ? this.#record(token, depth) : token;
    if (token < 0xa0) {
      return token < 0x90 ? this.#object(token - 0x80, depth) : this.#array(token - 0x90, depth);
    }
    if (token < 0xc0) return this.#text(token - 0xa0);
    return this.#other(token, depth);
  }

  #whole<T>(value: T): T {
    if (this.#at !== this.#end || this.#weightLeft < 0 || this.#texts?.isAtEnd === false)
      throw invalid();
    return value;
  }

  #other(token: number, depth: number): unknown {
    const bytes = this.#bytes;
    if (token === 0xc0) return null;
    if (token === ABSENT && this.#isJson) return undefined;
    if (token === ABSENT) throw invalid();
    if (token <= 0xc3) return token === 0xc3;
    if (token <= 0xc6) return this.#copy(this.#unsigned(token - 0xc4));
    if (token <= 0xc9) return this.#extension(this.#unsigned(token - 0xc7), depth);
    if (token === 0xca) return bytes.readFloatBE(this.#take(4));
    if (token === 0xcb) return this.#view.getFloat64(this.#take(8));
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

  /** Passes over `size` bytes, and returns where they begin. */
  #take(size: number): number {
    const start = this.#at;
    this.#at += size;
    if (this.#at > this.#end) throw invalid();
    return start;
  }

  #byte(): number {
    return this.#bytes[this.#take(1)]!;
  }

  /** An unsigned number of 1, 2 or 4 bytes, for a `scale` of 0, 1 or 2. */
  #unsigned(scale: number): number {
    const at = this.#take(1 << scale);
    if (scale === 0) return this.#bytes[at]!;
    return scale === 1 ? this.#view.getUint16(at) : this.#view.getUint32(at);
  }

  #text(length: number): string {
    if (!this.#texts) return this.#bytes.toString(undefined, this.#take(length), this.#at);
    const text = this.#texts.take(length);
    if (text === undefined) throw invalid();
    return text;
  }

  /** Bytes that have their memory to themselves. */
  #copy(size: number): Buffer {
    if (!this.#texts)
      return Buffer.from(new Uint8Array(this.#bytes.subarray(this.#take(size), this.#at)).buffer);
    const bytes = this.#texts.takeBytes(size);
    if (!bytes) throw invalid();
    return bytes;
  }

  #array(length: number, depth: number): unknown[] {
    if (depth >= MAX_DEPTH) throw tooDeep();
    if ((this.#itemsLeft -= length) < 0) throw invalid();
    const items: unknown[] = Array(length);
    for (let index = 0; index < length; index++) items[index] = this.value(depth + 1);
    return items;
  }

  #record(token: number, depth: number): object {
    const shape = this.#shapes[token - SHAPE_TOKENS.first];
    if (!shape) throw invalid();
    this.#weightLeft -= shape.weight;
    if (depth >= MAX_DEPTH) throw tooDeep();
    return shape.build(this, depth + 1);
  }

  /** Defines a shape, and reads its first object. */
  #definition(depth: number): object {
    const token = this.#byte();
    const id = token - SHAPE_TOKENS.first;
    const shape =
      this.#byte() === 0xc5 && builderOf(this.#view, this.#take(this.#unsigned(1)), this.#at);
    if (!shape || id < 0 || id >= SHAPE_TOKENS.count) throw invalid();
    this.#shapes[id] = shape;
    return this.#record(token, depth);
  }

  #object(size: number, depth: number): object {
    if (depth >= MAX_DEPTH) throw tooDeep();
    const object: Record<string, unknown> = {};
    for (; size > 0; size--) {
      const key = this.#key(depth + 1);
      if (!this.#isJson) refusePrototypeKey(key);
      readField(object, key, this, depth + 1);
    }
    return object;
  }

  #key(depth: number): string {
    const bytes = this.#bytes;
    const size = (bytes[this.#at] ?? 0) - 0xa0;
    if (size < 0 || size > SHORT_TEXT || this.#texts) {
      const key = this.value(depth);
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
    if (extension === Extension.shape && size === 1 && this.#texts) return this.#definition(depth);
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
    const { buffer } = this.#copy(size);
    if (kind === 'ArrayBuffer') return buffer;
    const View = Reflect.get(globalThis, kind);
    if (size % (View.BYTES_PER_ELEMENT ?? 1) !== 0) throw invalid();
    return new View(buffer);
  }
}

function viewOf({ buffer, byteOffset, length }: Buffer): DataView {
  return new DataView(buffer, byteOffset, length);
}

function dateOf(seconds: number, nanoseconds: number): Date {
  return new Date(seconds * 1000 + Math.floor(nanoseconds / 1e6));
}

/** It does not quote the payload, which must stay out of logs. */
function invalid(): Error {
  return new SyntaxError('it is not valid MessagePack');
}

export function fromMsgpack(bytes: Buffer): unknown {
  return new MsgpackReader(bytes, bytes.length).read();
}

/** Use it at once. `size` is what the payload has been counted as. */
export function packedReader(
  { structure, texts }: Packed,
  size: number,
  isJson: boolean,
): Pick<MsgpackReader, 'read' | 'readAll'> {
  const bytes =
    structure.length > scratch.length ? Buffer.allocUnsafeSlow(structure.length) : scratch;
  const end = bytes.write(structure, 'latin1');
  return new MsgpackReader(bytes, end, new TextReader(texts), size, isJson);
}
