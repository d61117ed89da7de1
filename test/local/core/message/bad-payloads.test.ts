import { Readable, Writable } from 'node:stream';
import { RpcException } from '@nestjs/microservices';
import { KinoError, type ClientKino, type Codec, type KinoOptions } from 'nestjs-kino';
import { of } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { useCluster } from '../../../support/cluster.js';
import { answering, handling } from '../../../support/handlers.js';
import { completionOf } from '../../../support/replies.js';
import { ask } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { echoing, Parcel, parcelOf } from './parcel.js';

function nested(levels: number, wrap = (inner: unknown): unknown => ({ inner })) {
  let value: unknown = 1;
  for (let level = 0; level < levels; level++) value = wrap(value);
  return value;
}

const cyclic: Record<string, unknown> = {};
cyclic.left = cyclic.right = [cyclic];

const TOO_DEEP = [
  ['a cycle', cyclic, 'cyclic'],
  ['257 levels of objects', nested(257), '256'],
  ['257 levels of arrays', nested(257, (inner) => [inner]), '256'],
  ['100,000 levels', nested(100_000), '256'],
] as const;

const BEYOND_MSGPACK = [
  ['a __proto__ key', JSON.parse('{"__proto__":{"isAdmin":true}}'), '__proto__'],
  [
    'a constructor key in a class',
    [Object.assign(new Parcel(), { constructor: 3 })],
    'constructor',
  ],
  ['a __proto__ key inside a Map', new Map([[1, JSON.parse('{"__proto__":1}')]]), '__proto__'],
  ['257 levels of Maps', nested(257, (inner) => new Map([[1, inner]])), '256'],
  ['a function', { callback() {} }, 'function'],
  ['a symbol', [Symbol('s')], 'symbol'],
  ['a promise that was not awaited', { user: Promise.resolve(1) }, 'Promise'],
  ['a RegExp', [/a/], 'RegExp'],
  ['a Node Readable', { file: Readable.from(['a']) }, 'a Readable cannot be sent'],
  ['a Node Writable', { file: new Writable() }, 'a Writable cannot be sent'],
  ['a web ReadableStream', [new ReadableStream()], 'a ReadableStream cannot be sent'],
  ['a web WritableStream', [new WritableStream()], 'a WritableStream cannot be sent'],
  ['a Blob', [new Blob(['a'])], 'a Blob cannot be sent'],
  ['an Observable', [of(1)], 'Observable cannot be sent'],
  ['a generator', [(function* () {})()], 'a Generator cannot be sent'],
  ['an async generator', [(async function* () {})()], 'AsyncGenerator cannot be sent'],
  ['an async iterable literal', [{ async *[Symbol.asyncIterator]() {} }], 'cannot be sent'],
  ['an iterator', [new Map([[1, 2]]).values()], 'cannot be sent'],
  ['a promise with a field', [Object.assign(Promise.resolve(), { id: 1 })], 'a Promise cannot'],
  ['a WeakMap', [new WeakMap()], 'a WeakMap cannot be sent'],
  ['a SharedArrayBuffer', [new SharedArrayBuffer(1)], 'a SharedArrayBuffer cannot be sent'],
  ['a Date with a field', [Object.assign(new Date(0), { zone: 'CET' })], 'its field "zone"'],
  ['a Map with a field', [Object.assign(new Map(), { limit: 1 })], 'its field "limit"'],
  ['an array with a field', [Object.assign([1], { total: 9 })], 'its field "total"'],
  [
    'an array with a hole and a field',
    [Object.assign(Array(1), { total: 9 })],
    'its field "total"',
  ],
  ['a Set with a field', [Object.assign(new Set(), { limit: 1 })], 'its field "limit"'],
] as const;

const asPattern = (client: ClientKino, value: unknown) => ask(client, 'echo', value);
const asMessage = async (client: ClientKino, value: unknown) =>
  (await client.request(parcelOf(value), { expect: Parcel })).content;

const FORMS = [
  { form: 'a JSON pattern call', codec: undefined, echo: asPattern, bad: TOO_DEEP },
  {
    form: 'a MessagePack pattern call',
    codec: 'msgpack',
    echo: asPattern,
    bad: [...TOO_DEEP, ...BEYOND_MSGPACK],
  },
  {
    form: 'a typed message',
    codec: undefined,
    echo: asMessage,
    bad: [...TOO_DEEP, ...BEYOND_MSGPACK],
  },
  {
    form: 'a typed message in JSON',
    codec: 'json',
    echo: asMessage,
    bad: [...TOO_DEEP, ...BEYOND_MSGPACK],
  },
] as const;

const cluster = useCluster('zeromq', { newestFirst: true });

describe.each(FORMS)('$form', ({ codec, echo, bad }) => {
  const route = echo === asPattern ? 'echo' : 'payloads.parcel@1';

  async function start(server: KinoOptions = {}, client: KinoOptions = {}) {
    const { received, controllers } = echoing();
    const app = await cluster.app('echo', { controllers, options: { codec, ...server } });
    return { received, local: app.client, remote: await cluster.client({ codec, ...client }) };
  }

  /** A server whose handlers answer `'bad'` with `reply()`, and echo anything else. */
  async function startReplying(reply: () => unknown, options: KinoOptions = {}) {
    const handle = (data: unknown) => (data === 'bad' ? reply() : data);
    const controllers = [
      answering('echo', handle),
      handling(Parcel, (m) => parcelOf(handle(m.content))),
    ];
    const { id } = await cluster.app('echo', { controllers });
    return { id, client: await cluster.client({ codec, ...options }) };
  }

  it('fails before it is sent if it cannot be encoded, and costs nothing else', async () => {
    const { received, local, remote } = await start();
    for (const client of [local, remote]) {
      for (const [what, value, hint] of bad) {
        const error = await failureOf(echo(client, value));
        expect(error, what).toBeInstanceOf(KinoError);
        expect(error, what).toMatchObject({ code: 'BAD_MESSAGE', route, mayHaveRun: false });
        expect(error.message, what).toContain(hint);
        expect(await echo(client, 'next')).toBe('next');
      }
    }
    expect(new Set(received)).toEqual(new Set(['next']));
    expect({}).not.toHaveProperty('isAdmin');
  });

  it('fails if its reply cannot be encoded, and costs nothing else', async () => {
    let reply: unknown;
    const { id, client } = await startReplying(() => reply);
    for (const [what, value] of bad) {
      reply = value;
      const error = await failureOf(echo(client, 'bad'));
      expect(error, what).toMatchObject({ code: 'BAD_MESSAGE', node: id, mayHaveRun: true });
      expect(await echo(client, 'next')).toBe('next');
    }
  });

  it("fails if its handler's error cannot be encoded", async () => {
    const { client } = await startReplying(() => {
      throw new RpcException(cyclic);
    });
    expect(await failureOf(echo(client, 'bad'))).toMatchObject({
      code: 'BAD_MESSAGE',
      mayHaveRun: true,
    });
    expect(await echo(client, 'next')).toBe('next');
  });

  it('may be 256 levels deep, and hold one object twice', async () => {
    const { remote } = await start();
    const deepest = nested(echo === asPattern ? 256 : 255);
    const shared = { a: 1 };
    expect(await echo(remote, deepest)).toEqual(deepest);
    expect(await echo(remote, [shared, shared])).toEqual([{ a: 1 }, { a: 1 }]);
  });

  it.each(['sender', 'receiver'])(
    "fails before it is sent if it is over the %s's limit",
    async (side) => {
      const limit = { maxMessageBytes: 1_000 };
      const { received, remote } = await (side === 'sender' ? start({}, limit) : start(limit));
      const error = await failureOf(echo(remote, 'é'.repeat(600)));
      expect(error).toMatchObject({ code: 'TOO_LARGE', route, mayHaveRun: false });
      expect(error.message).toMatch(/12\d\d bytes.*maxMessageBytes.*1000/);
      expect(await echo(remote, 'é'.repeat(400))).toHaveLength(400);
      expect(received).toHaveLength(1);
    },
  );

  it("fails if its reply is over the caller's limit", async () => {
    const { client } = await startReplying(() => 'x'.repeat(2_000), { maxMessageBytes: 1_000 });
    expect(await failureOf(echo(client, 'bad'))).toMatchObject({
      code: 'TOO_LARGE',
      mayHaveRun: true,
    });
    expect(await echo(client, 'next')).toBe('next');
  });
});

describe('half an emoji', () => {
  const [high, low] = ['😀'[0]!, '😀'[1]!];
  const places = Object.entries({
    'a short string': `hi ${high}`,
    'the start of a string': `${low} there`,
    'a long string': 'x'.repeat(70_000) + high,
    'a key': { [high]: 1 },
    'a key of a Map': new Map([[high, 1]]),
    'a Set': new Set([low + high]),
  });

  it.each(places)('in %s is refused by MessagePack', async (_, value) => {
    const { client } = await cluster.app('echo', { controllers: echoing().controllers });
    const error = await failureOf(asMessage(client, value));
    expect(error).toMatchObject({ code: 'BAD_MESSAGE', mayHaveRun: false });
    expect(error.message).toContain('lone surrogate');
    expect(await asMessage(client, '😀 \ufffd')).toBe('😀 \ufffd');
  });

  it('arrives in JSON, which can escape it', async () => {
    await cluster.app('echo', { controllers: echoing().controllers });
    const client = await cluster.client({ codec: 'json' });
    expect(await asMessage(client, { [high]: low })).toEqual({ [high]: low });
  });
});

describe('with default options', () => {
  it('a message may have 16 MiB, and no more', async () => {
    await cluster.app('scale', { controllers: [answering('weigh', (text) => text.length)] });
    const client = await cluster.client();
    const longest = 16 * 1024 * 1024 - '""'.length;
    expect((await failureOf(ask(client, 'weigh', 'x'.repeat(longest + 1)))).code).toBe('TOO_LARGE');
    expect(await ask(client, 'weigh', 'x'.repeat(longest))).toBe(longest);
  });

  it('an event that cannot be encoded fails, and is a dead letter if nobody looks', async () => {
    const { client, hub, deadLetters } = await cluster.app('echo', {
      controllers: echoing().controllers,
    });
    expect((await failureOf(completionOf(client.emit('echo', cyclic)))).code).toBe('BAD_MESSAGE');
    client.emit('echo', cyclic);
    void hub.emit(parcelOf(cyclic));
    await until(() => deadLetters.length === 3);
    expect(deadLetters.map(({ error }) => error.code)).toEqual(Array(3).fill('BAD_MESSAGE'));
  });
});

describe('a typed message that decodes to something unfit', () => {
  it.each(['{"__proto__":{"isAdmin":true}}', '{"constructor":1}', '"text"', '[]', 'null'])(
    'is refused on arrival: %s',
    async (text) => {
      let override: string | undefined = text;
      const codec: Codec = {
        name: 'overridden',
        encode: (value) => Buffer.from(override ?? JSON.stringify(value)),
        decode: (bytes) => JSON.parse(String(bytes)),
      };
      const { received, controllers } = echoing();
      const options = {
        codec: { ...codec, encode: (v: unknown) => Buffer.from(JSON.stringify(v)) },
      };
      await cluster.app('echo', { controllers, options });
      const client = await cluster.client({ codec });

      expect(await failureOf(asMessage(client, 1))).toMatchObject({
        code: 'BAD_MESSAGE',
        mayHaveRun: false,
      });
      override = undefined;
      expect(await asMessage(client, 2)).toBe(2);
      expect(received).toEqual([2]);
    },
  );
});
