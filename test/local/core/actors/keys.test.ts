import { RpcException } from '@nestjs/microservices';
import { ActorResult, create, type ClientKino } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { answers, handles, hears, onNetworks, Stall } from '../../../support/scripted.js';
import { ask, Charge, Order, range, Receipt, roundTrip, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { offersOf, order } from './orders.js';

const KEYS = range(90).map((index) => `product-${index}`);

/** The replica of each key. */
const placesFor = (client: ClientKino) =>
  Promise.all(KEYS.map((key) => ask<string>(client.with({ key }), 'where')));

onNetworks('a key', (cluster) => {
  const replica = (name: string) => cluster.serve('stock', [answers('where', () => name)]);
  const replicas = async () => [await replica('a'), await replica('b'), await replica('c')];

  it('leads every sender to the same replica, even a sender that is one', async () => {
    const apps = await replicas();
    const places = await placesFor(await cluster.client());
    expect(new Set(places)).toEqual(new Set(['a', 'b', 'c']));
    for (const { client } of apps) expect(await placesFor(client)).toEqual(places);
  });

  it('moves only to a replica that joins, or from one that leaves', async () => {
    const [a] = await replicas();
    const client = await cluster.client();
    const before = await placesFor(client);

    await replica('d');
    const grown = await placesFor(client);
    expect(new Set(grown.filter((place, key) => place !== before[key]))).toEqual(new Set(['d']));

    await a!.close();
    await until(() => offersOf(client, 'where') === 3);
    const shrunk = await placesFor(client);
    expect(new Set(grown.filter((place, key) => place !== shrunk[key]))).toEqual(new Set(['a']));
  });

  it("places events and a flow's later steps as it places requests", async () => {
    const [heard, charged]: string[][] = [[], []];
    for (const name of ['a', 'b']) {
      await cluster.serve('stock', [
        answers('where', () => name),
        hears('restocked', (index) => void (heard![index] = name)),
        handles(Order, ({ id }) => ActorResult.to(create(Charge, { id }), { key: KEYS[id] })),
        handles(Charge, ({ id }) => ((charged![id] = name), create(Receipt, { id }))),
      ]);
    }
    const client = await cluster.client();
    for (const [index, key] of KEYS.entries()) {
      await tell(client.with({ key }), 'restocked', index);
      await client.request(order(index), { expect: Receipt });
    }
    const places = await placesFor(client);
    expect(heard).toEqual(places);
    expect(charged).toEqual(places);
  });

  it('runs one message at a time and in order, over routes and senders, beside other keys', async () => {
    const stall = new Stall();
    const app = await cluster.serve('stock', [
      answers('take', stall.script),
      hears('put', stall.script),
    ]);
    const client = await cluster.client();
    const beans = client.with({ key: 'beans' });
    const calls = [ask(beans, 'take', 1), tell(beans, 'put', 2), ask(beans, 'take', 3)];
    await roundTrip(client, app);
    calls.push(ask(app.client.with({ key: 'beans' }), 'take', 4));
    calls.push(ask(client.with({ key: 'kettle' }), 'take', 'kettle'));
    await roundTrip(client, app);
    expect(stall.started).toEqual([1, 'kettle']);

    stall.runs[0]!.finish();
    await stall.run(3);
    await roundTrip(client, app);
    expect(stall.started).toEqual([1, 'kettle', 2]);
    stall.open();
    await Promise.all(calls);
    expect(stall.started).toEqual([1, 'kettle', 2, 3, 4]);
  });

  it('waits for its blocked replica, though another has room', async () => {
    const stalls = [new Stall(), new Stall()];
    const apps = [];
    for (const { script } of stalls) {
      const take = answers('take', script, { threshold: { messages: 2 } });
      apps.push(await cluster.serve('stock', [take]));
    }
    const client = await cluster.client();
    const calls = range(6).map((id) => ask(client.with({ key: 7 }), 'take', id));
    for (const app of apps) await roundTrip(client, app);
    expect(client.stats().outbox.waiting).toBe(4);
    for (const stall of stalls) stall.open();
    await Promise.all(calls);
    expect(stalls.map(({ started }) => started).toSorted()).toEqual([[], range(6)]);
  });

  it('is freed by a failure', async () => {
    const take = answers('take', (id) => id || Promise.reject(new RpcException('none left')));
    await cluster.serve('stock', [take]);
    const client = (await cluster.client()).with({ key: 'beans' });
    const [failing, next] = [ask(client, 'take', 0), ask(client, 'take', 1)];
    expect(await failureOf(failing)).toMatchObject({ message: 'none left' });
    expect(await next).toBe(1);
  });

  it('costs no errors in a deploy, and is no lock across it', async () => {
    const [old, fresh] = [new Stall(), new Stall()];
    const take = answers('take', old.script, { threshold: { messages: 2 } });
    const leaving = await cluster.serve('stock', [take], { gracePeriodMs: 10_000 });
    const client = await cluster.client();
    const calls = range(4).map((id) => ask(client.with({ key: 'beans' }), 'take', id));
    await roundTrip(client, leaving);
    await cluster.serve('stock', [answers('take', fresh.script)]);
    const closing = leaving.close();

    await fresh.run(1);
    expect(old.started).toEqual([0]);
    for (const stall of [old, fresh]) stall.open();
    await Promise.all([...calls, closing]);
    expect([...old.started, ...fresh.started]).toEqual(range(4));
  });
});
