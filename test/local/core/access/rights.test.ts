import { ActorResult, create } from 'nestjs-kino';
import { interval } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { GuardedNetwork } from '../../../support/access.js';
import { logs } from '../../../support/logs.js';
import { answers, handles, hears, recorded } from '../../../support/scripted.js';
import { ask, Charge, Order, readAll, Receipt, Ship, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

/** With this, a refusal that waited for a handler would outlast its test. */
const patient = { routeTimeoutMs: 600_000 };
const forbidden = (line: string, mayHaveRun = false) => ({
  code: 'FORBIDDEN',
  mayHaveRun,
  message: expect.stringContaining(line),
});
const toAdd = (service: string, right: string, entry: string) =>
  `add this to "${service}" in the access file: "${right}": ["${entry}"]`;

describe('a request', () => {
  it('needs send and handle, which cover every partition and what a prefix starts', async () => {
    const network = await GuardedNetwork.start({
      orders: { send: ['payments.charge', { cmd: 'quote' }] },
      payments: { handle: ['payments.*', { cmd: 'quote' }] },
    });
    await network.app('payments', [
      answers('payments.charge', (_, { sender }) => sender),
      answers('payments.charge', () => 'in Europe', { partition: 'eu' }),
      answers('payments.refund', () => 'refunded'),
      answers({ cmd: 'quote' } as never, () => 7),
    ]);
    const { client, id } = await network.app('orders', [], { service: undefined, ...patient });
    const refusals = recorded(client, 'refused');
    expect(await ask(client, 'payments.charge')).toEqual({ id, service: 'orders' });
    expect(await ask(client.with({ partition: 'eu' }), 'payments.charge')).toBe('in Europe');
    expect(await ask(client, { cmd: 'quote' })).toBe(7);

    const retrying = client.with({ retry: { attempts: 5, delayMs: 1 } });
    expect(await failureOf(ask(retrying, 'payments.refund'))).toMatchObject(
      forbidden(toAdd('orders', 'send', 'payments.refund')),
    );
    expect(await failureOf(ask(client, 'has.no.handler'))).toMatchObject({ code: 'FORBIDDEN' });
    expect(refusals[0]).toMatchObject({
      service: 'orders',
      right: 'send',
      subject: 'payments.refund',
      isEnforced: true,
    });
    expect(client.stats().counters).toMatchObject({ refusals: 2, retries: 0 });
  });

  it.each(['payments.charge', 'payments.*'])(
    'is refused at once if its only handler, of %s, lacks its right, which that logs at start-up',
    async (route) => {
      const network = await GuardedNetwork.start({ orders: { send: ['*'] }, payments: {} });
      await network.app('payments', [answers(route, () => 'charged')]);
      const line = toAdd('payments', 'handle', route);
      expect(logs.filter((each) => each.includes(line))).toHaveLength(1);
      const { client } = await network.app('orders', [], patient);
      expect(await failureOf(ask(client, 'payments.charge'))).toMatchObject(forbidden(line));
      expect(
        await failureOf(client.waitForRoutes(['payments.charge'], { timeoutMs: 10 })),
      ).toMatchObject(forbidden(line));
    },
  );

  it('needs no right between replicas of one service', async () => {
    const network = await GuardedNetwork.start({ orders: {} });
    const heard: unknown[] = [];
    await network.app('orders', [
      handles(Order, ({ id }) => create(Receipt, { id })),
      hears('flush', (data) => heard.push(data)),
    ]);
    const { client, hub } = await network.app('orders');
    expect(await hub.request(create(Order, { id: 1 }), { expect: Receipt })).toEqual({ id: 1 });
    await tell(client.with({ receipt: true }), 'flush', 1);
    expect(heard).toEqual([1]);
  });
});

describe('an event', () => {
  it('reaches those that may hear it, and fails without send, but not for a listener that may not', async () => {
    const network = await GuardedNetwork.start({
      orders: { send: ['orders.placed', 'orders.unheard'] },
      mail: { hear: ['orders.placed', 'orders.secret'] },
      ads: { handle: ['*'] },
    });
    const heard: string[] = [];
    for (const service of ['mail', 'ads']) {
      const routes = ['orders.placed', 'orders.secret', 'orders.unheard'];
      await network.app(
        service,
        routes.map((route) => hears(route, () => heard.push(`${service} ${route}`))),
      );
    }
    const { client, deadLetters } = await network.app('orders', [], patient);
    const sure = client.with({ receipt: true });
    const refusals = recorded(client, 'refused');
    await tell(sure, 'orders.placed');
    expect(refusals).toMatchObject([{ service: 'ads', right: 'hear', subject: 'orders.placed' }]);
    expect(logs).toContainEqual(
      expect.stringContaining('cannot reach a handler: "ads" may not hear "orders.placed"'),
    );
    expect(await failureOf(tell(client, 'orders.secret'))).toMatchObject(
      forbidden(toAdd('orders', 'send', 'orders.secret')),
    );
    expect(await failureOf(tell(sure, 'orders.unheard'))).toMatchObject(
      forbidden('"hear": ["orders.unheard"]'),
    );
    expect(await failureOf(tell(sure.with({ to: 'ads' }), 'orders.placed'))).toMatchObject(
      forbidden(toAdd('ads', 'hear', 'orders.placed')),
    );
    await tell(client, 'orders.unheard');
    await until(() => deadLetters.length === 4);
    expect([heard, deadLetters.map(({ error }) => error.code)]).toEqual([
      ['mail orders.placed'],
      Array(4).fill('FORBIDDEN'),
    ]);
  });
});

describe('a flow', () => {
  const RIGHTS = {
    web: { send: ['order'], hear: ['receipt'] },
    orders: { handle: ['order'], send: ['charge'] },
    payments: { handle: ['charge'], send: ['receipt'] },
  };

  async function shop(rights: object = {}) {
    const network = await GuardedNetwork.start({ ...RIGHTS, ...rights });
    const ran: string[] = [];
    await network.app('orders', [
      handles(Order, ({ id }) => (ran.push('order'), create(Charge, { id }))),
    ]);
    await network.app('payments', [
      handles(Charge, ({ id }) => (ran.push('charge'), create(Receipt, { id }))),
    ]);
    const { hub } = await network.app('web', [], patient);
    return { hub, ran, order: create(Order, { id: 1 }) };
  }

  it('is answered from its last step', async () => {
    const { hub, order } = await shop();
    expect(await hub.request(order, { expect: Receipt })).toEqual({ id: 1 });
  });

  it('cannot have a message pulled out of its middle, with expect, without it, or in a stream', async () => {
    const { hub, order, ran } = await shop();
    const line = toAdd('web', 'hear', 'charge');
    expect(await failureOf(hub.request(order, { expect: Charge }))).toMatchObject(forbidden(line));
    expect(ran).toEqual([]);
    expect(await failureOf(hub.request(order))).toMatchObject(forbidden(line, true));
    expect(await readAll(hub.stream(order))).toMatchObject({
      values: [],
      error: forbidden(line, true),
    });
  });

  it.each([
    ['orders', { handle: ['order'] }, 'send', 'charge'],
    ['payments', { send: ['receipt'] }, 'handle', 'charge'],
    ['payments', { handle: ['charge'] }, 'send', 'receipt'],
  ])(
    'fails at once, as one that may have run, if %s has only %j',
    async (service, rights, right, route) => {
      const { hub, order } = await shop({ [service]: rights });
      expect(await failureOf(hub.request(order, { expect: Receipt }))).toMatchObject(
        forbidden(toAdd(service, right, route), true),
      );
    },
  );
});

describe('an undo message', () => {
  async function shop(send: string[]) {
    const network = await GuardedNetwork.start({
      web: { send: ['order'], hear: ['receipt'] },
      orders: { handle: ['order'], send },
      payments: { handle: ['charge'] },
      shipping: { handle: ['ship'] },
    });
    const undone: unknown[] = [];
    const orders = await network.app('orders', [
      handles(Order, ({ id }) =>
        ActorResult.of(
          create(Charge, { id }),
          ActorResult.undo(create(Ship, { id }), { key: 'k' }),
        ),
      ),
    ]);
    await network.app('payments', [handles(Charge, () => Promise.reject(new Error('declined')))]);
    await network.app('shipping', [
      handles(Ship, (_, context) => void undone.push([context.sender, context.getMetadata()])),
    ]);
    const { hub } = await network.app('web');
    const error = await failureOf(
      hub.request(create(Order, { id: 1 }), { expect: Receipt, metadata: { tenant: 'a' } }),
    );
    return { orders, undone, error };
  }

  it("goes by its author's right and under its name, whoever sends it", async () => {
    const { orders, undone, error } = await shop(['charge', 'ship']);
    await until(() => undone.length > 0);
    expect([error.code, undone]).toEqual([
      'HANDLER_FAILED',
      [[{ id: orders.id, service: 'orders' }, { tenant: 'a' }]],
    ]);
  });

  it('stops its flow before that goes on, if its author may not send it', async () => {
    const { error } = await shop(['charge']);
    expect(error).toMatchObject(forbidden(toAdd('orders', 'send', 'ship'), true));
  });
});

it.each([
  ['orders', 'send'],
  ['prices', 'handle'],
])('ends a stream when %s loses its right to %s', async (service, right) => {
  const network = await GuardedNetwork.start({
    orders: { send: ['ticks'] },
    prices: { handle: ['ticks'] },
  });
  await network.app('prices', [answers('ticks', () => interval(10))]);
  const { client } = await network.app('orders');
  let [values, error] = [0, undefined];
  client
    .send('ticks', {})
    .subscribe({ next: () => values++, error: (failure) => (error = failure) });
  await until(() => values > 0);
  await network.change((services) => delete services[service][right]);
  expect(await until(() => error)).toMatchObject(forbidden(toAdd(service, right, 'ticks'), true));
});

it('refuses nothing in the mode audit, and counts what it would', async () => {
  const network = await GuardedNetwork.start({ payments: {} }, 'audit');
  const payments = await network.app('payments', [answers('charge', () => 'charged')]);
  const refusals = recorded(payments.client, 'refused');
  const { client } = await network.app('orders');
  expect(await ask(client, 'charge')).toBe('charged');
  await until(() => refusals.length === 3);
  expect(refusals).toMatchObject([
    { service: 'orders', right: undefined, isEnforced: false },
    { service: 'orders', right: 'send', subject: 'charge' },
    { service: 'payments', right: 'handle', subject: 'charge' },
  ]);
  expect(logs).toContainEqual(
    expect.stringMatching(/^warn: The access file is in the mode "audit"/),
  );
});
