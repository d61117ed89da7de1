/// <reference lib="es2024.string" />
import { types } from 'node:util';
import { MAX_DEPTH, refusePrototypeKey, tooDeep } from './limits.js';
import {
  ABSENT,
  BINARY_CODES,
  Extension,
  Packed,
  SHAPE_TOKENS,
  SHORT_TEXT,
} from './msgpack-format.js';
import type { Replacer } from './msgpack-format.js';
import { isSameList, Place, weightOf, type Shape, type ShapeTree } from './shapes.js';
import { TextWriter, widthOf } from './texts.js';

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

/** Enough for any header, number or date, and for short text. */
const ROOM = SHORT_TEXT + 1;

/** A payload with more shapes than this has too few objects of each to gain by them. */
const USUAL_SHAPES = 24;

type Fields = Record<string, unknown>;

/** Which values a payload has, and how the app's become those. */
export interface Dialect {
  readonly replace: Replacer;
  /** JSON has no `undefined`, no number that is not finite, no `-0`, and no objects but arrays and plain ones. */
  readonly isJson: boolean;
}

/** A value as `pack` has encoded it. */
export interface Packing {
  readonly body: Packed;
  /** It counts every key of every object, so that a limit on it also limits what the value unpacks to. */
  readonly size: number;
  /** How many keys had no shape, or one that was not worth defining. */
  readonly looseKeys: number;
}

/** Absent while it is in use. A getter or a `toJSON` may send a message of its own meanwhile. */
let spareChunk: Chunk | undefined;

/** Memory to write into. */
class Chunk {
  readonly bytes: Buffer;
  readonly view: DataView;

  constructor(size: number) {
    this.bytes = Buffer.allocUnsafeSlow(size);
    this.view = new DataView(this.bytes.buffer);
  }
}

/** Writes one payload: packed if it is given a tree of shapes, and else plain. */
export class MsgpackWriter {
  #chunk: Chunk;
  #view: DataView;
  #capacity = 0;
  #at = 0;
  readonly #replace: Replacer;
  readonly #isJson: boolean;
  readonly #tree: ShapeTree | undefined;
  readonly #texts = new TextWriter();
  /** The shapes that this payload has defined, by their numbers, and how many definitions that took. */
  readonly #shapes: Shape[] = [];
  #definitions = 0;
  /** What the keys that shapes have saved count for. */
  #weight = 0;
  #looseKeys = 0;

  constructor({ replace, isJson }: Dialect, tree?: ShapeTree) {
    this.#replace = replace;
    this.#isJson = isJson;
    this.#tree = tree;
    this.#chunk = spareChunk ?? new Chunk(MIN_CHUNK_BYTES);
    this.#view = this.#chunk.view;
    this.#capacity = this.#chunk.bytes.length;
    spareChunk = undefined;
  }

  /** Returns false if there was nothing to write. */
  write(given: unknown): boolean {
    try {
      const value = isSimple(given) ? given : this.#replace(given, '');
      if (value !== undefined) this.#value(value, 0, this.#tree?.top);
      return value !== undefined;
    } finally {
      this.release();
    }
  }

  /** Writes a further value of a packed batch. One that throws leaves nothing behind, and must be the last. */
  append(given: unknown): void {
    const [at, weight, forgetTexts] = [this.#at, this.#weight, this.#texts.mark()];
    try {
      this.#item(given, '', 0, this.#tree!.top);
    } catch (error) {
      [this.#at, this.#weight] = [at, weight];
      forgetTexts();
      throw error;
    }
  }

  /** Leaves its memory to the next writer. What it has written must be taken before that starts. */
  release(): void {
    if (this.#capacity <= MAX_KEPT_CHUNK_BYTES) spareChunk = this.#chunk;
  }

  /** What `packing.size` would be, at the least. */
  get leastSize(): number {
    return this.#at + this.#weight + this.#texts.length;
  }

  get bytes(): Buffer {
    return this.#chunk.bytes.subarray(0, this.#at);
  }

  get packing(): Packing {
    const structure = this.#chunk.bytes.toString('latin1', 0, this.#at);
    const texts = this.#texts.end();
    let size = structure.length + this.#weight;
    for (const text of texts) {
      const width = widthOf(text);
      if (width === 2 && !this.#isJson && !text.isWellFormed()) throw loneSurrogate();
      size += width * text.length;
    }
    return { body: new Packed(structure, texts), size, looseKeys: this.#looseKeys };
  }

  /** Makes room for `size` more bytes, by moving the payload so far to a larger chunk if need be. */
  #reserve(size: number): void {
    if (this.#at + size > this.#capacity) this.#grow(size);
  }

  #grow(size: number): void {
    const chunk = new Chunk((this.#capacity = Math.ceil(1.5 * (this.#at + size))));
    this.#chunk.bytes.copy(chunk.bytes, 0, 0, this.#at);
    this.#chunk = chunk;
    this.#view = chunk.view;
  }

  /** The items of an array, or the values of an object of `shape`. Most of a payload's time goes here. */
  #values(
    values: readonly unknown[],
    length: number,
    depth: number,
    place: Place | undefined,
    shape?: Shape,
  ): void {
    for (let index = 0; index < length; index++) {
      const value = values[index];
      this.#reserve(ROOM);
      if (typeof value === 'string') this.#text(value);
      else if (typeof value === 'number') this.#number(value);
      else if (shape) this.#item(value, shape.keys[index]!, depth, shape.places[index], true);
      else this.#item(value, index, depth, place);
    }
  }

  #item(
    given: unknown,
    key: string | number,
    depth: number,
    place: Place | undefined,
    isInShape = false,
  ): void {
    const value = isSimple(given) ? given : this.#replace(given, key);
    if (value !== undefined || !this.#isJson) return this.#value(value, depth, place);
    this.#reserve(1);
    this.#byte(typeof key === 'number' ? 0xc0 : ABSENT);
    if (isInShape) this.#weight -= weightOf(key as string);
  }

  /** Only a packed payload has places. */
  #value(value: unknown, depth: number, place: Place | undefined): void {
    this.#reserve(ROOM);
    if (value === null) this.#byte(0xc0);
    else if (typeof value === 'boolean') this.#byte(value ? 0xc3 : 0xc2);
    else if (typeof value !== 'object') this.#primitive(value);
    else if (Array.isArray(value)) this.#array(value, depth, place);
    else if (this.#isJson || value.constructor === Object || !this.#builtIn(value, depth, place))
      this.#object(value as Fields, depth, place);
  }

  #primitive(value: unknown): void {
    if (typeof value === 'string') this.#text(value);
    else if (typeof value === 'number') this.#number(value);
    else if (typeof value === 'bigint') this.#bigint(value);
    else this.#tag(Extension.undefined, 0);
  }

  /** Returns false if it is none of the built-in classes that MessagePack carries. */
  #builtIn(value: object, depth: number, place: Place | undefined): boolean {
    if (value instanceof Date) this.#date(value);
    else if (value instanceof Map || value instanceof Set) {
      this.#tag(value instanceof Map ? Extension.map : Extension.set, 0);
      this.#array(value instanceof Map ? [...value].flat() : [...value], depth, place);
    } else if (ArrayBuffer.isView(value) || types.isArrayBuffer(value)) this.#binary(value);
    else return false;
    return true;
  }

  #byte(byte: number): void {
    this.#view.setUint8(this.#at++, byte);
  }

  /** A token and then a whole number of `width` bytes. A negative one is in two's complement. */
  #integer(token: number, value: number, width: 1 | 2 | 4): void {
    this.#byte(token);
    if (width === 1) this.#view.setUint8(this.#at, value);
    else if (width === 2) this.#view.setUint16(this.#at, value);
    else this.#view.setUint32(this.#at, value);
    this.#at += width;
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
    this.#chunk.bytes.set(bytes, this.#at);
    this.#at += bytes.length;
  }

  #text(text: string): void {
    if (!this.#tree) return this.#utf8(text);
    // Whole texts are checked at the end. There, half a character could be completed by the next string.
    const { length } = text;
    if (!this.#isJson && length > 0 && text.charCodeAt(length - 1) >> 10 === 0x36)
      throw loneSurrogate();
    if (length < 32) this.#byte(0xa0 | length);
    else this.#length(TEXT, length);
    this.#texts.add(text);
  }

  #utf8(text: string): void {
    if (text.length <= SHORT_TEXT && this.#shortAscii(text)) return;
    if (!text.isWellFormed()) throw loneSurrogate();
    // Measuring the text first would double the cost. It is written after the header that it needs
    // if it is ASCII, and moved if it turns out to need a longer one.
    this.#reserve(
      5 + (text.length < MAX_KEPT_CHUNK_BYTES ? 3 * text.length : Buffer.byteLength(text)),
    );
    const guess = this.#at + textHeaderBytes(text.length);
    const size = this.#chunk.bytes.write(text, guess);
    const start = this.#at + textHeaderBytes(size);
    if (start !== guess) this.#chunk.bytes.copyWithin(start, guess, guess + size);
    if (size < 32) this.#byte(0xa0 | size);
    else this.#length(TEXT, size);
    this.#at += size;
  }

  /** Returns false, and leaves the position as it was, if the text is not ASCII. */
  #shortAscii(text: string): boolean {
    const chunk = this.#chunk.bytes;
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
    const whole = value | 0;
    if (whole !== value || (value === 0 && !this.#isJson && 1 / value < 0)) this.#wideNumber(value);
    else if (whole >= 0) {
      if (whole < (this.#tree ? SHAPE_TOKENS.first : 0x80)) this.#byte(whole);
      else if (whole < 0x100) this.#integer(0xcc, whole, 1);
      else if (whole < 0x10000) this.#integer(0xcd, whole, 2);
      else this.#integer(0xce, whole, 4);
    } else if (whole >= -0x20) this.#byte(whole);
    else if (whole >= -0x80) this.#integer(0xd0, whole, 1);
    else if (whole >= -0x8000) this.#integer(0xd1, whole, 2);
    else this.#integer(0xd2, whole, 4);
  }

  /** A number that is not a signed integer of 32 bits. */
  #wideNumber(value: number): void {
    if (value > 0 && value >>> 0 === value) return this.#integer(0xce, value, 4);
    if (this.#isJson && !Number.isFinite(value)) return this.#byte(0xc0);
    this.#byte(0xcb);
    this.#view.setFloat64(this.#at, value);
    this.#at += 8;
  }

  #bigint(value: bigint): void {
    const isSigned = BigInt.asIntN(64, value) === value;
    if (isSigned || BigInt.asUintN(64, value) === value) {
      this.#byte(isSigned ? 0xd3 : 0xcf);
      this.#at = this.#chunk.bytes.writeBigUInt64BE(BigInt.asUintN(64, value), this.#at);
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

  #array(items: readonly unknown[], depth: number, place: Place | undefined): void {
    if (depth >= MAX_DEPTH) throw tooDeep();
    const { length } = items;
    if (length < 16) this.#byte(0x90 | length);
    else this.#length(ARRAY, length);
    this.#values(items, length, depth + 1, place);
  }

  #object(object: Fields, depth: number, place: Place | undefined): void {
    if (depth >= MAX_DEPTH) throw tooDeep();
    const keys = Object.keys(object);
    let shape = place?.last;
    if (place && !(shape && isSameList(shape.keys, keys)))
      shape = place.last = keys.length > 0 ? this.#tree!.find(keys) : undefined;
    if (!shape) return this.#map(object, keys, depth + 1, place && new Place());
    this.#weight += shape.weight;
    if (this.#shapes[shape.id] === shape) this.#byte(SHAPE_TOKENS.first + shape.id);
    else this.#define(shape);
    this.#values(valuesOf(object, keys), keys.length, depth + 1, undefined, shape);
  }

  /** When the numbers run out, the oldest is given anew. */
  #define(shape: Shape): void {
    if (this.#definitions >= USUAL_SHAPES) this.#looseKeys += shape.keys.length;
    shape.id = this.#definitions++ % SHAPE_TOKENS.count;
    this.#shapes[shape.id] = shape;
    this.#tag(Extension.shape, SHAPE_TOKENS.first + shape.id);
    this.#integer(0xc5, shape.definition.length, 2);
    this.#raw(shape.definition);
  }

  #map(object: Fields, keys: readonly string[], depth: number, place: Place | undefined): void {
    this.#looseKeys += keys.length;
    if (keys.length < 16) this.#byte(0x80 | keys.length);
    else this.#length(OBJECT, keys.length);
    for (const key of keys) {
      if (!this.#isJson) refusePrototypeKey(key);
      this.#value(key, depth, place);
      this.#item(object[key], key, depth, place);
    }
  }

  /** The shortest of MessagePack's timestamps of 32, 64 and 96 bits that holds the date. */
  #date(date: Date): void {
    const seconds = Math.floor(date.getTime() / 1000);
    const nanoseconds = date.getUTCMilliseconds() * 1e6;
    const chunk = this.#chunk.bytes;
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
      return this.#bytes(value);
    }
    // The tag names the built-in kind, also for a subclass and for a value from another realm.
    const kind: string = Reflect.get(value, Symbol.toStringTag);
    const code = BINARY_CODES[kind];
    if (code === undefined) throw new TypeError(`a ${kind} cannot be sent`);
    this.#length(EXTENSION, value.byteLength + 1);
    this.#byte(Extension.binary);
    this.#byte(code);
    this.#bytes(
      types.isArrayBuffer(value)
        ? Buffer.from(value)
        : Buffer.from(value.buffer, value.byteOffset, value.byteLength),
    );
  }

  #bytes(bytes: Buffer): void {
    if (this.#tree) this.#texts.addBytes(bytes);
    else this.#raw(bytes);
  }
}

/** `for...in` would be quicker, until V8 has seen it meet a single object with a deleted or a numeric key. */
function valuesOf(object: Fields, keys: readonly string[]): unknown[] {
  const values = Object.values(object);
  // A getter may have deleted a field.
  return values.length === keys.length ? values : keys.map((key) => object[key]);
}

function isSimple(value: unknown): boolean {
  return (
    value === null ||
    typeof value === 'boolean' ||
    typeof value === 'string' ||
    typeof value === 'number'
  );
}

function loneSurrogate(): Error {
  return new TypeError(
    'a string has a lone surrogate, such as half an emoji, which MessagePack cannot carry; ' +
      'cut text between characters, or call toWellFormed() on it',
  );
}

function textHeaderBytes(size: number): number {
  if (size < 0x100) return size < 32 ? 1 : 2;
  return size < 0x10000 ? 3 : 5;
}

/** Plain MessagePack, which the next call writes over; or nothing for `undefined`. */
export function toMsgpack(value: unknown, replace: Replacer): Buffer | undefined {
  const writer = new MsgpackWriter({ replace, isJson: false });
  return writer.write(value) ? writer.bytes : undefined;
}

export function pack(value: unknown, dialect: Dialect, tree: ShapeTree): Packing | undefined {
  const writer = new MsgpackWriter(dialect, tree);
  return writer.write(value) ? writer.packing : undefined;
}
