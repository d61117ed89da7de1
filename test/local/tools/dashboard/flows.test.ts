import { setTimeout as sleep } from 'node:timers/promises';
import { create } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { answering, handling } from '../../../support/handlers.js';
import { Arrived, Relay } from '../../../fixtures/messages.js';
import { startFixture } from '../../../support/processes.js';
import { ask, Charge, Order, range, Receipt } from '../../../support/traffic.js';
import { startDashboard } from './dashboard.js';
import { keepSending, startNetwork } from './network.js';

async function startFlow(charge) {
  const network = await startNetwork();
  await network.serve('orders', [handling(Order, ({ id }) => create(Charge, { id }))]);
  const payments = await network.serve('payments', [handling(Charge, charge)]);
  const { client } = await network.serve('gateway');
  const dashboard = await startDashboard(network.address);
  await dashboard.viewWhen(({ history }) => history.at.length >= 2);
  return {
    ...dashboard,
    payments,
    order: () => client.request(create(Order, { id: 1 }), { expect: Receipt }),
  };
}

it('counts a flow that fails at a later step once, in the total and in the plot', async () => {
  const { viewWhen, order } = await startFlow(() => Promise.reject(new Error('No.')));
  await Promise.allSettled(range(59).map(order));
  const view = await viewWhen(
    ({ routes }) => routes.filter(({ failures }) => failures[0]?.times === 59).length === 2,
  );
  expect(view.messages.failedLately).toBe(59);
  const worst = Math.max(...view.routes.map(({ failuresPerSecond }) => failuresPerSecond));
  expect(view.history.failuresPerSecond.at(-1)).toBeCloseTo(worst, 1);
});

it('says how many orders wait for a service that has gone, on its box, its arrow and its route', async () => {
  const { viewWhen, order, payments } = await startFlow(({ id }) => create(Receipt, { id }));
  await payments.close();
  for (const _ of range(7)) order().catch(() => {});
  const view = await viewWhen(({ waiting }) => waiting === 7);
  expect(view.services).toContainEqual(
    expect.objectContaining({ name: 'payments', isGone: true, waiting: 7 }),
  );
  expect(view.traffic).toContainEqual(
    expect.objectContaining({ from: 'orders', to: 'payments', waiting: 7 }),
  );
  expect(view.routes).toContainEqual(expect.objectContaining({ route: 'charge@1', waiting: 7 }));
});

it('counts a flow whose step was lost with its process in the row of that step, and once in the total', async () => {
  const network = await startNetwork();
  const last = startFixture('worker', {
    rendezvous: network.address,
    service: 'last',
    isStalled: true,
  });
  await last.report('ready');
  await network.serve('orders', [handling(Order, () => create(Relay, { index: 0, path: [] }))]);
  const { client } = await network.serve('gateway');
  const { viewWhen } = await startDashboard(network.address);
  await viewWhen(({ history }) => history.at.length >= 2);
  const order = client
    .request(create(Order, { id: 1 }), { expect: Arrived })
    .catch(({ code }) => code);
  await viewWhen(({ services }) => services.some(({ replicas }) => replicas[0]?.unfinished === 1));
  await last.stop('SIGKILL');
  expect(await order).toBe('PEER_LOST');
  const { messages, routes } = await viewWhen((view) => view.messages.failedLately > 0);
  expect(messages.failedLately).toBe(1);
  expect(
    routes
      .filter(({ failures }) => failures.length > 0)
      .map(({ service }) => service)
      .toSorted(),
  ).toEqual(['last', 'orders']);
});

it('plots no spike after a node has missed some surveys', async () => {
  const network = await startNetwork();
  const work = await network.serve('work', [answering('job', () => 1)]);
  keepSending(50, () => ask(work.client, 'job'));
  const dashboard = await startDashboard(network.address);
  await dashboard.viewWhen(({ history }) => history.perSecond.filter(Boolean).length >= 2);
  // What a frozen dashboard sees too: the next report covers far more time than its survey does.
  const { inspector } = work.server.unwrap<any>();
  const stats = work.server.unwrap<any>().stats;
  inspector.node.stats = () => expect.unreachable();
  await sleep(6_000);
  inspector.node.stats = stats;
  const since = Date.now();
  const { history } = await dashboard.viewWhen((view) => view.history.at.at(-2)! > since);
  expect(history.perSecond.at(-1)).toBeGreaterThan(0);
  expect(Math.max(...history.perSecond.map(Number))).toBeLessThan(65);
});

it('leaves a gap in the plots, and says so, when the nodes have stopped counting for want of a survey', async () => {
  const network = await startNetwork();
  const work = await network.serve('work', [answering('job', () => 1)]);
  keepSending(50, () => ask(work.client, 'job'));
  const dashboard = await startDashboard(network.address);
  const before = await dashboard.viewWhen(({ history }) => history.perSecond.some(Boolean));
  expect(before.uncountedMs).toBeUndefined();
  // To the node, the next survey comes 40 s late.
  const { inspector } = work.server.unwrap<any>();
  const { parts } = inspector;
  inspector.parts = { ...parts, clock: { now: () => parts.clock.now() + 40_000 } };
  const { history, uncountedMs } = await dashboard.viewWhen(
    (view) => view.uncountedMs !== undefined && view.history.perSecond.at(-1) !== null,
  );
  expect(uncountedMs).toBeGreaterThan(40_000);
  const rates = history.perSecond.slice(history.perSecond.findIndex(Boolean));
  expect(rates.filter((rate) => !rate)).toEqual([null]);
});
