import { create } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { answers, handles, hears, onNetworks, Stall } from '../../../support/scripted.js';
import { ask, KiB, Order, range, tell } from '../../../support/traffic.js';

onNetworks('the order in which messages start', (cluster) => {
  it('is the order sent on one route, whatever their size and however often it blocks', async () => {
    const work = new Stall();
    const threshold = { messages: 5, bytes: 10 * KiB };
    await cluster.serve('worker', [answers('work', work.script, { threshold })]);
    const client = await cluster.client();
    work.open();
    const padding = (n: number) => 'x'.repeat(n % 7 === 0 ? 9 * KiB : n);
    await Promise.all(range(300).map((n) => ask(client, 'work', { n, padding: padding(n) })));
    expect(work.started.map(({ n }) => n)).toEqual(range(300));
  });

  it('is the order sent on one route, whatever the kind of call', async () => {
    const work = new Stall(() => {});
    const threshold = { messages: 2 };
    const orders = await cluster.serve('orders', [handles(Order, work.script, { threshold })]);
    const { hub } = await cluster.serve('sender');
    work.open();
    const kinds = [
      (order: Order) => hub.request(order),
      (order: Order) => hub.emit(order),
      (order: Order) => hub.sendOneWay(order, { node: orders.id }),
      (order: Order) => hub.broadcast(order),
      (order: Order) => hub.sendOneWay(order, { to: 'orders' }),
    ];
    await Promise.all(range(100).map((id) => kinds[id % kinds.length]!(create(Order, { id }))));
    await work.run(100);
    expect(work.started.map(({ id }) => id)).toEqual(range(100));
  });

  it.each(['another node', 'itself'])('is the order sent across routes to %s', async (where) => {
    const work = new Stall();
    const worker = await cluster.serve('worker', [
      answers('write', work.script),
      answers('read', work.script),
      hears('note', work.script),
    ]);
    const client = where === 'itself' ? worker.client : await cluster.client();
    for (const n of range(300)) {
      if (n % 3 === 0) tell(client, 'note', n);
      else ask(client, n % 3 === 1 ? 'write' : 'read', n);
    }
    await work.run(300);
    expect(work.started).toEqual(range(300));
  });

  it('is the order sent for messages that waited for their handler to appear', async () => {
    const work = new Stall();
    const client = await cluster.client();
    for (const n of range(100)) ask(client, n % 2 === 0 ? 'write' : 'read', n);
    await cluster.serve('worker', [answers('write', work.script), answers('read', work.script)]);
    await work.run(100);
    expect(work.started).toEqual(range(100));
    expect(new Set(work.runs.map(({ context }) => context.messageId)).size).toBe(100);
  });
});
