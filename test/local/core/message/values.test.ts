import * as fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { useCluster } from '../../../support/cluster.js';
import { answering, handling } from '../../../support/handlers.js';
import { ask } from '../../../support/traffic.js';
import { echoing, Parcel, parcelOf } from './parcel.js';

class Money {
  cents = 250;

  toJSON() {
    return `${this.cents / 100} EUR`;
  }
}

const KEPT = {
  dates: [new Date(0), new Date('2031-05-06T07:08:09.123Z'), new Date(-1), new Date(8.64e15)],
  invalidDate: new Date(NaN),
  buffers: [Buffer.of(0, 1, 255), Buffer.alloc(0), Buffer.alloc(1_000, 7)],
  bytes: new Uint8Array([0, 1, 255]),
  integers: [Int8Array.of(-1), Uint8ClampedArray.of(9), Int16Array.of(-2), Uint32Array.of(2 ** 31)],
  floats: [Float32Array.of(1.5), Float64Array.of(Math.PI, NaN), new Float64Array(0)],
  longs: [BigInt64Array.of(-1n), BigUint64Array.of(2n ** 63n)],
  view: Uint16Array.of(1, 2, 3, 4).subarray(1, 3),
  bigints: [0n, 1n, -1n, 2n ** 53n + 1n, 2n ** 64n - 1n, 2n ** 64n, -(10n ** 40n)],
  numbers: [0, -1, 0.1, 2 ** 32, -(2 ** 40), Number.MAX_SAFE_INTEGER, 1e300, NaN, -Infinity],
  text: ['', 'größe 😀 \u0000', 'x'.repeat(70_000)],
  map: new Map<unknown, unknown>([
    [1, 'number'],
    ['1', 'string'],
    [{ a: 1 }, [new Date(0)]],
    ['list', [[1], [2]]],
    ['nothing', undefined],
  ]),
  mapWithReservedKeys: new Map([
    ['__proto__', 1],
    ['constructor', 2],
  ]),
  set: new Set([1, 'a', [2], new Set([new Map([[1n, Buffer.of(1)]])])]),
  negativeZero: -0,
  byteOrderMarks: ['\ufeffid', `\ufeff${'id,name\n'.repeat(100)}`, { '\ufeffid': 1 }],
  wordsAsKeys: { words: { constructor: 3, prototype: 2, toString: 1, toJSON: 4, größe: 5 } },
  empties: [new Map(), new Set(), {}, []],
  absences: { undefined: undefined, null: null, list: [undefined, null] },
};

const CHANGED = [
  ['a subclass of Uint8Array', new (class Hash extends Uint8Array {})([1, 2]), Uint8Array.of(1, 2)],
  ['a subclass of Float64Array', new (class extends Float64Array {})([0.5]), Float64Array.of(0.5)],
  [
    'a subclass of Buffer',
    Object.setPrototypeOf(
      Buffer.of(1),
      Object.create(Buffer.prototype, { constructor: { value: class Key {} } }),
    ),
    Buffer.of(1),
  ],
  ['a subclass of Date', new (class Day extends Date {})(5), new Date(5)],
  [
    'a subclass of Map',
    new (class Index extends Map<number, number> {})([[1, 2]]),
    new Map([[1, 2]]),
  ],
  ['a subclass of Set', new (class Tags extends Set<number> {})([1]), new Set([1])],
  ["a class's toJSON", { price: new Money() }, { price: '2.5 EUR' }],
  ["a literal's toJSON", [{ toJSON: () => ({ at: new Date(0) }) }], [{ at: new Date(0) }]],
  ['a URL', new URL('http://localhost/a?b=1'), 'http://localhost/a?b=1'],
  ['toJSON inside a Map', new Map([[1, new Money()]]), new Map([[1, '2.5 EUR']])],
  ['an object without a prototype', Object.assign(Object.create(null), { a: 1 }), { a: 1 }],
] as const;

const cluster = useCluster('zeromq', { newestFirst: true });

describe.each(['over the network', 'within a process'])('MessagePack %s', (where) => {
  async function start(controllers: ReturnType<typeof echoing>['controllers'], options = {}) {
    const app = await cluster.app('echo', { controllers, options });
    return where === 'within a process' ? app.client : cluster.client(options);
  }

  it.each(Object.entries(KEPT))('delivers %s as sent, both ways', async (_, value) => {
    const { received, controllers } = echoing();
    const client = await start(controllers);
    expect(await client.request(parcelOf(value))).toStrictEqual(parcelOf(value));
    expect(received).toStrictEqual([value]);
  });

  it.each(CHANGED)('flattens %s', async (_, value, flat) => {
    const client = await start(echoing().controllers);
    expect(await client.request(parcelOf(value))).toStrictEqual(parcelOf(flat));
  });

  it("does the same for pattern calls with codec: 'msgpack'", async () => {
    const client = await start(echoing().controllers, { codec: 'msgpack' });
    expect(await ask(client, 'echo', KEPT)).toStrictEqual(KEPT);
    expect(await ask(client, 'echo', Buffer.of(1))).toStrictEqual(Buffer.of(1));
    expect(await ask(client, 'echo', new Money())).toBe('2.5 EUR');
  });

  it('delivers any mixture of these as sent', async () => {
    const client = await start(echoing().controllers);
    const anything = fc.anything({
      key: fc.string().filter((key) => !['__proto__', 'toJSON'].includes(key)),
      values: [
        fc.string(),
        fc.integer(),
        fc.double().map((n) => n + 0),
        fc.constantFrom(null, undefined, true),
      ],
      withBigInt: true,
      withDate: true,
      withMap: true,
      withSet: true,
      withTypedArray: true,
    });
    await fc.assert(
      fc.asyncProperty(anything, async (value) => {
        expect(await client.request(parcelOf(value))).toStrictEqual(parcelOf(value));
      }),
    );
  });

  it('copies a message at the moment it is sent', async () => {
    const client = await start(echoing().controllers);
    const content = { list: [1], bytes: Buffer.of(1) };
    const reply = client.request(parcelOf(content));
    content.list.push(2);
    content.bytes[0] = 2;
    expect(await reply).toStrictEqual(parcelOf({ list: [1], bytes: Buffer.of(1) }));
  });

  it('shares no object between the caller and the handler', async () => {
    const state = { owner: 'handler' };
    const take = (data: object) => Object.assign(data, state) && state;
    const client = await start([
      handling(Parcel, ({ content }) => take(content as object)),
      answering('take', take),
    ]);
    const mine = { owner: 'caller' };
    for (const reply of [await client.request(parcelOf(mine)), await ask(client, 'take', mine)]) {
      expect(reply).toEqual(state);
      expect(reply).not.toBe(state);
    }
    expect(mine).toEqual({ owner: 'caller' });
  });

  it('leaves delivered bytes as they are while later messages pass', async () => {
    const { received, controllers } = echoing();
    const client = await start(controllers);
    const contents = Array.from({ length: 50 }, (_, n) => [Buffer.alloc(9, n), Float64Array.of(n)]);
    const replies = await Promise.all(contents.map((content) => client.request(parcelOf(content))));
    expect(received).toStrictEqual(contents);
    expect(replies).toStrictEqual(contents.map(parcelOf));
  });

  it('is not what pattern calls use by default', async () => {
    const client = await start(echoing().controllers);
    const data = { at: new Date(0), tags: new Set([1]), gone: undefined };
    expect(await ask(client, 'echo', data)).toStrictEqual({
      at: '1970-01-01T00:00:00.000Z',
      tags: {},
    });
  });
});
