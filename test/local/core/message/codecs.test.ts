import { deserialize, serialize } from 'node:v8';
import { RpcException } from '@nestjs/microservices';
import { Exclude, Type } from 'class-transformer';
import { create, KinoMessage, type Codec } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { useCluster } from '../../../support/cluster.js';
import { answering, handling } from '../../../support/handlers.js';
import { logs } from '../../../support/logs.js';
import { completionOf } from '../../../support/replies.js';
import { ask } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { echoing, Parcel, parcelOf } from './parcel.js';

const v8: Codec = { name: 'v8', encode: serialize, decode: deserialize };
const EPOCH = new Date(0);

class Guest {
  name = 'ada';
  @Exclude() password? = 'hunter2';
}

@KinoMessage('codecs.booking')
class Booking {
  @Type(() => Date) at!: Date;
  @Type(() => Guest) guest!: Guest;
}

const cluster = useCluster('zeromq', { newestFirst: true });

describe('one network with several codecs', () => {
  it.each(['json', 'msgpack', v8] as const)(
    "replies in each caller's codec from a server of %j",
    async (codec) => {
      const controllers = [
        answering('now', () => EPOCH),
        answering('fail', () => Promise.reject(new RpcException({ at: EPOCH }))),
        handling(Parcel, () => parcelOf(EPOCH)),
      ];
      await cluster.app('clock', { controllers, options: { codec } });
      const seenWith = async (callers: 'json' | 'msgpack' | undefined) => {
        const client = await cluster.client({ codec: callers });
        const { content } = await client.request(new Parcel(), { expect: Parcel });
        return [await ask(client, 'now'), (await failureOf(ask(client, 'fail'))).at, content];
      };
      const text = EPOCH.toISOString();
      expect(await seenWith('json')).toEqual([text, text, text]);
      expect(await seenWith('msgpack')).toEqual([EPOCH, EPOCH, EPOCH]);
      expect(await seenWith(undefined)).toEqual([text, text, EPOCH]);
    },
  );

  it.each(['json', v8] as const)('gives typed messages their classes in %j', async (codec) => {
    const controllers = [
      handling(Booking, (m) => [
        m instanceof Booking,
        m.guest instanceof Guest,
        m.at.getTime(),
        m.guest.password,
      ]),
    ];
    await cluster.app('hotel', { controllers, options: { codec } });
    const client = await cluster.client({ codec });
    const guest = create(Guest, { name: 'bob', password: 'private' });
    expect(await client.request(create(Booking, { at: EPOCH, guest }))).toEqual([
      true,
      true,
      0,
      'hunter2',
    ]);
  });

  it('refuses a Map in a typed message that JSON would empty', async () => {
    await cluster.app('echo', { controllers: echoing().controllers });
    const client = await cluster.client({ codec: 'json' });
    expect((await failureOf(client.request(parcelOf(new Map([[1, 2]]))))).code).toBe('BAD_MESSAGE');
  });

  it("runs a flow through a node that lacks the caller's codec", async () => {
    const booking = create(Booking, { at: EPOCH, guest: new Guest() });
    await cluster.app('front', {
      controllers: [handling(Parcel, () => booking)],
      options: { codec: 'json' },
    });
    await cluster.app('back', { controllers: [handling(Booking, ({ at }) => parcelOf(at))] });
    const client = await cluster.client({ codec: 'msgpack' });
    expect(await client.request(new Parcel(), { expect: Parcel })).toEqual(parcelOf(EPOCH));
  });
});

describe('a custom codec', () => {
  it('carries pattern calls both ways', async () => {
    const { received, controllers } = echoing();
    await cluster.app('echo', { controllers, options: { codec: v8 } });
    expect(await ask(await cluster.client({ codec: v8 }), 'echo', /only v8/u)).toEqual(/only v8/u);
    expect(received).toEqual([/only v8/u]);
  });

  it('may reuse its buffer, and be an instance of a class', async () => {
    class Counting {
      readonly name = 'counting';
      readonly #bytes = new Uint8Array(1);

      encode(value: unknown) {
        return this.#bytes.fill(value as number);
      }

      decode(bytes: Buffer) {
        return bytes[0];
      }
    }
    await cluster.app('echo', {
      controllers: echoing().controllers,
      options: { codec: new Counting() },
    });
    const client = await cluster.client({ codec: new Counting() });
    expect(await Promise.all([1, 2, 3].map((n) => ask(client, 'echo', n)))).toEqual([1, 2, 3]);
  });

  it('is named in the error of a node that lacks it, which lives on', async () => {
    const { received, controllers } = echoing();
    const server = await cluster.app('echo', { controllers });
    const client = await cluster.client({ codec: v8 });
    expect(await failureOf(ask(client, 'echo', 1))).toMatchObject({
      code: 'BAD_MESSAGE',
      route: 'echo',
      node: server.id,
      mayHaveRun: false,
      message: expect.stringContaining('"v8"'),
    });
    await completionOf(client.emit('echo', 2));
    expect((await until(() => server.deadLetters[0])).error.code).toBe('BAD_MESSAGE');

    expect(await ask(await cluster.client(), 'echo', 3)).toBe(3);
    expect(received).toEqual([3]);
  });

  it.each([
    { side: 'client', method: 'encode', mayHaveRun: false },
    { side: 'server', method: 'decode', mayHaveRun: false },
    { side: 'server', method: 'encode', mayHaveRun: true },
    { side: 'client', method: 'decode', mayHaveRun: true },
  ] as const)(
    "fails one call when the $side's $method throws",
    async ({ side, method, mayHaveRun }) => {
      let isBroken = true;
      const flaky = {
        ...v8,
        [method](input: Buffer) {
          if (isBroken) throw new Error('broken codec');
          return v8[method](input);
        },
      };
      const options = (own: string) => ({ codec: own === side ? flaky : v8 });
      await cluster.app('echo', { controllers: echoing().controllers, options: options('server') });
      const client = await cluster.client(options('client'));

      expect(await failureOf(ask(client, 'echo', 'private'))).toMatchObject({
        code: 'BAD_MESSAGE',
        route: 'echo',
        mayHaveRun,
      });
      isBroken = false;
      expect(await ask(client, 'echo', 'private')).toBe('private');
      expect(logs.join()).not.toContain('private');
    },
  );
});
