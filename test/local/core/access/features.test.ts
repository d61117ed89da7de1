import { Controller, Get, Module } from '@nestjs/common';
import { APP_FILTER } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import {
  ActorResult,
  ClientKino,
  create,
  KinoBridgeModule,
  KinoHttpExceptionFilter,
  KinoModule,
} from 'nestjs-kino';
import { DurableHub, DurableModule } from 'nestjs-kino/postgres';
import { TestNetwork } from 'nestjs-kino/testing';
import { describe, expect, it } from 'vitest';
import { listenerRoute, typedRoute } from '../../../../lib/core/message/route.js';
import { Ask, Step } from '../../../fixtures/workers/guarded-messages.js';
import { GuardedNetwork } from '../../../support/access.js';
import { closeLater } from '../../../support/closing.js';
import { compile } from '../../../support/cluster.js';
import { drained, ear, recorded as subscribed, useDurable } from '../../../support/durable.js';
import { answers, handles, hears } from '../../../support/scripted.js';
import { ask, Charge, Order, range, Receipt, Ship, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { workers } from '../../features/threads/press.js';
import { json, Rogue } from './rogue.js';

const forbidden = (text: string) => ({ code: 'FORBIDDEN', message: expect.stringContaining(text) });

describe('durable events', () => {
  const world = useDurable();

  async function setUp() {
    const network = await GuardedNetwork.start({
      orders: { send: ['placed', 'other'] },
      mail: { hear: ['placed', 'other'], handle: ['other'] },
      ads: {},
    });
    const mail = ear((_, { attempt, sender }) => seen.add(`${sender.service} ${attempt}`));
    const seen = new Set<string>();
    await network.app(
      'mail',
      ['placed', 'other'].map((route) => hears(route, mail.script, { durable: true })),
    );
    const imports = [DurableModule.forRoot({ ...world.options, retry: { attempts: 1 } })];
    const orders = await network.app('orders', [], { restartGraceMs: 0 }, { imports });
    const durable = orders.app.get(DurableHub);
    await subscribed(durable, 2);
    return { network, orders, durable, mail, seen };
  }

  it('start no subscription for an offer without its right', async () => {
    const { network, durable, mail } = await setUp();
    const rogue = await Rogue.start(network, 'ads');
    await rogue.offer(['placed', listenerRoute('>')]);
    await durable.emit('placed', 1, { id: 'one' });
    await drained(durable);
    expect([mail.heard, rogue.links, await durable.backlogs({ service: 'ads' })]).toEqual([
      [1],
      [],
      [],
    ]);
  });

  it.each([
    ['orders', 'send', 'placed'],
    ['mail', 'hear', 'placed'],
    ['mail', 'hear', 'other'],
  ])('wait while %s may not %s "%s", and use no attempt', async (service, right, route) => {
    const { network, durable, mail, seen } = await setUp();
    const kept = route === 'placed' ? 'other' : 'placed';
    await network.change((services) => (services[service][right] = [kept]));
    for (const n of range(3)) await durable.emit(route, n, { key: 'k' });
    await durable.emit(kept, 'passes');
    await until(() => mail.heard.length > 0);
    await until(async () => (await durable.backlogs({ route }))[0].backlog === 3);
    expect(await durable.backlogs({ route })).toMatchObject([
      { state: 'active', parked: 0, retrying: 0 },
    ]);
    await network.change((services) => services[service][right].push(route));
    await drained(durable);
    expect([mail.heard, [...seen]]).toEqual([['passes', 0, 1, 2], ['orders 1']]);
  });
});

it("holds a thread to its service's rights, and signs and checks its undo messages", async () => {
  const network = await GuardedNetwork.start({
    web: { send: ['guarded.ask', 'guarded.call'], hear: ['receipt'] },
    press: {
      handle: ['guarded.ask', 'guarded.call', 'guarded.cancel'],
      send: ['guarded.step', 'guarded.cancel', 'allowed', 'barred', 'cancelled'],
    },
    shipping: { handle: ['guarded.step', 'allowed', 'unsendable'], hear: ['cancelled'] },
    ads: { send: ['guarded.ask', 'guarded.cancel'] },
  });
  const cancelled: unknown[] = [];
  await network.app('shipping', [
    handles(Step, () => Promise.reject(new Error('no'))),
    hears('cancelled', (sender) => cancelled.push(sender)),
    ...['allowed', 'barred', 'unsendable'].map((route) =>
      answers(route, (_, { sender }) => sender.service),
    ),
  ]);
  const press = await network.app(
    'press',
    [],
    { service: undefined, routeTimeoutMs: 600_000 },
    { imports: [workers('guarded')] },
  );
  const { client, hub } = await network.app('web');
  await client.waitForRoutes(['guarded.call']);
  expect(await ask(client, 'guarded.call', 'allowed')).toBe('press');
  expect(await ask(client, 'guarded.call', 'barred')).toMatchObject(
    forbidden('"shipping" may not handle "barred"'),
  );
  expect(await ask(client, 'guarded.call', 'unsendable')).toMatchObject(
    forbidden('"press" may not send "unsendable"'),
  );

  const rogue = await Rogue.start(network, 'ads');
  const author = { id: rogue.id, service: 'ads', serial: 1 };
  const signature = rogue.credential!.sign('undo', ['something else']);
  const undo = [{ route: typedRoute('guarded.cancel', '1'), payload: json({}), author, signature }];
  expect(
    await (await rogue.link(press)).send(typedRoute('guarded.ask', '1'), { undo, hops: 1 }),
  ).toBe('FORBIDDEN');

  // The answer of a flow returns through the app of each thread that has had a step of it.
  const start = () => failureOf(hub.request(create(Ask, {}), { expect: Receipt }));
  expect(await start()).toMatchObject(forbidden('"press" may not hear "receipt"'));
  await until(() => cancelled.pop());
  await network.change((services) => (services.press.hear = ['receipt']));
  expect((await start()).code).toBe('HANDLER_FAILED');
  await until(() => cancelled.length > 0);
  expect(cancelled).toEqual([{ id: press.id, service: 'press' }]);
});

describe('a bridge', () => {
  const ALL = { handle: ['order', 'news'], hear: ['news'], send: ['receipt'], relay: ['orders'] };

  async function setUp(near: object = {}, far: object = {}) {
    const front = await GuardedNetwork.start({
      web: { send: ['order', 'news'], hear: ['receipt'], handle: ['ship'] },
      bridge: { ...ALL, ...near },
    });
    const back = await GuardedNetwork.start({
      orders: { handle: ['order', 'ship'], hear: ['news'], send: ['receipt'] },
      bridge: { send: ['order', 'news'], hear: ['receipt'], relay: ['web'], ...far },
    });
    const heard: unknown[] = [];
    await back.app('orders', [
      handles(Order, ({ id }, { sender }) => {
        if (id < 0) throw new Error('no');
        heard.push(sender.service);
        return create(Receipt, { id });
      }),
      handles(Ship, (_, { sender }) => void heard.push(`undone by ${sender.service}`)),
      hears('news', () => heard.push('news')),
    ]);
    const module = await compile({
      imports: [
        KinoBridgeModule.forRoot({
          from: back.options('bridge'),
          to: front.options('bridge'),
          routes: [Order, Ship, 'news'],
        }),
      ],
    });
    await closeLater(module).init();
    const failing = handles(Charge, () =>
      ActorResult.of(create(Order, { id: -1 }), ActorResult.undo(create(Ship, { id: 1 }))),
    );
    const web = await front.app('web', [failing]);
    await until(() => web.client.nodes().some(({ via }) => via));
    return { ...web, front, back, heard };
  }

  it('passes on what both networks let it, under the names that they let it give', async () => {
    const { hub, client, heard } = await setUp();
    expect(await hub.request(create(Order, { id: 1 }), { expect: Receipt })).toEqual({ id: 1 });
    await tell(client.with({ receipt: true }), 'news');
    expect(heard).toEqual(['web', 'news']);
  });

  it.each([
    [{ relay: [] }, {}, '"bridge" in the access file: "relay": ["orders"]'],
    [{ handle: [] }, {}, '"bridge" in the access file: "handle": ["order"]'],
    [{}, { relay: [] }, '"bridge" in the access file: "relay": ["web"]'],
    [{}, { send: [] }, '"bridge" in the access file: "send": ["order"]'],
  ])('is refused with %j near and %j far', async (near, far, line) => {
    const { hub, heard } = await setUp(near, far);
    const error = await failureOf(hub.request(create(Order, { id: 1 }), { expect: Receipt }));
    expect([error, heard]).toMatchObject([{ ...forbidden(line), mayHaveRun: false }, []]);
  });

  it('vouches for an undo message, which keeps its author', async () => {
    const { hub, heard, front } = await setUp({}, { send: ['order', 'ship'] });
    await front.change((services) => services.web.send.push('ship'));
    await hub.sendOneWay(create(Charge, { id: 1 }));
    await until(() => heard.length > 0);
    expect(heard).toEqual(['undone by web']);
  });
});

describe('TestNetwork with an access file', () => {
  const fileOf = () =>
    new GuardedNetwork({ web: { send: ['quote'] }, payments: { handle: ['quote'] } }, 'audit').path;

  it("enforces it without credentials, and lets a test's client and stubs do anything", async () => {
    const network = closeLater(new TestNetwork({ access: fileOf() }));
    const controllers = ['quote', 'refund'].map((route) => answers(route, () => route));
    await network.start(Test.createTestingModule({ controllers }), { service: 'payments' });
    await network.stub('stubbed', () => 'stubbed');
    const [web, own] = [network.client({ service: 'web' }), network.client()];
    expect([await ask(web, 'quote'), await ask(own, 'stubbed')]).toEqual(['quote', 'stubbed']);
    expect(await failureOf(ask(web, 'stubbed'))).toMatchObject(forbidden('"web" may not send'));
    expect(await failureOf(ask(own, 'refund'))).toMatchObject(
      forbidden('"payments" may not handle'),
    );
    expect(() => network.client({ service: 'wbe' })).toThrow('does not list the service "wbe"');
  });

  it("has a gateway's filter answer a refusal with 500, and keep its reason to itself", async () => {
    @Controller()
    class Refunds {
      constructor(private readonly client: ClientKino) {}

      @Get()
      refund() {
        return this.client.send('refund', {});
      }
    }
    @Module({
      imports: [KinoModule.forRoot({ service: 'web' })],
      controllers: [Refunds],
      providers: [{ provide: APP_FILTER, useClass: KinoHttpExceptionFilter }],
    })
    class Gateway {}

    const network = closeLater(new TestNetwork({ access: fileOf() }));
    const module = await network.join(Test.createTestingModule({ imports: [Gateway] })).compile();
    const app = closeLater(module.createNestApplication({ logger: false }));
    await app.listen(0, '127.0.0.1');
    const response = await fetch(await app.getUrl());
    expect(await response.json()).toEqual({
      statusCode: 500,
      message: 'Internal Server Error',
      code: 'FORBIDDEN',
      mayHaveRun: false,
    });
  });
});
