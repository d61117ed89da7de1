import { RpcException } from '@nestjs/microservices';
import { ActorResult, create, KinoMessage, type ClientKino } from 'nestjs-kino';
import { Subject } from 'rxjs';
import { expect, it } from 'vitest';
import { answers, handles, hears, onNetworks, Stall } from '../../../support/scripted.js';
import {
  ask,
  Charge,
  Order,
  range,
  Receipt,
  roundTrip,
  Ship,
  tell,
} from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

const ONE = { threshold: { messages: 1 } };
const TWO = { threshold: { messages: 2 } };

@KinoMessage('lap')
class Lap {
  id!: number;
  left!: number;
}

onNetworks('when a message is finished', (cluster) => {
  /** Emits two events on a channel of one: the second is given when the first is finished. */
  async function twoEvents(controllers = [hears('work', () => {})]) {
    const worker = await cluster.serve('worker', controllers, ONE);
    const client = await cluster.client();
    await tell(client, 'work', 1);
    let isGiven = false;
    client.emit('work', 2).subscribe({ complete: () => (isGiven = true), error: () => {} });
    const isFirstFinished = () => roundTrip(client, worker).then(() => isGiven);
    return isFirstFinished;
  }

  it('waits for the promise of its handler', async () => {
    const work = new Stall();
    const isFirstFinished = await twoEvents([hears('work', work.script)]);
    expect(await isFirstFinished()).toBe(false);
    work.open();
    expect(await isFirstFinished()).toBe(true);
  });

  it("waits for the end of an event handler's Observable, not for its first value", async () => {
    const progress = new Subject();
    const isFirstFinished = await twoEvents([hears('work', () => progress)]);
    expect(await isFirstFinished()).toBe(false);
    progress.next('half');
    expect(await isFirstFinished()).toBe(false);
    progress.complete();
    expect(await isFirstFinished()).toBe(true);
  });

  it('waits for every handler of it', async () => {
    const [first, second] = [new Stall(), new Stall()];
    const isFirstFinished = await twoEvents([
      hears('work', first.script),
      hears('work', second.script),
    ]);
    first.open();
    expect(await isFirstFinished()).toBe(false);
    second.open();
    expect(await isFirstFinished()).toBe(true);
  });

  it('waits for every hold, however often one of them is released', async () => {
    const holds: (() => void)[] = [];
    const isFirstFinished = await twoEvents([
      hears('work', (n, context) => void (n === 1 && holds.push(context.hold(), context.hold()))),
    ]);
    await until(() => holds.length === 2);
    holds[0]!();
    holds[0]!();
    expect(await isFirstFinished()).toBe(false);
    holds[1]!();
    expect(await isFirstFinished()).toBe(true);
  });

  it('waits for a handler that outlasts its hold', async () => {
    const work = new Stall();
    const isFirstFinished = await twoEvents([hears('work', work.script)]);
    (await work.run(1)).context.hold()();
    expect(await isFirstFinished()).toBe(false);
  });

  it('replies to a held request at once, and keeps its channel blocked', async () => {
    const holds: (() => void)[] = [];
    const worker = await cluster.serve('worker', [
      answers('work', (_, context) => holds.push(context.hold()), ONE),
    ]);
    const client = await cluster.client();
    expect(await ask(client, 'work')).toBe(1);
    const second = ask(client, 'work');
    await roundTrip(client, worker);
    expect(holds.length).toBe(1);

    holds[0]!();
    expect(await second).toBe(2);
    holds[1]!();
  });

  it('refuses a hold on a message that is finished', async () => {
    const work = new Stall();
    await cluster.serve('worker', [answers('work', work.script)]);
    work.open();
    await ask(await cluster.client(), 'work');
    expect(() => work.runs[0]!.context.hold()).toThrow('before the handler settles');
  });

  it.each([
    ['its handler throws', () => Promise.reject(new RpcException('no')), {}],
    ['a guard refuses it', () => new Promise(() => {}), { guard: { canActivate: () => false } }],
  ])('is finished when %s', async (_, script, options) => {
    const isFirstFinished = await twoEvents([hears('work', script, options)]);
    expect(await isFirstFinished()).toBe(true);
  });

  it('is finished when it has expired, though it never ran', async () => {
    const work = new Stall();
    const worker = await cluster.serve('worker', [
      answers('work', work.script, { ...TWO, concurrency: 1 }),
    ]);
    const client = await cluster.client();
    ask(client, 'work', 'first');
    await work.run(1);
    await failureOf(ask(client.with({ timeoutMs: 30 }), 'work', 'expired'));
    await roundTrip(client, worker);
    work.open();
    await roundTrip(client, worker);
    expect(client.stats().channels).toEqual([]);
    expect(work.started).toEqual(['first']);
  });

  it('is not finished by a timeout while its handler still runs', async () => {
    const work = new Stall();
    const worker = await cluster.serve('worker', [answers('work', work.script, ONE)], {
      gracePeriodMs: 10_000,
    });
    const client = await cluster.client();
    await roundTrip(client, worker);
    await failureOf(ask(client.with({ timeoutMs: 200 }), 'work', 'abandoned'));
    const next = ask(client, 'work', 'next');
    await roundTrip(client, worker);
    expect(work.started).toEqual(['abandoned']);
    work.open();
    await next;
  });

  it('carries pressure from the last step of a flow back to its source', async () => {
    const shipping = new Stall(() => {});
    const orders = await cluster.serve('orders', [handles(Order, (o) => create(Charge, o), TWO)]);
    const cards = await cluster.serve('cards', [handles(Charge, (c) => create(Ship, c), TWO)]);
    const ships = await cluster.serve('ships', [handles(Ship, shipping.script, TWO)]);
    const client = await cluster.client();
    let sent = 0;
    const producing = (async () => {
      for (; sent < 50; sent++) await client.sendOneWay(create(Order, { id: sent }));
    })();
    await until(() => sent >= 6);
    await roundTrip(cards.client, ships);
    await roundTrip(orders.client, cards);
    await roundTrip(client, orders);
    expect(sent).toBe(6);

    shipping.open();
    await producing;
    await shipping.run(50);
    expect(shipping.started.map(({ id }) => id)).toEqual(range(50));
    expect(shipping.peak).toBe(2);
  });

  it('waits until each of its outputs, events too, has been given to a channel', async () => {
    const shipping = new Stall(() => {});
    const orders = await cluster.serve('orders', [
      handles(Order, () =>
        ActorResult.of(...range(3).map((id) => ActorResult.emit(create(Ship, { id })))),
      ),
    ]);
    await cluster.serve('ships', [handles(Ship, shipping.script, ONE)]);
    const client = await cluster.client();
    const unfinished = () => roundTrip(client, orders).then(() => client.stats().channels.length);
    await client.sendOneWay(create(Order, { id: 1 }));
    (await shipping.run(1)).finish();
    const second = await shipping.run(2);
    expect(await unfinished()).toBe(1);

    second.finish();
    await shipping.run(3);
    expect(await unfinished()).toBe(0);
  });

  it.each([[['a']], [['a', 'b']], [['a', 'b', 'c']]])(
    'finishes flows that circle a ring of %j with a threshold of 2',
    async (ring) => {
      const clients: ClientKino[] = [];
      for (const [index, service] of ring.entries()) {
        const to = ring[(index + 1) % ring.length];
        const step = handles(Lap, ({ id, left }) =>
          left === 0
            ? create(Receipt, { id })
            : ActorResult.to(create(Lap, { id, left: left - 1 }), { to }),
        );
        clients.push((await cluster.serve(service, [step], TWO)).client);
      }
      const receipts = range(60).map((id) =>
        clients[id % ring.length]!.request(create(Lap, { id, left: 7 }), {
          expect: Receipt,
          to: ring[id % ring.length],
        }),
      );
      expect((await Promise.all(receipts)).map(({ id }) => id)).toEqual(range(60));
    },
  );
});
