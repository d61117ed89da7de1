import { describe, expect, it } from 'vitest';
import { Alarms } from '../../../../lib/tools/dashboard/alarms.js';
import { History, seriesId } from '../../../../lib/tools/dashboard/history.js';
import { Roster } from '../../../../lib/tools/dashboard/roster.js';
import type { Picture, SurveyedNode } from '../../../../lib/tools/inspect/survey.js';
import { startDashboard } from './dashboard.js';
import { PAYLOAD, startNetwork, startShop, startTrouble } from './network.js';

const empty: Picture = {
  nodes: [],
  gone: [],
  calls: { perSecond: 0, failuresPerSecond: 0 },
  messages: { perSecond: 0, failuresPerSecond: 0, failedLately: 0 },
  services: [],
  routes: [],
  waiting: [],
  unhandled: [],
  traffic: [],
  blocked: [],
  deadLetters: [],
};

describe('the dashboard’s view', () => {
  it('has the leader, the replicas, and the traffic of each edge and route', async () => {
    const network = await startNetwork();
    await startShop(network);
    const { viewWhen } = await startDashboard(network.address);
    const view = await viewWhen(
      ({ history }) => history.perSecond.filter(Boolean).length >= 5,
      seriesId('payments', 'payments.charge'),
    );

    expect(view.rendezvous).toEqual({ state: 'connected', leader: network.address });
    expect(view.services.map(({ name, replicas }) => `${name} ${replicas.length}`)).toEqual([
      'gateway 1',
      'orders 2',
      'payments 3',
    ]);
    expect(view.traffic.map(({ from, to }) => `${from} ${to}`).toSorted()).toEqual([
      'gateway orders',
      'orders payments',
    ]);
    expect(view.routes.map(({ route }) => route)).toEqual([
      'payments.charge',
      'orders.find',
      'orders.place',
    ]);
    const charge = view.routes.find(({ route }) => route === 'payments.charge')!;
    expect(charge.perSecond / 40).toBeCloseTo(1, 0);
    expect(charge.failuresPerSecond / charge.perSecond).toBeCloseTo(0.1, 1);
    expect(charge.p50Ms).toBeGreaterThan(18);
  });

  it('has blocked channels while they last, and dead letters without payloads', async () => {
    const network = await startNetwork();
    const { unblock } = await startTrouble(network, (await network.serve('orders')).client);
    const { viewWhen } = await startDashboard(network.address);
    const view = await viewWhen(({ blocked, deadLetters }) => blocked.total && deadLetters.total);

    expect(view.blocked.items).toMatchObject([
      {
        route: 'mail.send',
        from: { service: 'orders' },
        to: { service: 'mailer' },
        unfinished: 5,
        waiting: 7,
      },
    ]);
    expect(view.traffic).toMatchObject([{ from: 'orders', to: 'mailer', isBlocked: true }]);
    expect(view.deadLetters.items).toMatchObject([
      { route: 'mail.bounce', code: 'HANDLER_FAILED', times: 1 },
    ]);
    expect(JSON.stringify(view)).not.toContain(PAYLOAD);
    unblock();
    await viewWhen(({ blocked }) => blocked.total === 0);
  });

  it('has the way of each link, and leaves out those to tools', () => {
    const nodeWith = (id: string, links: object[]) =>
      ({
        id,
        service: id,
        routes: [],
        report: { stats: { inbox: {}, links } },
      }) as unknown as SurveyedNode;
    const nodes = [
      nodeWith('a', [
        { node: 'b', state: 'open', path: 'direct' },
        { node: 'c', state: 'busy', path: 'zeromq', pathProblem: 'its other end has no fast path' },
        { node: 'a tool', state: 'open', path: 'zeromq' },
      ]),
      nodeWith('b', [{ node: 'c', state: 'opening', path: 'zeromq' }]),
      nodeWith('c', []),
    ];
    const roster = new Roster();
    const picture = { ...empty, nodes };
    roster.update(0, picture, []);
    expect(
      roster.services(picture, [], new Alarms()).map(({ replicas }) => replicas[0]!.links),
    ).toEqual([
      [
        { path: 'direct', peers: ['b'] },
        { path: 'zeromq', problem: 'its other end has no fast path', peers: ['c'] },
      ],
      [],
      [],
    ]);
  });

  it('keeps a service that has left for a minute', () => {
    const roster = new Roster();
    const node = {
      id: 'a',
      service: 'orders',
      address: '',
      routes: [],
      report: undefined,
      problem: undefined,
    };
    roster.update(0, { ...empty, nodes: [node] }, []);

    roster.update(60_000, empty, []);
    expect(roster.services(empty, [], new Alarms())).toMatchObject([
      { name: 'orders', isGone: true, replicas: [] },
    ]);
    roster.update(60_001, empty, []);
    expect(roster.services(empty, [], new Alarms())).toEqual([]);
  });

  it('keeps a service that has left for as long as it is called, and none that never was', () => {
    const roster = new Roster();
    const unhandled = [
      { route: 'charge', service: 'payments', wasOffered: true },
      { route: 'charge', service: 'a typo', wasOffered: false },
    ];
    for (const at of [0, 600_000]) roster.update(at, { ...empty, unhandled }, []);
    expect(roster.services(empty, [], new Alarms())).toMatchObject([
      { name: 'payments', isGone: true },
    ]);
    roster.update(601_000, empty, []);
    expect(roster.services(empty, [], new Alarms())).toEqual([]);
  });
});

describe('the dashboard’s history', () => {
  const at = (route: string, perSecond: number) => ({
    service: 's',
    route,
    perSecond,
    failuresPerSecond: 0,
    p50Ms: perSecond,
    p99Ms: perSecond,
  });

  it('keeps the latest samples, with summed rates and the slowest latency', () => {
    const history = new History(3);
    for (const second of [1, 2, 3, 4, 5]) history.record(second, [at('a', second), at('b', 4)]);

    expect(history.timeline('all')).toMatchObject({
      at: [3, 4, 5],
      perSecond: [7, 8, 9],
      p99Ms: [4, 4, 5],
    });
  });

  it('takes no series beyond its bound until an idle one has aged out', () => {
    const history = new History(2, 3);
    const ratesOf = (route: string) => history.timeline(seriesId('s', route)).perSecond;
    history.record(1, [at('a', 1)]);

    history.record(2, [at('b', 2)]);
    expect([ratesOf('a'), ratesOf('b')]).toEqual([
      [1, 0],
      [null, null],
    ]);
    history.record(3, [at('b', 3)]);
    expect([ratesOf('a'), ratesOf('b')]).toEqual([
      [null, null],
      [null, 3],
    ]);
  });
});
