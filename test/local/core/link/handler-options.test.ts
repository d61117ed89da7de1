import { RpcException } from '@nestjs/microservices';
import { create } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { answers, handles, hears, onNetworks, recorded, Stall } from '../../../support/scripted.js';
import { ask, Charge, Order, range, roundTrip, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

const DROP = { threshold: { messages: 2 }, overflow: 'drop' } as const;

onNetworks('handler options', (cluster) => {
  it("overflow: 'drop' makes a blocked subscriber's copy a dead letter, and no other", async () => {
    const [lossy, complete] = [new Stall(), new Stall()];
    const display = await cluster.serve('display', [hears('tick', lossy.script, DROP)]);
    await cluster.serve('archive', [hears('tick', complete.script)]);
    const client = await cluster.client();
    const deadLetters = recorded(client, 'deadLetter');
    for (const n of range(5)) await tell(client, 'tick', n);
    await complete.run(5);
    expect(complete.started).toEqual(range(5));
    expect(deadLetters).toMatchObject(
      [2, 3, 4].map((message) => ({
        route: 'tick',
        message,
        error: { code: 'OVERLOADED', mayHaveRun: false },
      })),
    );

    lossy.open();
    await roundTrip(client, display);
    await tell(client, 'tick', 5);
    await lossy.run(3);
    expect(lossy.started).toEqual([0, 1, 5]);
  });

  it("overflow: 'drop' tries every replica before it drops", async () => {
    const tick = new Stall();
    for (const _ of range(2)) await cluster.serve('display', [hears('tick', tick.script, DROP)]);
    const client = await cluster.client();
    const deadLetters = recorded(client, 'deadLetter');
    for (const n of range(5)) await tell(client, 'tick', n);
    await tick.run(4);
    expect(deadLetters.map(({ message }) => message)).toEqual([4]);
  });

  it("overflow: 'drop' is for events: a message to one handler waits", async () => {
    const orders = new Stall(() => {});
    await cluster.serve('orders', [handles(Order, orders.script, DROP)]);
    const client = await cluster.client();
    for (const id of range(5)) client.sendOneWay(create(Order, { id }));
    await orders.run(2);
    orders.open();
    await orders.run(5);
    expect(client.stats().counters.deadLetters).toBe(0);
  });

  it("overflow: 'wait' slows the producer to its slowest subscriber", async () => {
    const slow = new Stall();
    const archive = await cluster.serve('archive', [
      hears('tick', slow.script, { threshold: { messages: 1 }, overflow: 'wait' }),
    ]);
    await cluster.serve('display', [hears('tick', () => {})]);
    const client = await cluster.client();
    await tell(client, 'tick', 0);
    const second = tell(client, 'tick', 1).then(() => 'given');
    const waited = roundTrip(client, archive).then(() => 'waiting');
    expect(await Promise.race([second, waited])).toBe('waiting');

    slow.open();
    expect(await second).toBe('given');
  });

  it.each([1, 3])(
    'concurrency: %i limits the runs of all senders together',
    async (concurrency) => {
      const work = new Stall((n) => n);
      const worker = await cluster.serve('worker', [answers('work', work.script, { concurrency })]);
      const senders = [await cluster.client(), await cluster.client(), worker.client];
      const replies = range(30).map((n) => ask(senders[n % 3]!, 'work', n));
      for (const sender of senders) await roundTrip(sender, worker);
      expect(work.runs.length).toBe(concurrency);

      work.open();
      expect(await Promise.all(replies)).toEqual(range(30));
      expect(work.peak).toBe(concurrency);
    },
  );

  it('concurrency: 1 is a mailbox, which runs messages in the order sent', async () => {
    const steps: string[] = [];
    const mailbox = async ({ id }: Order) => {
      steps.push(`begin ${id}`);
      await new Promise(setImmediate);
      steps.push(`end ${id}`);
    };
    await cluster.serve('orders', [handles(Order, mailbox, { concurrency: 1 })]);
    const client = await cluster.client();
    await Promise.all(range(20).map((id) => client.request(create(Order, { id }))));
    expect(steps).toEqual(range(20).flatMap((id) => [`begin ${id}`, `end ${id}`]));
  });

  it('concurrency frees the slot of a handler that fails', async () => {
    const fail = (n: number) => Promise.reject(new RpcException(`no ${n}`));
    await cluster.serve('worker', [answers('work', fail, { concurrency: 1 })]);
    const client = await cluster.client();
    const errors = await Promise.all(range(3).map((n) => failureOf(ask(client, 'work', n))));
    expect(errors.map(({ message }) => message)).toEqual(['no 0', 'no 1', 'no 2']);
  });

  it('concurrency frees a slot when the handler settles, though its output waits', async () => {
    const [orders, cards] = [new Stall((order) => create(Charge, order)), new Stall(() => {})];
    orders.open();
    await cluster.serve('orders', [handles(Order, orders.script, { concurrency: 1 })]);
    await cluster.serve('cards', [handles(Charge, cards.script, { threshold: { messages: 1 } })]);
    const client = await cluster.client();
    for (const id of range(5)) await client.sendOneWay(create(Order, { id }));
    await Promise.all([orders.run(5), cards.run(1)]);
    expect(cards.started).toEqual([{ id: 0 }]);
  });

  it.each([
    ['without', undefined],
    ['with', { intercept: (_: unknown, next: any) => next.handle() }],
  ])('concurrency keeps the slot of a cancelled run, %s an interceptor', async (_, interceptor) => {
    const work = new Stall();
    const worker = await cluster.serve('worker', [
      answers('work', work.script, { concurrency: 1, interceptor }),
    ]);
    const client = await cluster.client();
    const first = client.send('work', 'cancelled').subscribe();
    const { context } = await work.run(1);
    ask(client, 'work', 'next');
    first.unsubscribe();
    await until(() => context.signal.aborted);
    await roundTrip(client, worker);
    expect(work.started).toEqual(['cancelled']);
  });

  it.each([
    [{ concurrency: 0 }, 'concurrency'],
    [{ overflow: 'block' }, 'overflow'],
    [{ idempotent: 'yes' }, 'idempotent'],
    [{ threshold: { messages: 0 } }, 'messages'],
    [{ threshold: { count: 5 } }, 'count'],
  ])('refuses %j, naming the option', (options, name) => {
    expect(() => handles(Order, () => {}, options as never)).toThrow(name);
  });
});
