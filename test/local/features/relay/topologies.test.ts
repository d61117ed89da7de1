import { setImmediate as nextTurn } from 'node:timers/promises';
import { describe, expect, it } from 'vitest';
import { keepCalling } from '../../core/rendezvous/members.js';
import type { App } from '../../../support/cluster.js';
import { completionOf } from '../../../support/replies.js';
import { answers, hears } from '../../../support/scripted.js';
import { ask, range, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { bridgedRoutes, hearsOf, startBridge, startBridges } from './networks.js';
import { useNetwork, type Network } from './networks.js';

const [a, b, c] = [useNetwork('a'), useNetwork('b'), useNetwork('c')];

/** An app that keeps the `news` that it hears, and answers `ping.<service>`. */
async function startListener(network: Network, service: string) {
  const heard: number[] = [];
  const controllers = [
    hears('news', (index) => heard.push(index)),
    answers(`ping.${service}`, () => nextTurn(service)),
  ];
  const options = { routeTimeoutMs: 1_000, gracePeriodMs: 5_000 };
  return { ...(await network.app(service, controllers, options)), heard };
}

type Listener = Awaited<ReturnType<typeof startListener>>;
type Bridge = Awaited<ReturnType<typeof startBridge>>;
const ROUTES = ['news', 'ping.*'];

/** A message keeps its credit until every copy is finished, so idle senders mean that none is left. */
const allFinished = (...senders: App[]) =>
  until(() =>
    senders.every(({ client }) => {
      const { channels, outbox } = client.stats();
      return channels.length === 0 && outbox.waiting === 0;
    }),
  );

const heardBy = (...listeners: Listener[]) =>
  listeners.flatMap(({ heard }) => heard).toSorted((x, y) => x - y);

/** Starts callers until each of the bridges has relayed for one. */
const useAll = (pattern: string, bridges: Bridge[]) =>
  until(async () => {
    const caller = await b.app('probe');
    await ask(caller.client, pattern);
    await caller.close();
    return bridges.every(({ bridge }) => bridge.stats().to.counters.received > 0);
  });

describe('replicas of a bridge', () => {
  it('share the senders, and give an event once to each service and a broadcast once to each node', async () => {
    const mail = [await startListener(a, 'mail'), await startListener(a, 'mail')];
    const [audit, own] = [await startListener(a, 'audit'), await startListener(b, 'cache')];
    const bridges = [await startBridge(a, b, ROUTES), await startBridge(a, b, ROUTES)];
    const caller = await b.app('web');
    await hearsOf(caller, ...mail, audit, own);
    await useAll('ping.mail', bridges);

    for (const index of range(100)) await tell(caller.client, 'news', index);
    await allFinished(caller);
    expect([heardBy(...mail), heardBy(audit), heardBy(own)]).toEqual(Array(3).fill(range(100)));

    const everyone = [...mail, audit, own];
    for (const { heard } of everyone) heard.length = 0;
    for (const index of range(20)) await completionOf(caller.client.broadcast('news', index));
    await allFinished(caller);
    expect(everyone.map((listener) => heardBy(listener))).toEqual(Array(4).fill(range(20)));
  });

  it("keep each sender's order", async () => {
    const mail = await startListener(a, 'mail');
    const bridges = [await startBridge(a, b, ROUTES), await startBridge(a, b, ROUTES)];
    await useAll('ping.mail', bridges);
    const caller = await b.app('web');
    await Promise.all(range(200).map((index) => tell(caller.client, 'news', index)));
    await allFinished(caller);
    expect(mail.heard).toEqual(range(200));
  });

  it('are replaced one by one under load, with no failed call and no lost event', async () => {
    const mail = await startListener(a, 'mail');
    const start = () => startBridge(a, b, ROUTES, { gracePeriodMs: 10_000 });
    let bridge = await start();
    const caller = await b.app('web');
    await hearsOf(caller, mail);
    const load = keepCalling(caller.client, 'ping.mail');

    for (const round of range(3)) {
      const old = bridge;
      bridge = await start();
      await useAll('ping.mail', [bridge]);
      const closing = old.close();
      const telling = (async () => {
        for (const index of range(100))
          await tell(caller.client, 'news', round * 100 + index).then(nextTurn);
      })();
      await Promise.all([closing, telling, load.flowing()]);
    }
    expect((await load.stop()).errors).toEqual([]);
    await allFinished(caller);
    expect([heardBy(mail), caller.deadLetters]).toEqual([range(300), []]);
  });
});

describe('bridges in a ring', () => {
  const way = (from: Network, to: Network) => ({
    from: from.side(),
    to: to.side(),
    routes: ROUTES,
  });
  const bothWays = (x: Network, y: Network) => [way(x, y), way(y, x)];

  it.each([
    ['two networks, both ways', [a, b], () => bothWays(a, b)],
    ['three networks, one way', [a, b, c], () => [way(a, b), way(b, c), way(c, a)]],
    [
      'three networks, both ways',
      [a, b, c],
      () => [bothWays(a, b), bothWays(b, c), bothWays(c, a)],
    ],
  ])('never loop: %s', async (_, networks, ways) => {
    const apps = await Promise.all(
      networks.map((network, index) => startListener(network, `s${index}`)),
    );
    await startBridges(...ways().flat());
    for (const app of apps) await hearsOf(app, ...apps);

    for (const [index, { client }] of apps.entries()) {
      const replies = await Promise.all(apps.map((__, other) => ask(client, `ping.s${other}`)));
      expect(replies).toEqual(apps.map((__, other) => `s${other}`));
      await tell(client, 'news', 2 * index);
      await completionOf(client.broadcast('news', 2 * index + 1));
    }
    await allFinished(...apps);
    expect(apps.map((app) => heardBy(app))).toEqual(apps.map(() => range(2 * apps.length)));

    // A route must not keep itself alive by going round.
    const [gone, ...others] = apps;
    await gone!.close();
    await until(() => others.every((app) => !bridgedRoutes(app).includes('ping.s0')));
    expect(await failureOf(ask(others[0]!.client, 'ping.s0'))).toMatchObject({ code: 'NO_ROUTE' });
  });
});
