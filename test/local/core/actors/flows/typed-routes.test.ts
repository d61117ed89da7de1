import { RpcException } from '@nestjs/microservices';
import { ActorResult, create, KinoMessage } from 'nestjs-kino';
import { firstValueFrom } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { NETWORKS, useCluster, type App } from '../../../../support/cluster.js';
import { answering, handling } from '../../../../support/handlers.js';
import { completionOf, outcomeOf } from '../../../../support/replies.js';
import { ask } from '../../../../support/traffic.js';
import { failureOf, until } from '../../../../support/waiting.js';
import { ChargeCard, OrderPlaced, PlaceOrder, Receipt, ReceiptV2 } from './shop.js';

describe.each(NETWORKS)('typed routes over %s', (network) => {
  const cluster = useCluster(network, { newestFirst: true });

  it('runs versions side by side', async () => {
    await cluster.app('old', { controllers: [handling(Receipt, () => 1)] });
    await cluster.app('new', { controllers: [handling(ReceiptV2, () => 2)] });
    const client = await cluster.client();
    expect(await client.request(new Receipt())).toBe(1);
    expect(await client.request(new ReceiptV2())).toBe(2);
  });

  it('gives a message to no other version', async () => {
    await cluster.app('old', { controllers: [handling(Receipt, () => 1)] });
    const client = await cluster.client({ routeTimeoutMs: 100 });
    expect(await failureOf(client.request(new ReceiptV2()))).toMatchObject({
      code: 'NO_ROUTE',
      route: 'shipping.receipt@2',
    });
  });

  it('matches by identity and version, so that each side may have its own class', async () => {
    @KinoMessage('contract.shared', { version: '1' })
    class Theirs {
      n = 0;
    }
    @KinoMessage('contract.shared')
    class Ours {
      n = 0;
    }
    await cluster.app('them', {
      controllers: [
        handling(Theirs, (m) => create(Theirs, { n: m instanceof Theirs ? m.n + 1 : -1 })),
      ],
    });
    const reply = await (await cluster.client()).request(create(Ours, { n: 1 }), { expect: Ours });
    expect(reply).toStrictEqual(create(Ours, { n: 2 }));
  });

  it('keeps a typed route apart from patterns of the same name', async () => {
    await cluster.app('orders', {
      controllers: [
        handling(PlaceOrder, () => 'typed'),
        answering('orders.place', () => 'identity'),
        answering('orders.place@1', () => 'route'),
      ],
    });
    const client = await cluster.client();
    expect(await client.request(new PlaceOrder())).toBe('typed');
    expect(await ask(client, 'orders.place')).toBe('identity');
    expect(await ask(client, 'orders.place@1')).toBe('route');
  });

  it('shares a typed route among handlers that are shared, whatever their service', async () => {
    for (const name of ['a', 'b']) {
      await cluster.app(name, {
        controllers: [handling(PlaceOrder, () => name, { shared: true })],
      });
    }
    const client = await cluster.client();
    const seen = new Set();
    await until(async () => seen.add(await client.request(new PlaceOrder())).size === 2);
    expect(await client.request(new PlaceOrder(), { to: 'b' })).toBe('b');
  });

  it('has the shared handlers of one app take unicasts in turn, and all get events', async () => {
    const ran: string[] = [];
    const controllers = ['a', 'b', 'c'].map((name) =>
      handling(PlaceOrder, () => ran.push(name), { shared: true }),
    );
    await cluster.app('orders', { controllers });
    const { hub } = await cluster.app('gateway');
    for (let count = 0; count < 6; count++) await hub.request(new PlaceOrder());
    expect(ran.splice(0).join('')).toBe('abcabc');

    await hub.emit(new PlaceOrder());
    await until(() => ran.length >= 3);
    expect(ran).toEqual(['a', 'b', 'c']);
  });

  it('keeps a local handler as a private step of a flow', async () => {
    const orders = await cluster.app('orders', {
      controllers: [
        handling(PlaceOrder, () => new ChargeCard()),
        handling(ChargeCard, () => new Receipt(), { local: true }),
      ],
    });
    const client = await cluster.client({ routeTimeoutMs: 200 });
    expect(await client.request(new PlaceOrder(), { expect: Receipt })).toEqual(new Receipt());
    expect(client.nodes()[1]?.routes).toEqual(['orders.place@1']);
    const direct = client.request(new ChargeCard(), { node: orders.id });
    expect((await failureOf(direct)).code).toBe('NO_ROUTE');
  });

  it("gives send a handler's values and its error as Nest shapes it", async () => {
    await cluster.app('orders', {
      controllers: [
        handling(PlaceOrder, (_, context) =>
          create(Receipt, { orderId: '7', by: context.getMetadata()!.by! }),
        ),
        handling(ChargeCard, () => Promise.reject(new RpcException('no card'))),
      ],
    });
    const client = await cluster.client();
    const reply = await firstValueFrom(client.send(new PlaceOrder(), { metadata: { by: 'me' } }));
    expect(reply).toStrictEqual(create(Receipt, { orderId: '7', by: 'me' }));
    expect(await outcomeOf(client.send(new ChargeCard()))).toEqual({
      values: [],
      error: { status: 'error', message: 'no card' },
    });
  });

  it.each([[42], [null], [undefined], [{ at: new Date(0) }], [[1, 2]]])(
    'resolves a request to the bare value %j',
    async (value) => {
      await cluster.app('orders', { controllers: [handling(PlaceOrder, () => value)] });
      expect(await (await cluster.client()).request(new PlaceOrder())).toStrictEqual(value);
    },
  );

  const ONE = [expect.any(String)];
  const EACH_SERVICE = ['audit', 'mail'];
  const ALL = ['audit', 'mail', 'mail'];
  const placed = new OrderPlaced();
  const SENDINGS: [string, unknown[], (app: App) => Promise<unknown>][] = [
    ['hub.sendOneWay', ONE, ({ hub }) => hub.sendOneWay(placed)],
    ['hub.emit', EACH_SERVICE, ({ hub }) => hub.emit(placed)],
    ['hub.broadcast', ALL, ({ hub }) => hub.broadcast(placed)],
    [
      'hub.broadcast with `to`',
      ['mail', 'mail'],
      ({ hub }) => hub.broadcast(placed, { to: 'mail' }),
    ],
    ['client.sendOneWay', ONE, ({ client }) => client.sendOneWay(placed)],
    ['client.emit', EACH_SERVICE, ({ client }) => completionOf(client.emit(placed))],
    ['client.broadcast', ALL, ({ client }) => completionOf(client.broadcast(placed))],
    ['ActorResult.of', ONE, ({ hub }) => hub.request(create(PlaceOrder, { orderId: 'of' }))],
    [
      'ActorResult.emit',
      EACH_SERVICE,
      ({ hub }) => hub.request(create(PlaceOrder, { orderId: 'emit' })),
    ],
    [
      'ActorResult.broadcast',
      ALL,
      ({ hub }) => hub.request(create(PlaceOrder, { orderId: 'broadcast' })),
    ],
  ];

  it.each(SENDINGS)('distributes a message by %s', async (_, expected, send) => {
    const heard: string[] = [];
    const listeners = [];
    for (const name of ALL) {
      const controllers = [
        handling(OrderPlaced, () => heard.push(name), { shared: true }),
        answering('ping', () => 1),
      ];
      listeners.push(await cluster.app(name, { controllers }));
    }
    const sender = await cluster.app('orders', {
      controllers: [handling(PlaceOrder, ({ orderId }) => ActorResult[orderId as 'emit'](placed))],
    });
    await send(sender);
    await until(() => heard.length >= expected.length);
    for (const { id } of listeners) await ask(sender.client.with({ node: id }), 'ping');
    expect(heard.toSorted()).toEqual(expected);
  });
});
