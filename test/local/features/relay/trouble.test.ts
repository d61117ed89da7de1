import { create } from 'nestjs-kino';
import { MemoryNetwork } from 'nestjs-kino/testing';
import { describe, expect, it } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { startApp, startRendezvous } from '../../../support/cluster.js';
import { answers, handles, hears, recorded, Stall } from '../../../support/scripted.js';
import { ask, Charge, Order, range, Receipt, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { hearsOf, startBridge, startBridges, useNetwork } from './networks.js';

const [east, west, front] = [useNetwork('east'), useNetwork('west'), useNetwork('front')];

describe('a bridge', () => {
  it('gives back what waits for a replica that leaves, and its sender takes another way', async () => {
    const work = new Stall();
    const options = { threshold: { messages: 2 }, gracePeriodMs: 30_000 };
    const leaving = await east.app('worker', [answers('work', work.script)], options);
    const { bridge } = await startBridge(east, front, ['work']);
    const caller = await front.app('web');
    const replies = range(10).map((index) => ask(caller.client, 'work', index));
    await until(() => bridge.stats().from.outbox.waiting === 8);
    await west.app('worker', [answers('work', () => 'west')]);
    await startBridge(west, front, ['work']);

    const closing = leaving.close();
    expect(await Promise.all(replies.slice(2))).toEqual(Array(8).fill('west'));
    work.open();
    await closing;
    expect(await Promise.all(replies.slice(0, 2))).toEqual(['done', 'done']);
  });

  it('reports each event once when it shuts down with a backlog', async () => {
    const work = new Stall();
    const reader = await east.app('reader', [hears('news', work.script)], {
      threshold: { messages: 2 },
    });
    const { bridge, close } = await startBridge(east, front, ['news']);
    const deadLetters = recorded(bridge, 'deadLetter');
    const caller = await front.app('web');
    await hearsOf(caller, reader);
    for (const index of range(6)) await tell(caller.client, 'news', index);
    await until(() => bridge.stats().from.outbox.waiting === 4 && work.runs.length === 2);
    await close();
    work.open();
    expect(deadLetters.map(({ message }) => message)).toEqual([2, 3, 4, 5]);
  });

  it('lets no caller take a step of the far network for its answer', async () => {
    await east.app('billing', [
      handles(Order, (order) => create(Charge, order)),
      handles(Charge, (charge) => create(Receipt, charge)),
    ]);
    await startBridge(east, front, [Order]);
    const { hub } = await front.app('web');
    const order = create(Order, { id: 1 });
    expect(await hub.request(order, { expect: Receipt })).toBeInstanceOf(Receipt);
    expect(await failureOf(hub.request(order, { expect: Charge }))).toMatchObject({
      code: 'NO_ROUTE',
      message: '"charge@1" does not cross this bridge.',
      mayHaveRun: false,
    });
  });

  it('lets the routes that match a wildcard cross, and no others', async () => {
    const controllers = ['users.1.get', 'users.1.drop'].map((name) => answers(name, () => name));
    await east.app('users', controllers);
    await startBridge(east, front, ['users.*.get']);
    const { client } = await front.app('web');
    expect(await ask(client, 'users.1.get')).toBe('users.1.get');
    expect(client.nodes().flatMap(({ routes }) => routes)).toEqual(['users.1.get']);
  });

  it('refuses to join a network to itself', async () => {
    await expect(startBridge(east, east, ['news'])).rejects.toThrow('A bridge joins two networks');
  });

  it('leaves the work to a replica of it that can reach the far node', async () => {
    const network = new MemoryNetwork();
    const side = async () => {
      const { address } = closeLater(await startRendezvous({ network }));
      return { rendezvous: address, network, peerTimeoutMs: 200, gracePeriodMs: 0 };
    };
    const [from, to] = [await side(), await side()];
    const controllers = [answers('work', () => 'done')];
    const worker = closeLater(await startApp({ controllers, options: { ...from, service: 'w' } }));
    const blind = await startBridges({ from, to, routes: ['work'] });
    network.cut(blind.bridge.stats().from.node, worker.id);
    const first = closeLater(await startApp({ options: to }));
    await failureOf(ask(first.client.with({ timeoutMs: 1_000 }), 'work'));

    const sighted = await startBridges({ from, to, routes: ['work'] });
    for (const _ of range(8)) {
      const { client } = closeLater(await startApp({ options: to }));
      expect(await ask(client, 'work')).toBe('done');
    }
    expect(sighted.bridge.stats().to.counters.received).toBe(8);
  });
});
