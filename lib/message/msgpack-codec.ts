import { addExtension, Packr } from 'msgpackr';
import { FlatMap } from './flatten.js';
import { MAX_DEPTH, tooDeep } from './limits.js';

/** Extensions that wrap the array after them. */
const MAP_EXTENSION = 0x4b;
const SET_EXTENSION = 0x73;
/** Extensions that hold their own bytes: undefined, bigint, typed array, date. */
const LEAF_EXTENSIONS = new Set([0x00, 0x42, 0x74, 0xff]);
const SCRATCH_BYTES = 256 * 1024;

addExtension({
  Class: FlatMap,
  type: MAP_EXTENSION,
  write: (map: FlatMap) => [...map].flat(),
  read(items: unknown[]) {
    const map = new Map();
    for (let index = 0; index < items.length; index += 2) map.set(items[index], items[index + 1]);
    return map;
  },
});

const packr = new Packr({
  useRecords: false,
  mapsAsObjects: true,
  variableMapSize: true,
  moreTypes: true,
  useToJSON: false,
  structuredClone: false,
  copyBuffers: true,
});

/** Encodes what `flatten` returned. */
export function toMsgpack(flat: unknown): Buffer {
  const bytes = packr.pack(flat);
  // msgpackr keeps its grown buffer, which each later payload, however small, would then pin.
  if (bytes.buffer.byteLength > 4 * SCRATCH_BYTES) packr.useBuffer(Buffer.alloc(SCRATCH_BYTES));
  return bytes;
}

export function fromMsgpack(bytes: Buffer): unknown {
  try {
    if (skipValue(bytes, 0, 0) === bytes.length) return packr.unpack(bytes);
  } catch (error) {
    // Other messages may quote the payload, which must stay out of logs.
    if ((error as Error).message === tooDeep().message) throw error;
  }
  throw new SyntaxError('it is not valid MessagePack');
}

/** Bytes after the token, for the types of fixed size from 0xca (float 32) to 0xd3 (int 64). */
const NUMBER_BYTES = [4, 8, 1, 2, 4, 8, 1, 2, 4, 8];

/**
 * Returns where the value at `at` ends. msgpackr allocates by the lengths that it reads, recurses
 * without limit and compiles code for records, so it sees only bytes that have passed here.
 */
function skipValue(bytes: Buffer, at: number, depth: number): number {
  const token = bytes[at++];
  if (token === undefined || token === 0xc1) throw new SyntaxError();
  if (token < 0x80 || token >= 0xe0 || (token >= 0xc0 && token <= 0xc3)) return at;
  if (token < 0x90) return skipValues(bytes, at, (token - 0x80) * 2, depth);
  if (token < 0xa0) return skipValues(bytes, at, token - 0x90, depth);
  if (token < 0xc0) return at + token - 0xa0;
  if (token >= 0xca && token <= 0xd3) return at + NUMBER_BYTES[token - 0xca]!;
  if (token >= 0xdc) {
    const width = token % 2 === 0 ? 2 : 4;
    const count = bytes.readUIntBE(at, width) * (token >= 0xde ? 2 : 1);
    return skipValues(bytes, at + width, count, depth);
  }
  if (token <= 0xc6 || token >= 0xd9) {
    const width = 2 ** (token - (token <= 0xc6 ? 0xc4 : 0xd9));
    return at + width + bytes.readUIntBE(at, width);
  }
  const width = token <= 0xc9 ? 2 ** (token - 0xc7) : 0;
  const length = width ? bytes.readUIntBE(at, width) : 2 ** (token - 0xd4);
  const extension = bytes[at + width]!;
  const end = at + width + 1 + length;
  if (LEAF_EXTENSIONS.has(extension)) return end;
  const next = bytes[end]!;
  const wrapsArray = (next >= 0x90 && next < 0xa0) || next === 0xdc || next === 0xdd;
  const wraps = token === 0xd4 && (extension === MAP_EXTENSION || extension === SET_EXTENSION);
  if (wraps && wrapsArray) return skipValue(bytes, end, depth);
  throw new SyntaxError();
}

function skipValues(bytes: Buffer, at: number, count: number, depth: number): number {
  if (depth >= MAX_DEPTH) throw tooDeep();
  for (; count > 0; count--) at = skipValue(bytes, at, depth + 1);
  return at;
}
