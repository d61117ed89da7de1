/*
 * Payloads are MessagePack with the extension types that the msgpackr library defines, and one for
 * `Map`. That library is not used, because it keeps one table of extensions for the whole process: an
 * app that registered its own for `Date` would change what this node sends and reads.
 */

export const Extension = {
  undefined: 0x00,
  /** A `bigint` beyond 64 bits, big-endian, in two's complement. */
  bigint: 0x42,
  /** Holds one unused byte. An array of keys and values, in turn, follows it. */
  map: 0x4b,
  /** Only in a packed payload. Holds a shape's token. Its definition follows, and then the values of an object. */
  shape: 0x72,
  /** Holds one unused byte. An array of the items follows it. */
  set: 0x73,
  /** Holds one of `BINARY_CODES`, and then the bytes. */
  binary: 0x74,
  timestamp: 0xff,
} as const;

export const BINARY_CODES: Readonly<Record<string, number>> = {
  Int8Array: 0,
  Uint8Array: 1,
  Uint8ClampedArray: 2,
  Int16Array: 3,
  Uint16Array: 4,
  Int32Array: 5,
  Uint32Array: 6,
  Float32Array: 7,
  Float64Array: 8,
  BigInt64Array: 9,
  BigUint64Array: 10,
  ArrayBuffer: 16,
  DataView: 17,
};

/** Up to this length, a loop over ASCII text is faster than a call into Node. */
export const SHORT_TEXT = 31;

/** In a packed payload, each of these tokens starts an object of one shape, as with msgpackr's records. */
export const SHAPE_TOKENS = { first: 0x40, count: 64 } as const;

/** In packed JSON, the value of a field that is left out. MessagePack itself has no use for this token. */
export const ABSENT = 0xc1;

/**
 * A value in the packed form of MessagePack, which nodes use among themselves. Objects have shapes, and
 * strings and bytes are only lengths, whose characters are in `texts`.
 */
export class Packed {
  constructor(
    /** It has a character for each byte. */
    readonly structure: string,
    readonly texts: readonly string[],
  ) {}
}

/** Takes the place of each value that is not a string, a number, a boolean or `null`, as JSON's replacer does. */
export type Replacer = (value: unknown, key: string | number) => unknown;
