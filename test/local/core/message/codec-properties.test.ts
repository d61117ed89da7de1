import 'reflect-metadata';
import { inspect } from 'node:util';
import fc from 'fast-check';
import { addExtension, Packr } from 'msgpackr';
import { KinoError } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { flatten } from '../../../../lib/adapters/classes/flatten.js';
import { MAX_DEPTH } from '../../../../lib/core/message/limits.js';
import { Codecs } from '../../../../lib/core/message/codecs.js';
import { bytesOf } from '../../../../lib/core/message/payload.js';
import { plainCopy } from '../../../../lib/core/message/plain-copy.js';
import { revive } from '../../../../lib/adapters/classes/revive.js';
import { mutated, SEEDED } from '../../../support/arbitraries.js';
import { richValue } from './rich-values.js';

const codecs = new Codecs(undefined, { flatten, revive });
const encode = (value: unknown, codec: string) =>
  codecs.encode(value, { route: 'r', codec, maxBytes: Infinity });
const decode = (body: Buffer | string, codec: string) =>
  codecs.decode({ codec, body, size: body.length, isPacket: false }, 'r');
const roundTrip = (value: unknown, codec: string) => codecs.decode(encode(value, codec), 'r');

function nested(depth: number, core: unknown) {
  let value = core;
  for (let level = 0; level < depth; level++) value = level % 2 ? [value] : { '"{[\\': value };
  return value;
}

function decodesOrRefuses(body: Buffer | string, codec: string) {
  try {
    decode(body, codec);
  } catch (error) {
    expect(error).toBeInstanceOf(KinoError);
    expect(error.code).toBe('BAD_MESSAGE');
  }
  expect(Object.keys(Object.prototype)).toEqual([]);
}

describe('MessagePack on the wire', () => {
  addExtension({
    Class: (plainCopy(new Map(), flatten) as object).constructor,
    type: 0x4b,
    write: (map: Map<unknown, unknown>) => [...map].flat(),
    read: (items) => items,
  });
  const msgpackr = new Packr({
    useRecords: false,
    variableMapSize: true,
    moreTypes: true,
    useToJSON: false,
  });
  const expectSameBytes = (value: unknown) => {
    const body = bytesOf(encode([value], 'msgpack'));
    expect(body.toString('hex')).toBe(msgpackr.pack(plainCopy([value], flatten)).toString('hex'));
    expect(inspect(decode(body, 'msgpack'), { depth: null })).toBe(
      inspect([value], { depth: null }),
    );
  };

  it('is byte for byte what msgpackr writes', () => {
    // msgpackr writes -0 as the integer 0.
    const values = richValue.filter((value) => !/-0\b(?!\.)/.test(fc.stringify(value)));
    fc.assert(fc.property(values, expectSameBytes), SEEDED);
  });

  it('is so at each size where the format changes', () => {
    const around = (n: number) => [n - 2, n - 1, n, n + 1];
    for (const n of [...[16, 32, 128, 256].flatMap(around), 65_535, 65_536]) {
      const numbers = Array.from({ length: n }, (_, index) => index);
      const keys = Object.fromEntries(numbers.map((index) => [`k${index}`, -index - 1]));
      const bytes = [Buffer.alloc(n, 1), new Int8Array(n), new ArrayBuffer(n)];
      [numbers, keys, 'x'.repeat(n), 'é'.repeat(n / 2), ...bytes].forEach(expectSameBytes);
    }
    for (const n of [2 ** 31, 2 ** 32, 2 ** 34].flatMap(around)) {
      expectSameBytes([n, -n, new Date(n * 1000), new Date(n * 1000 + 999), new Date(-n)]);
    }
    for (const bits of [64, 128, 65_536].flatMap(around)) {
      const n = 2n ** BigInt(bits);
      expectSameBytes([n - 1n, n, -n, -n - 1n]);
    }
    expectSameBytes([new Date(NaN), new Date(1), new DataView(Uint8Array.of(1, 2).buffer)]);
  });
});

describe('the codecs', () => {
  it('deliver any supported value unchanged in MessagePack', () => {
    fc.assert(
      fc.property(
        richValue,
        (value) => void expect(roundTrip(value, 'msgpack')).toStrictEqual(value),
      ),
      SEEDED,
    );
  });

  it('deliver in JSON what JSON itself delivers', () => {
    fc.assert(
      fc.property(fc.jsonValue({ stringUnit: 'binary' }), (value) => {
        expect(roundTrip(value, 'json')).toEqual(JSON.parse(JSON.stringify(value)));
      }),
      SEEDED,
    );
  });

  it.each(['json', 'msgpack'])(
    'draw the line at the same depth in %s, whatever the text',
    (codec) => {
      fc.assert(
        fc.property(fc.string({ unit: fc.constantFrom('"', '\\', '[', '{', ']') }), (core) => {
          expect(roundTrip(nested(MAX_DEPTH, core), codec)).toEqual(nested(MAX_DEPTH, core));
          expect(() => encode(nested(MAX_DEPTH + 1, core), codec)).toThrow('deeper than 256');
        }),
        { ...SEEDED, numRuns: 50 },
      );
    },
  );

  it('decode or refuse any bytes', () => {
    const damaged = mutated(richValue.map((value) => Buffer.from(encode([value], 'msgpack').body)));
    fc.assert(
      fc.property(
        fc.oneof(
          damaged,
          fc.uint8Array().map((bytes) => Buffer.from(bytes)),
        ),
        (bytes) => {
          decodesOrRefuses(bytes, 'msgpack');
          decodesOrRefuses(bytes.toString(), 'json');
        },
      ),
      SEEDED,
    );
  });

  it.each([
    ['arrays that each claim four billion items', Buffer.from('ddffffffff'.repeat(200), 'hex')],
    ['a million levels', Buffer.alloc(1_000_000, 0x91)],
    ['a record definition, which msgpackr would compile', Buffer.from('d4724091a16101', 'hex')],
    ['a reference, which would make a cycle', Buffer.from('d6690000000191d67000000001', 'hex')],
  ])('refuse MessagePack with %s', (_, bytes) => {
    expect(() => decode(bytes, 'msgpack')).toThrow(
      expect.objectContaining({ code: 'BAD_MESSAGE' }),
    );
  });
});
