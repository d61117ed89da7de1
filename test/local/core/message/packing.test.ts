import 'reflect-metadata';
import assert from 'node:assert';
import { execFileSync } from 'node:child_process';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { flatten } from '../../../../lib/adapters/classes/flatten.js';
import { revive } from '../../../../lib/adapters/classes/revive.js';
import { ProtocolError, Reader, Writer } from '../../../../lib/core/link/bytes.js';
import { readPayload, writePayload } from '../../../../lib/core/link/records.js';
import { Codecs } from '../../../../lib/core/message/codecs.js';
import { Packed } from '../../../../lib/core/message/msgpack-format.js';
import { bytesOf, isPacked } from '../../../../lib/core/message/payload.js';
import { mutated, SEEDED } from '../../../support/arbitraries.js';
import { richValue } from './rich-values.js';

const newCodecs = () => new Codecs(undefined, { flatten, revive });
const shared = newCodecs();
let routes = 0;
/** Each has a route of its own, since a route of small payloads stops being packed. */
const pack = (value, codec, codecs = shared, maxBytes = Infinity) =>
  codecs.encode(value, { route: `r${++routes}`, codec, maxBytes, packs: true });
const written = (payload) => {
  const out = new Writer();
  writePayload(out, payload);
  return out.take();
};
const received = (bytes) => shared.decode(readPayload(new Reader(bytes), 2 ** 30), 'r');
const roundTrip = (value, codec) => received(written(pack(value, codec)));
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const rows = (count) => times(count, (id) => ({ id, name: `row ${id}`, at: { x: id / 7 } }));
const nested = (depth) => (depth === 0 ? 1 : { a: nested(depth - 1) });

class Entity {
  constructor(fields) {
    Object.assign(this, fields);
  }
  get derived() {
    return 1;
  }
}

/** All that an app may give to `JSON.stringify`, with few enough keys that shapes recur. */
const { value: anyValue } = fc.letrec((tie) => {
  const key = fc.oneof(
    { weight: 8, arbitrary: fc.constantFrom('a', 'b', 'c', '', '0', '7', 'é', '名') },
    fc.constantFrom(
      '__proto__',
      'constructor',
      'toString',
      'toJSON',
      'rawJSON',
      '"];throw 1;//',
      '\ud800',
      'k'.repeat(65),
    ),
  );
  const entries = fc.array(fc.tuple(key, tie('value')), { maxLength: 4 }).map(Object.fromEntries);
  const anyText = fc.string({
    unit: fc.constantFrom('a', '"', '\n', '\0', 'é', '名', '\ud83d', '\ude00'),
  });
  return {
    value: fc.oneof(
      { maxDepth: 4 },
      fc.oneof(
        fc.constantFrom(undefined, null, true, false, -0, Symbol('s'), () => {}),
        fc.double(),
        fc.integer({ min: -200, max: 200 }),
        fc.maxSafeInteger(),
        anyText,
        fc.tuple(anyText, fc.nat(3_000)).map(([text, count]) => text.repeat(count)),
        fc.date(),
        fc.constantFrom(
          Object(1.5),
          Object('s'),
          Object(false),
          Object(Symbol('s')),
          /a/,
          new Error('e'),
        ),
        fc.constantFrom(
          new Map([[1, 2]]),
          new Set([1]),
          Buffer.from('ab'),
          Uint8Array.of(1),
          Array(2),
        ),
        fc.constantFrom(new URL('https://example.com/a'), JSON.rawJSON?.('1e3')),
      ),
      fc.array(tie('value'), { maxLength: 4 }),
      entries,
      entries.map((fields) => times(12, () => fields)),
      entries.map((fields) => Object.setPrototypeOf(fields, Entity.prototype)),
      entries.map((fields) => Object.setPrototypeOf(fields, null)),
      entries.map((fields) => new Proxy(fields, {})),
      tie('value').map((value) => ({ toJSON: () => value })),
      fc.constant({ toJSON: (name) => [typeof name, name] }),
    ),
  };
});

describe("a pattern's packed payload", () => {
  it('arrives as JSON would have brought it, and unpacks to the same text', () => {
    fc.assert(
      fc.property(anyValue, (value) => {
        const text = JSON.stringify(value);
        const payload = pack(value, 'json');
        const arrived = received(written(payload));
        if (text === undefined) return void expect(arrived).toBeUndefined();
        expect(isPacked(payload)).toBe(true);
        assert.deepStrictEqual(arrived, JSON.parse(text));
        // This also compares the order of the keys.
        expect(shared.unpack(payload, 'r', Infinity).body).toBe(JSON.stringify(JSON.parse(text)));
      }),
      { ...SEEDED, numRuns: 800 },
    );
  });

  it('has each date as JSON writes it', () => {
    const days = times(
      150_000,
      (day) => new Date(day * 86_400_000 + ((day * 7_919_111) % 86_400_000)),
    );
    const edges = [-1, 0, 253_402_300_799_999, 253_402_300_800_000, NaN].map((ms) => new Date(ms));
    const odd = Object.assign(new Date(0), { toISOString: () => 'its own' });
    const dates = [...days, ...edges, odd];
    expect(roundTrip(dates, 'json').join()).toBe(JSON.parse(JSON.stringify(dates)).join());
  });

  it('runs each getter and toJSON once, though they send messages themselves', () => {
    const calls = [];
    const sending = (name) => (calls.push(name), roundTrip(rows(20), 'json').length);
    const value = times(5, () => ({
      before: 'text',
      get count() {
        return sending('getter');
      },
      price: { toJSON: sending },
      rows: rows(2),
    }));
    expect(roundTrip(value, 'json')).toEqual(
      times(5, () => ({ before: 'text', count: 20, price: 20, rows: rows(2) })),
    );
    expect(calls).toEqual(times(5, () => ['getter', 'price']).flat());
  });

  it('counts for about what JSON would where fields are undefined', () => {
    const unset = Object.fromEntries(times(25, (n) => [`optionalField${n}`, undefined]));
    const value = rows(500).map((row) => ({ ...row, ...unset }));
    expect(roundTrip(value, 'json')).toEqual(rows(500));
    expect(pack(value, 'json').size).toBeLessThan(1.5 * JSON.stringify(value).length);
  });

  it.each([[null], [false], [1 / 3], ['\x01'.repeat(50)]])(
    'is refused over the limit of its JSON, as a list of %j',
    (item) => {
      const value = times(1_000, () => item);
      const { length } = JSON.stringify(value);
      expect(shared.decode(pack(value, 'json', shared, length), 'r')).toEqual(value);
      expect(() => pack(value, 'json', shared, length - 1)).toThrow('over maxMessageBytes');
    },
  );

  it('refuses a bigint, as JSON does', () => {
    for (const value of [1n, [Object(1n)], { a: { toJSON: () => 1n } }])
      expect(() => pack(value, 'json')).toThrow('BigInt');
  });
});

describe("a typed message's packed payload", () => {
  it('arrives unchanged, and unpacks to plain MessagePack', () => {
    fc.assert(
      fc.property(richValue, (one) => {
        const value = times(3, () => one);
        assert.deepStrictEqual(roundTrip(value, 'msgpack'), value);
        const plain = shared.encode(value, { route: 'r', codec: 'msgpack', maxBytes: Infinity });
        assert.deepStrictEqual(
          bytesOf(shared.unpack(pack(value, 'msgpack'), 'r', Infinity)),
          bytesOf(plain),
        );
      }),
      SEEDED,
    );
  });

  it('carries bytes of any size, each with its memory to itself', () => {
    const sizes = [0, 1, 2_048, 2_049, 65_536, 65_537, 3, 200_000];
    const sent = sizes.flatMap((size) => ['名', Buffer.alloc(size, 'éa\0b')]);
    const arrived = roundTrip(sent, 'msgpack');
    assert.deepStrictEqual(arrived, sent);
    expect(arrived.filter(Buffer.isBuffer).map(({ buffer }) => buffer.byteLength)).toEqual(sizes);
  });

  it.each([
    ['half a character', ['a\ude00b'], 'lone surrogate'],
    ['two halves in two strings', ['\ud83d', '\ude00'], 'lone surrogate'],
    ['half a character in a key', times(9, () => ({ '\ud83d': 1 })), 'lone surrogate'],
    ['the key __proto__', times(9, () => JSON.parse('{"__proto__":1}')), '__proto__'],
  ])('refuses %s, however often it is sent', (_, value, reason) => {
    for (let count = 0; count < 5; count++) expect(() => pack(value, 'msgpack')).toThrow(reason);
  });
});

describe.each(['json', 'msgpack'])('packed %s', (codec) => {
  it('names each key once, and counts it for each object', () => {
    const payload = pack(rows(1_000), codec);
    expect(written(payload).toString('latin1').split('name').length).toBeLessThan(6);
    expect(payload.size).toBeGreaterThan(written(payload).length + 990 * 'id name at x '.length);
  });

  it('carries more shapes than it has numbers for, nested and wide ones too', () => {
    const shaped = (n) => ({ [`key${n}`]: n, inner: { [`key${n + 1}`]: [{ last: n }] } });
    const wide = (keys) => Object.fromEntries(times(keys, (n) => [`k${n}`, n]));
    const value = [
      ...times(2_000, (n) => shaped(n % 150)),
      ...times(400, (n) => wide(128 + (n % 2))),
    ];
    expect(roundTrip(value, codec)).toStrictEqual(value);
  });

  it('draws the line at 256 levels', () => {
    expect(roundTrip(nested(256), codec)).toEqual(nested(256));
    expect(() => pack(nested(257), codec)).toThrow('deeper than 256');
  });

  it('meets a limit by its plain size, whether that is the smaller or the larger', () => {
    expect(() => pack('é'.repeat(600), codec, shared, 1_000)).toThrow('120');
    const text = `名${'a'.repeat(900)}`;
    expect(shared.decode(pack(text, codec, shared, 1_000), 'r')).toBe(text);
    expect(() => pack(text, codec, shared, 900)).toThrow(
      expect.objectContaining({ code: 'TOO_LARGE' }),
    );
  });

  it.each([Infinity, 1_000])(
    'stops on a route whose keys come from %d, and starts again when they repeat',
    (pool) => {
      const codecs = newCodecs();
      let keys = 0;
      const isSentPacked = (value) =>
        isPacked(codecs.encode(value, { route: 'r', codec, maxBytes: Infinity, packs: true }));
      const unique = () =>
        times(100, () => ({ [`key-${++keys % pool}`]: 1, [`key-${++keys % pool}`]: 2 }));
      expect(
        times(600, () => isSentPacked(unique()))
          .slice(200)
          .filter(Boolean).length,
      ).toBeLessThan(4);
      expect(times(300, () => isSentPacked(rows(200))).at(-1)).toBe(true);
    },
  );

  it('is decoded or refused, whatever has happened to its bytes', () => {
    const sound = richValue.map((value) =>
      written(pack([rows(5), codec === 'json' ? 1 : value, rows(2)], codec)),
    );
    fc.assert(
      fc.property(mutated(sound), (bytes) => {
        try {
          shared.unpack(readPayload(new Reader(bytes), 2 ** 20), 'r', Infinity);
          received(bytes);
        } catch (error) {
          if (!(error instanceof ProtocolError)) expect(error.code).toBe('BAD_MESSAGE');
        }
        expect(Object.keys(Object.prototype)).toEqual([]);
      }),
      { ...SEEDED, numRuns: 2_500 },
    );
  });

  it('is decoded or refused as a batch too', () => {
    const sound = richValue.map((value) => {
      const batch = shared.startBatch('r', codec);
      for (const each of [...rows(3), codec === 'json' ? undefined : value, 'text'])
        batch.add(each);
      return written(batch.end());
    });
    const outcomes = new Set();
    fc.assert(
      fc.property(mutated(sound), (bytes) => {
        try {
          shared.decodeBatch(readPayload(new Reader(bytes), 2 ** 20), 'r');
          outcomes.add('decoded');
        } catch (error) {
          if (!(error instanceof ProtocolError)) outcomes.add(error.code);
        }
        expect(Object.keys(Object.prototype)).toEqual([]);
      }),
      { ...SEEDED, numRuns: 1_000 },
    );
    expect(outcomes).toEqual(new Set(['decoded', 'BAD_MESSAGE']));
  });
});

describe('a packed payload that no node would write', () => {
  const shape = (json) => `\xd4\x72\x40\xc5\0${String.fromCharCode(json.length)}${json}`;
  const decode = (structure, texts = [], size = 10_000) =>
    shared.decode(
      { codec: 'json', body: new Packed(structure, texts), size, isPacket: false },
      'r',
    );

  it('is read if it is sound', () => {
    expect(decode(`\x92${shape('["a"]')}\xa1\x40\xa1`, ['xy'])).toEqual([{ a: 'x' }, { a: 'y' }]);
  });

  it.each([
    ['a shape that is not defined', '\x40'],
    ['the key __proto__ in a shape', `${shape('["__proto__"]')}\x80`],
    ['a key that is no string', `${shape('[1]')}\x01`],
    ['objects that nest without end', shape('["a"]') + '\x40'.repeat(100_000), [], 2 ** 24],
    [
      'more keys than its size counts',
      `\xdc\x01\x01${shape(`["${'k'.repeat(60)}"]`)}\x01${'\x40\x01'.repeat(256)}`,
    ],
    ['arrays that each claim all its bytes', '\xdc\x10\0'.repeat(2_000)],
    ['a string beyond its texts', '\xa3', ['ab']],
    ['a text that is left over', '\xa1', ['a', 'b']],
    ['a short string that would keep a long text alive', '\x92\xb4\xda\x10\0', ['x'.repeat(4_116)]],
  ])('is refused for %s', (_, structure, texts, size) => {
    expect(() => decode(structure, texts, size)).toThrow(
      expect.objectContaining({ code: 'BAD_MESSAGE' }),
    );
  });
});

describe('in a process of its own', () => {
  const dist = new URL('../../../../dist/esm/', import.meta.url);
  const run = (flags, script) =>
    execFileSync(
      process.execPath,
      [
        ...flags,
        '--input-type=module',
        '-e',
        `
      import { Codecs } from '${dist}core/message/codecs.js';
      const codecs = new Codecs(undefined, {});
      let routes = 0;
      const pack = (value) => codecs.encode(value, { route: 'r' + ++routes, codec: 'json', maxBytes: 1e9, packs: true });
      const roundTrip = (value) => codecs.decode(pack(value), 'r');
      const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
      const heapMb = () => (gc(), process.memoryUsage().heapUsed / 2 ** 20);
      ${script}`,
      ],
      { encoding: 'utf8' },
    ).trim();

  it.each([
    ['without code generation', ['--disallow-code-generation-from-strings'], ''],
    ['with a frozen Object.prototype', [], 'Object.freeze(Object.prototype);'],
  ])('works %s', (_, flags, setUp) => {
    const script = `${setUp} const rows = times(1000, (id) => ({ id, inner: { toString: id, constructor: 'c' } }));
      console.log(JSON.stringify(roundTrip(rows)) === JSON.stringify(rows));`;
    expect(run(flags, script)).toBe('true');
  });

  it('loads the whole package without code generation', () => {
    const script = `const { create, KinoMessage } = await import('${dist}index.js');
      class Order {}
      KinoMessage('order')(Order);
      console.log(create(Order, { id: 1 }));`;
    expect(run(['--disallow-code-generation-from-strings'], script)).toBe('Order { id: 1 }');
  });

  it('keeps neither payloads for the strings that were taken from them, nor every shape', () => {
    const script = `const before = heapMb();
      const kept = times(100, () => roundTrip(times(5000, (n) => 'x'.repeat(200) + n))[2500]);
      const waiting = times(100, (n) => pack((n + 'y'.repeat(1e6)).slice(0, 5000)));
      for (let n = 0; n < 60000; n++) roundTrip(times(3, () => ({ ['k'.repeat(50) + n]: 1 })));
      console.log(heapMb() - before, kept.length + waiting.length);`;
    // Any one of the three would hold 30 MB or more.
    expect(Number.parseFloat(run(['--expose-gc'], script))).toBeLessThan(15);
  });
});
