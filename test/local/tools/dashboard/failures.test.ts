import { setTimeout as sleep } from 'node:timers/promises';
import { PGlite } from '@electric-sql/pglite';
import { create } from 'nestjs-kino';
import { DurableHub, DurableModule } from 'nestjs-kino/postgres';
import { firstValueFrom, interval, lastValueFrom, timeout } from 'rxjs';
import { describe, expect, it, onTestFinished } from 'vitest';
import type { View } from '../../../../lib/tools/dashboard/view.js';
import { press } from '../../features/threads/press.js';
import { run } from '../cli/kino.js';
import { closeLater } from '../../../support/closing.js';
import { startApp } from '../../../support/cluster.js';
import { recorded } from '../../../support/durable.js';
import { answering, handling } from '../../../support/handlers.js';
import { startFixture } from '../../../support/processes.js';
import { hears } from '../../../support/scripted.js';
import { ask, Charge, Order, Receipt } from '../../../support/traffic.js';
import { latch } from '../../../support/waiting.js';
import { startDashboard } from './dashboard.js';
import { keepSending, startNetwork } from './network.js';

const routeIn = ({ routes }: View, name: string) => routes.find(({ route }) => route === name);
const serviceIn = ({ services }: View, wanted: string) =>
  services.find(({ name }) => name === wanted);
const codesIn = (view: View, name: string) =>
  routeIn(view, name)?.failures.map(({ code }) => code) ?? [];

describe('the dashboard’s view of what callers feel', () => {
  it('names the step of a flow that has no handler, and its service', async () => {
    const network = await startNetwork();
    await network.serve('orders', [handling(Order, ({ id }) => create(Charge, { id }))], {
      routeTimeoutMs: 100,
      restartGraceMs: 0,
    });
    const payments = await network.serve('payments', [
      handling(Charge, ({ id }) => create(Receipt, { id })),
    ]);
    const { client } = await network.serve('gateway');
    keepSending(10, () => client.request(create(Order, { id: 1 }), { expect: Receipt }));
    const { viewWhen } = await startDashboard(network.address);
    await viewWhen((view) => routeIn(view, 'charge@1')?.perSecond);

    await payments.close();
    const view = await viewWhen(
      (each) =>
        routeIn(each, 'charge@1')?.isUnhandled && codesIn(each, 'order@1').includes('NO_ROUTE'),
    );
    expect(routeIn(view, 'charge@1')).toMatchObject({ service: 'payments' });
    expect(routeIn(view, 'order@1')!.failures).toContainEqual(
      expect.objectContaining({ code: 'NO_ROUTE', step: 'charge@1' }),
    );
    expect(serviceIn(view, 'payments')).toMatchObject({ isGone: true });
    expect(view.traffic).toContainEqual(
      expect.objectContaining({ from: 'orders', to: 'payments' }),
    );
    await viewWhen(
      ({ calls }) => calls.perSecond > 0 && calls.failuresPerSecond === calls.perSecond,
    );
  });

  it('names a durable route whose service has gone, though another service hears the event', async () => {
    const network = await startNetwork();
    const pglite = closeLater(await PGlite.create());
    const listen = (service: string) =>
      network.serve(service, [hears('placed', () => {}, { durable: true })]);
    const [mail] = [await listen('mail'), await listen('audit')];
    const { app } = closeLater(
      await startApp({
        imports: [DurableModule.forRoot({ pglite })],
        options: { rendezvous: network.address, service: 'orders', gracePeriodMs: 0 },
      }),
    );
    await recorded(app.get(DurableHub), 2);
    await mail.close();
    await app.get(DurableHub).emit('placed', {});

    const { viewWhen } = await startDashboard(network.address);
    const { routes } = await viewWhen((view) => view.routes.some(({ waiting }) => waiting > 0));
    expect(routes.filter(({ route }) => route === 'placed')).toMatchObject([
      { service: 'mail', waiting: 1, isUnhandled: true },
      { service: 'audit', waiting: 0, isUnhandled: false },
    ]);
  });

  it('names a route that a message waits for, until a handler comes', async () => {
    const network = await startNetwork();
    const { client } = await network.serve('gateway', [], { routeTimeoutMs: 60_000 });
    const reply = ask(client.with({ timeoutMs: 60_000 }), 'late');
    const { viewWhen } = await startDashboard(network.address);
    await viewWhen((view) => routeIn(view, 'late')?.isUnhandled);

    await network.serve('work', [answering('late', () => 'done')]);
    await reply;
    await viewWhen(({ routes }) => routes.every(({ isUnhandled }) => !isUnhandled));
  });

  it('has the timeouts of a slow and of a hung handler, also when RxJS keeps the time', async () => {
    const network = await startNetwork();
    const { open, opened } = latch();
    await network.serve('work', [
      answering('slow', () => sleep(600, 'done')),
      answering('hung', () => opened),
      answering('dropped', () => opened),
    ]);
    onTestFinished(open);
    const { client } = await network.serve('gateway');
    await client.waitForRoutes(['slow', 'hung', 'dropped']);
    for (const route of ['slow', 'hung'])
      keepSending(5, () => ask(client.with({ timeoutMs: 200 }), route));
    keepSending(5, () => lastValueFrom(client.send('dropped', {}).pipe(timeout(200))));
    const { viewWhen } = await startDashboard(network.address);
    const view = await viewWhen(
      (each) => each.routes.every(({ failures }) => failures[0]) && routeIn(each, 'slow')?.p50Ms,
    );

    expect(['slow', 'hung', 'dropped'].map((route) => codesIn(view, route))).toEqual([
      ['TIMEOUT'],
      ['TIMEOUT'],
      ['CANCELLED'],
    ]);
    const hung = routeIn(view, 'hung')!;
    expect(hung.failuresPerSecond).toBe(hung.perSecond);
    expect([hung.service, hung.p50Ms, hung.callerP50Ms]).toEqual([
      'work',
      undefined,
      expect.any(Number),
    ]);
    expect(view.traffic).toMatchObject([{ from: 'gateway', to: 'work', hasFailed: true }]);
  });

  it('has the calls that a worker thread makes', async () => {
    const network = await startNetwork();
    const { open, opened } = latch();
    await network.serve('work', [
      answering('found', () => 'done'),
      answering('hung', () => opened),
    ]);
    onTestFinished(open);
    const options = {
      rendezvous: network.address,
      service: 'press',
      timeoutMs: 500,
      gracePeriodMs: 0,
    };
    const app = closeLater(await startApp({ ...press(1).spec, options }));
    const client = app.client.with({ timeoutMs: 20_000 });
    await client.waitForRoutes(['found', 'hung']);
    for (const pattern of ['found', 'hung'])
      keepSending(5, () => ask(client, 'send', { pattern, data: {} }));
    const { viewWhen } = await startDashboard(network.address);
    const view = await viewWhen(
      (each) => routeIn(each, 'found')?.callerP50Ms && codesIn(each, 'hung').includes('TIMEOUT'),
    );

    expect(view.traffic).toContainEqual(
      expect.objectContaining({ from: 'press', to: 'work', hasFailed: true }),
    );
  });

  it('has the calls of a worker thread that find no route', async () => {
    const network = await startNetwork();
    await network.serve('work', [answering('refused', () => Promise.reject(new Error('No.')))]);
    const options = {
      rendezvous: network.address,
      service: 'press',
      routeTimeoutMs: 100,
      gracePeriodMs: 0,
    };
    const { client } = closeLater(await startApp({ ...press(1).spec, options }));
    await client.waitForRoutes(['refused'], { timeoutMs: 20_000 });
    const { viewWhen } = await startDashboard(network.address);
    const callFromThread = (pattern: string) =>
      ask(client.with({ timeoutMs: 20_000 }), 'send', { pattern, data: {} }).catch(() => {});
    // Once these are counted, the thread has heard of the dashboard and of the other service.
    keepSending(5, () => callFromThread('probe'));
    await viewWhen((each) => codesIn(each, 'probe').includes('NO_ROUTE'));

    for (const pattern of ['refused', 'missing', 'missing', 'last']) await callFromThread(pattern);
    const view = await viewWhen((each) => codesIn(each, 'last').length > 0);

    expect(routeIn(view, 'missing')).toMatchObject({
      isUnhandled: true,
      failures: [{ code: 'NO_ROUTE', times: 2 }],
    });
    // This call left the thread, so both the thread and the relay saw it fail.
    expect(routeIn(view, 'refused')!.failures).toMatchObject([{ times: 1 }]);
  });

  it('counts a failure once though both ends see it, and none for a stream that is left', async () => {
    const network = await startNetwork();
    await network.serve('work', [
      answering('ticks', () => interval(5)),
      answering('broken', () => Promise.reject(new Error('No.'))),
    ]);
    const { client } = await network.serve('gateway');
    keepSending(10, () => firstValueFrom(client.send('ticks', {})));
    const { viewWhen } = await startDashboard(network.address);
    await viewWhen((view) => routeIn(view, 'ticks')?.callerP50Ms && routeIn(view, 'ticks')?.p50Ms);

    await ask(client, 'broken').catch(() => {});
    await viewWhen((view) => codesIn(view, 'broken').length);
    // The rates have forgotten it by now.
    const view = await viewWhen((each) => routeIn(each, 'broken')!.failuresPerSecond === 0);
    expect(routeIn(view, 'broken')!.failures).toMatchObject([{ code: 'HANDLER_FAILED', times: 1 }]);
    expect(codesIn(view, 'ticks')).toEqual([]);
  });
});

describe('the dashboard’s view of who is there', () => {
  async function startWorker(rendezvous: string, service: string) {
    const child = startFixture('worker', { rendezvous, service });
    await child.report('ready');
    return child;
  }
  const isUp = (count: number) => (view: View) =>
    view.services.flatMap(({ replicas }) => replicas).filter(({ state }) => state === 'up')
      .length === count;

  it('keeps a replica that has gone, and says whether it was lost', async () => {
    const { address } = await startNetwork();
    const [killed, stopped] = await Promise.all([1, 2].map(() => startWorker(address, 'work')));
    const { viewWhen } = await startDashboard(address);
    await viewWhen(isUp(2));

    await killed!.stop('SIGKILL');
    await viewWhen((view) => serviceIn(view, 'work')!.goneReplicas.length === 1);
    await stopped!.stop();
    const view = await viewWhen((each) => serviceIn(each, 'work')!.isGone);
    expect(serviceIn(view, 'work')!.goneReplicas).toMatchObject([
      { isLost: true },
      { isLost: false },
    ]);
  });

  it('sees services exit while the rendezvous is down', async () => {
    const { address, rendezvous, serve } = await startNetwork();
    await serve('stays');
    const [killed, stopped] = await Promise.all(
      ['killed', 'stopped'].map((service) => startWorker(address, service)),
    );
    const { viewWhen } = await startDashboard(address);
    await viewWhen(isUp(3));
    await rendezvous.close();
    await viewWhen((view) => view.rendezvous.state === 'lost');

    await Promise.all([killed!.stop('SIGKILL'), stopped!.stop()]);
    const view = await viewWhen(
      ({ services }) => services.filter(({ isGone }) => isGone).length === 2,
    );
    expect(view.services).toMatchObject([
      { name: 'killed', goneReplicas: [{ isLost: true }] },
      { name: 'stays', replicas: [{ state: 'up' }] },
      { name: 'stopped', goneReplicas: [{ isLost: false }] },
    ]);
  });

  it('counts a message from the command line, and gives that no box', async () => {
    const network = await startNetwork();
    await network.serve('work', [answering('ping', () => 'pong')]);
    const { viewWhen } = await startDashboard(network.address);
    await viewWhen(isUp(1));

    await run(['send', 'ping', '-r', network.address]);
    const view = await viewWhen((each) => routeIn(each, 'ping')!.recent.some(Boolean));
    expect([view.services.map(({ name }) => name), view.traffic]).toEqual([['work'], []]);
  });
});
