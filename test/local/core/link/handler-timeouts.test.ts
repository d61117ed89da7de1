import { RpcException } from '@nestjs/microservices';
import { create } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { answers, handles, onNetworks, recorded, Stall } from '../../../support/scripted.js';
import { ask, Charge, Order, range, readAll, roundTrip } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

onNetworks("a handler's timeoutMs", (cluster) => {
  it('fails the request, aborts the signal and returns the credit, but keeps the slot', async () => {
    const stall = new Stall();
    const api = await cluster.serve('api', [
      answers('work', stall.script, { timeoutMs: 20, concurrency: 1, threshold: { messages: 1 } }),
    ]);
    const client = await cluster.client();
    expect(await failureOf(ask(client, 'work'))).toMatchObject({
      code: 'TIMEOUT',
      node: api.id,
      mayHaveRun: true,
    });
    expect(stall.runs[0]!.context.signal.reason).toMatchObject({ code: 'TIMEOUT' });
    const next = ask(client, 'work');
    await until(() => api.server.stats().counters.received === 2);
    await roundTrip(client, api);
    expect(stall.runs).toHaveLength(1);
    stall.open();
    expect(await next).toBe('done');
  });

  it('makes a one-way message one dead letter, and sends on nothing that comes too late', async () => {
    const stall = new Stall(({ id }) =>
      id === 0 ? create(Charge, { id }) : Promise.reject(new RpcException('late')),
    );
    const charges = new Stall();
    const api = await cluster.serve('api', [
      handles(Order, stall.script, { timeoutMs: 20 }),
      handles(Charge, charges.script),
    ]);
    for (const id of range(2)) {
      expect(await failureOf(api.hub.emit(create(Order, { id }), { receipt: true }))).toMatchObject(
        { code: 'TIMEOUT' },
      );
    }
    stall.open();
    await roundTrip(api.client, api);
    expect([api.deadLetters.map(({ error }) => error.code), charges.runs]).toEqual([
      ['TIMEOUT', 'TIMEOUT'],
      [],
    ]);
  });

  it.each([
    ['returns', () => {}],
    ['hangs', () => new Promise(() => {})],
  ])('frees a hold of a handler that %s', async (_, rest) => {
    const api = await cluster.serve('api', [
      handles(Order, (__, context) => (context.hold(), rest()), { timeoutMs: 20 }),
    ]);
    const sending = api.hub.emit(create(Order, { id: 1 }), { receipt: true });
    expect(await failureOf(sending)).toMatchObject({ code: 'TIMEOUT' });
    expect([api.deadLetters.length, api.server.stats().inbox.messages]).toEqual([1, 0]);
  });

  it("ends with a stream's first value", async () => {
    const quick = new Stall();
    async function* feed() {
      yield 1;
      // It outlasts a handler that started later, with a longer limit.
      await until(() => quick.runs[0]?.context.signal.aborted);
      yield 2;
    }
    await cluster.serve('api', [
      answers('feed', feed, { timeoutMs: 300 }),
      answers('quick', quick.script, { timeoutMs: 400 }),
    ]);
    const client = await cluster.client();
    const reading = readAll(client.stream('feed', {}));
    await failureOf(ask(client, 'quick'));
    expect(await reading).toEqual({ values: [1, 2] });
  });
});

onNetworks("a caller's deadline", (cluster) => {
  it('leaves the signal of held work alone once the caller has been answered', async () => {
    let held: any;
    await cluster.serve('api', [
      answers(
        'save',
        (_, context) => ((held = { signal: context.signal, release: context.hold() }), 'ok'),
      ),
      answers('wait', () => new Promise((resolve) => setTimeout(resolve, 400, 'ok'))),
    ]);
    const client = await cluster.client();
    await ask(client, 'wait', 0);
    expect(await ask(client.with({ timeoutMs: 300 }), 'save', 1)).toBe('ok');
    await ask(client, 'wait', 0);
    expect(held.signal.aborted).toBe(false);
    held.release();
  });
});

onNetworks('a sick replica', (cluster) => {
  it('is ejected if its streams fail after their first value', async () => {
    for (const isSick of [true, false]) {
      async function* rows() {
        yield 'header';
        await new Promise((resolve) => setTimeout(resolve, 2));
        if (isSick) throw new RpcException('no database');
      }
      await cluster.serve('api', [answers('rows', rows)]);
    }
    const client = await cluster.client();
    const ejections = recorded(client, 'replicaEjected');
    while (ejections.length === 0) await readAll(client.stream('rows', {}));
    expect(ejections).toMatchObject([{ route: 'rows' }]);
  });

  it("is ejected from a flow's later step, and from its own app's calls", async () => {
    const sick = await cluster.serve('payments', [
      handles(Charge, () => Promise.reject(new RpcException('down'))),
    ]);
    await cluster.serve('payments', [handles(Charge, () => {})]);
    const orders = await cluster.serve('orders', [handles(Order, () => new Charge())]);
    const ejections = [sick, orders].map(({ hub }) => recorded(hub, 'replicaEjected'));
    await until(async () => {
      await orders.hub.request(new Order(), { expect: Order }).catch(() => {});
      await sick.hub.request(new Charge()).catch(() => {});
      return ejections.every((events) => events.length > 0);
    });
    expect(ejections).toMatchObject([[{ node: sick.id }], [{ node: sick.id }]]);
  });
});
