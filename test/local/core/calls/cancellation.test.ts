import { getEventListeners } from 'node:events';
import { create, KinoError, type ClientKino } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { answers, handles, onNetworks, Stall } from '../../../support/scripted.js';
import { ask, Charge, Order, range, Receipt, roundTrip, Ship } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

/** Each makes a call of `work`, and returns what ends it. The code is its signal's reason. */
const ENDINGS = [
  {
    ending: 'expires',
    code: 'TIMEOUT',
    call(client: ClientKino) {
      const reply = ask(client.with({ timeoutMs: 250 }), 'work', 'unwanted');
      return () => failureOf(reply);
    },
  },
  {
    ending: 'is aborted',
    code: 'CANCELLED',
    call(client: ClientKino) {
      const caller = new AbortController();
      ask(client.with({ signal: caller.signal }), 'work', 'unwanted');
      return async () => caller.abort();
    },
  },
  {
    ending: 'is unsubscribed from',
    code: 'CANCELLED',
    call(client: ClientKino) {
      const subscription = client.send('work', 'unwanted').subscribe();
      return async () => subscription.unsubscribe();
    },
  },
];

onNetworks('deadlines and cancellation', (cluster) => {
  async function stalled(options = {}) {
    const work = new Stall();
    const worker = await cluster.serve('worker', [answers('work', work.script, options)]);
    const client = await cluster.client();
    await roundTrip(client, worker);
    return { work, worker, client };
  }

  for (const [place, options, expired] of [
    ['sender', { threshold: { messages: 1 } }, 0],
    ['receiver', { concurrency: 1 }, 1],
  ] as const) {
    it.each(ENDINGS)(`does not start a request that $ending at its ${place}`, async ({ call }) => {
      const { work, worker, client } = await stalled(options);
      ask(client, 'work', 'first');
      const end = call(client);
      const last = ask(client, 'work', 'last');
      await roundTrip(client, worker);
      await end();
      await roundTrip(client, worker);

      work.open();
      await last;
      expect(work.started).toEqual(['first', 'last']);
      expect(worker.server.stats().counters.expired).toBe(expired);
    });
  }

  it.each(ENDINGS)('aborts the signal of a running request that $ending', async (ending) => {
    const { work, client } = await stalled();
    const end = ending.call(client);
    const { signal } = (await work.run(1)).context;
    await end();
    await until(() => signal.aborted);
    expect(signal.reason).toBeInstanceOf(KinoError);
    expect(signal.reason.code).toBe(ending.code);
  });

  it('has an aborted signal for a handler that first looks after the cancellation', async () => {
    const { work, worker, client } = await stalled();
    const subscription = client.send('work', {}).subscribe();
    const { context } = await work.run(1);
    subscription.unsubscribe();
    await roundTrip(client, worker);
    expect(context.signal.aborted).toBe(true);
  });

  it('does not abort the signal of a request that succeeded, once its deadline passes', async () => {
    const { work, client } = await stalled();
    const hurried = client.with({ timeoutMs: 400 });
    const reply = ask(hurried, 'work');
    const { context, finish } = await work.run(1);
    const { signal } = context;
    finish();
    await reply;
    await failureOf(ask(hurried, 'work'));
    expect(signal.aborted).toBe(false);
  });

  it('sends nothing under a signal that is aborted already', async () => {
    const { work, worker, client } = await stalled();
    const error = await failureOf(ask(client.with({ signal: AbortSignal.abort() }), 'work'));
    expect(error).toMatchObject({ code: 'CANCELLED', mayHaveRun: false });
    await roundTrip(client, worker);
    expect(work.started).toEqual([]);
  });

  it('leaves no listener on a signal that many calls shared', async () => {
    const { client } = await stalled();
    const { signal } = new AbortController();
    await Promise.all(range(50).map(() => ask(client.with({ signal }), 'ping')));
    expect(getEventListeners(signal, 'abort')).toEqual([]);
  });

  it.each([
    [{}, 30_000],
    [{ timeoutMs: 5_000 }, 5_000],
  ])('tells a handler when a caller with %j stops waiting', async (options, timeoutMs) => {
    const { work, client } = await stalled();
    const before = Date.now();
    ask(client.with(options), 'work');
    const { deadline } = (await work.run(1)).context;
    // Two nodes know each other's clocks only as well as their link's delay allows.
    expect(deadline).toBeGreaterThan(before + timeoutMs - 500);
    expect(deadline).toBeLessThan(Date.now() + timeoutMs + 500);
  });

  it.each(['TIMEOUT', 'CANCELLED'])('runs a begun flow to its end after %s', async (code) => {
    const orders = new Stall((order) => create(Charge, order));
    const cards = new Stall((charge) => create(Ship, charge));
    const ships = new Stall((ship) => create(Receipt, ship));
    const first = await cluster.serve('orders', [handles(Order, orders.script)]);
    await cluster.serve('rest', [handles(Charge, cards.script), handles(Ship, ships.script)]);
    const client = await cluster.client();
    await roundTrip(client, first);
    const caller = new AbortController();
    const limit = code === 'TIMEOUT' ? { timeoutMs: 250 } : { signal: caller.signal };
    const call = failureOf(client.request(create(Order, { id: 7 }), { expect: Receipt, ...limit }));
    await orders.run(1);
    caller.abort();
    expect(await call).toMatchObject({ code, mayHaveRun: true });
    await roundTrip(client, first);

    orders.open();
    cards.open();
    const { data, context } = await ships.run(1);
    expect(data).toEqual({ id: 7 });
    expect(context.deadline).toBeUndefined();
    expect(context.signal.aborted).toBe(false);
  });
});
