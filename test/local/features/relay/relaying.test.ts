import { RpcException } from '@nestjs/microservices';
import { ActorResult, create } from 'nestjs-kino';
import { of } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { outcomeOf } from '../../../support/replies.js';
import { answers, handles, hears, Stall } from '../../../support/scripted.js';
import {
  ask,
  Charge,
  Order,
  range,
  readAll,
  Receipt,
  Ship,
  tell,
} from '../../../support/traffic.js';
import { failureOf, latch, until } from '../../../support/waiting.js';
import { hearsOf, startBridge, useNetwork } from './networks.js';

const [back, front] = [useNetwork('back'), useNetwork('front')];

/** A service at the back, a caller at the front, and a bridge for the service's routes. */
async function across(...[controllers, options]: [any[], Parameters<typeof startBridge>[3]?]) {
  const service = await back.app('orders', controllers, options);
  const bridge = await startBridge(back, front, ['orders.*', Order], options);
  const caller = await front.app('web');
  await hearsOf(caller, service);
  return { ...caller, service, bridge };
}

describe('a request across a bridge', () => {
  it('is answered, and its handler sees the caller and the metadata', async () => {
    const { client, id, bridge, service } = await across([
      answers('orders.find', (data, context) => [data, context.sender, context.getMetadata()]),
    ]);
    expect(await ask(client.with({ metadata: { tenant: 'a' } }), 'orders.find', 7)).toEqual([
      7,
      { id, service: 'web' },
      { tenant: 'a' },
    ]);
    expect(client.stats().links.map(({ node }) => node)).toEqual([bridge.id]);
    const backOfBridge = bridge.bridge.stats().from.node;
    expect(service.server.stats().links.map(({ node }) => node)).toEqual([backOfBridge]);
  });

  it("fails with its handler's error", async () => {
    const refuse = () => Promise.reject(new RpcException({ reason: 'sold out' }));
    const { client, hub, service } = await across([
      answers('orders.place', refuse),
      handles(Order, refuse),
    ]);
    expect(await failureOf(ask(client, 'orders.place'))).toEqual({ reason: 'sold out' });
    expect(await failureOf(hub.request(create(Order, { id: 1 })))).toMatchObject({
      code: 'HANDLER_FAILED',
      node: service.id,
      details: { reason: 'sold out' },
    });
  });

  it.each([
    ['CANCELLED', undefined],
    ['TIMEOUT', 500],
  ])("aborts its handler's signal when it is %s", async (code, timeoutMs) => {
    const stall = new Stall();
    const { client } = await across([answers('orders.wait', stall.script)]);
    const cancel = new AbortController();
    const call = ask(client.with({ signal: cancel.signal, timeoutMs }), 'orders.wait');
    const { context } = await stall.run(1);
    if (!timeoutMs) cancel.abort();

    expect(await failureOf(call)).toMatchObject({ code });
    await until(() => context.signal.aborted);
    stall.open();
  });

  it.each(['service', 'bridge'] as const)('fails at once when the %s closes', async (part) => {
    const stall = new Stall();
    const parts = await across([answers('orders.wait', stall.script)]);
    const call = ask(parts.client, 'orders.wait');
    await stall.run(1);
    await parts[part].close();
    expect(await failureOf(call)).toMatchObject({ code: 'CLOSED', mayHaveRun: true });
    stall.open();
  });
});

describe('a flow across a bridge', () => {
  it('runs on through routes that are not listed, and comes back to its callback point', async () => {
    await back.app('payments', [handles(Charge, ({ id }) => ActorResult.of(create(Ship, { id })))]);
    await back.app('shipping', [handles(Ship, ({ id }) => create(Receipt, { id: id * 10 }))]);
    const { hub } = await across([handles(Order, ({ id }) => create(Charge, { id }))]);

    const receipts = await Promise.all(
      range(20).map((id) => hub.request(create(Order, { id }), { expect: Receipt })),
    );
    expect(receipts).toStrictEqual(range(20).map((id) => create(Receipt, { id: id * 10 })));
  });

  it('may cross in the middle, and cross back', async () => {
    const payments = await back.app('payments', [
      handles(Charge, ({ id }) => create(Ship, { id })),
    ]);
    await front.app('orders', [handles(Order, ({ id }) => create(Charge, { id }))]);
    await front.app('shipping', [handles(Ship, ({ id }) => create(Receipt, { id }))]);
    await startBridge(back, front, [Charge]);
    await startBridge(front, back, [Ship]);
    const caller = await front.app('web');
    await hearsOf(caller, payments);

    const receipt = await caller.hub.request(create(Order, { id: 5 }), { expect: Receipt });
    expect(receipt).toStrictEqual(create(Receipt, { id: 5 }));
  });

  it('names the far step that failed', async () => {
    const payments = await back.app('payments', [
      handles(Charge, () => Promise.reject(new RpcException('declined'))),
    ]);
    const { hub } = await across([handles(Order, ({ id }) => create(Charge, { id }))]);
    expect(
      await failureOf(hub.request(create(Order, { id: 1 }), { expect: Receipt })),
    ).toMatchObject({ code: 'HANDLER_FAILED', route: 'charge@1', node: payments.id });
  });
});

describe('a stream across a bridge', () => {
  it('gives every value in order, and then its end or its error', async () => {
    const { client } = await across([
      answers('orders.list', () => of(...range(3_000))),
      answers('orders.broken', async function* () {
        yield 1;
        throw new RpcException({ reason: 'broken' });
      }),
    ]);
    expect(await outcomeOf(client.send('orders.list', {}))).toEqual({ values: range(3_000) });
    expect(await readAll(client.stream('orders.broken', {}))).toEqual({
      values: [1],
      error: { reason: 'broken' },
    });
  });

  it('is produced only as fast as it is read, and stops when its reader does', async () => {
    let produced = 0;
    const stopped = latch();
    const { client, bridge } = await across([
      answers('orders.ping', () => 'pong'),
      answers('orders.export', async function* () {
        try {
          while (produced < 10_000) yield `${produced++}`.padEnd(32 * 1024);
        } finally {
          stopped.open();
        }
      }),
    ]);
    const stream = client.stream<string>('orders.export', {});
    await stream.next();
    await until(async () => {
      const before = produced;
      for (const _ of range(5)) await ask(client, 'orders.ping');
      return produced === before;
    });
    const pausedAt = produced;
    expect(pausedAt).toBeLessThan(1_000);

    for (const index of range(pausedAt + 10)) {
      expect(Number((await stream.next()).value)).toBe(index + 1);
    }
    await stream.return!();
    await stopped.opened;
    expect(produced).toBeLessThan(10_000);
    await until(() => bridge.bridge.stats().from.pendingCalls === 0);
  });
});

describe('events across a bridge', () => {
  it('slow their producer to the far handler, and hold up no other route', async () => {
    const stall = new Stall();
    const { client } = await across(
      [hears('orders.placed', stall.script), answers('orders.ping', () => 'pong')],
      { threshold: { messages: 4 } },
    );
    let given = 0;
    const producing = (async () => {
      for (; given < 50; given++) await tell(client, 'orders.placed', given);
    })();
    await stall.run(4);
    expect(await ask(client, 'orders.ping')).toBe('pong');
    expect([given, stall.started]).toEqual([4, range(4)]);

    stall.open();
    await producing;
    await stall.run(50);
    expect(stall.started).toEqual(range(50));
  });
});
