import { ActorResult, create } from 'nestjs-kino';
import { openTelemetry } from 'nestjs-kino/opentelemetry';
import { NEVER, startWith } from 'rxjs';
import { expect, it } from 'vitest';
import { workers } from '../../features/threads/press.js';
import { useCluster } from '../../../support/cluster.js';
import { answering, handling, hearing } from '../../../support/handlers.js';
import { ask, Charge, Order, range, Receipt, Ship, tell } from '../../../support/traffic.js';
import { failureOf, latch, until } from '../../../support/waiting.js';
import { newNetwork, startService } from '../nest/apps.js';
import { newMetrics } from './telemetry.js';

const SENT = 'messaging.client.sent.messages';
const CONSUMED = 'messaging.client.consumed.messages';
const cluster = useCluster('memory');

/** A `shop` with these controllers and a `web` that calls it, both reporting to one provider. */
async function measured(...controllers: any[]) {
  const { meterProvider, points } = newMetrics();
  const telemetry = openTelemetry({ meterProvider });
  const network = newNetwork();
  const shop = await startService(network, 'shop', controllers, { telemetry });
  const client = network.client({ service: 'web', telemetry, routeTimeoutMs: 50 });
  await client.connect();
  const gauge = async (name: string) =>
    Object.fromEntries(
      (await points(name)).map(({ attributes, value }) => [attributes['kino.service'], value]),
    );
  const counts = async (name: string) =>
    (await points(name)).map(({ attributes, value }) => [attributes, value.count ?? value]);
  return { network, shop, client, points, gauge, counts };
}

const labels = (service: string, route: string, operation?: string, error?: string) => ({
  'messaging.system': 'kino',
  'kino.service': service,
  'messaging.destination.name': route,
  'messaging.operation.name': operation,
  'messaging.operation.type': operation && (operation === 'process' ? 'process' : 'send'),
  'error.type': error,
});

it('counts calls and handlers by route and outcome', async () => {
  const { client, counts, network } = await measured(
    answering('check', ({ isBad }) => (isBad ? Promise.reject(new Error('bad')) : 'good')),
  );
  await ask(client, 'check');
  await ask(client, 'check');
  await failureOf(ask(client, 'check', { isBad: true }));
  await failureOf(ask(client, 'absent'));
  await tell(client, 'check');
  await network.idle();
  expect(await counts('messaging.client.operation.duration')).toEqual([
    [labels('web', 'check', 'request'), 2],
    [labels('web', 'check', 'request', 'HANDLER_FAILED'), 1],
    [labels('web', 'absent', 'request', 'NO_ROUTE'), 1],
    [labels('web', 'check', 'emit'), 1],
  ]);
  expect(await counts('messaging.process.duration')).toEqual([
    [labels('shop', 'check', 'process'), 3],
    [labels('shop', 'check', 'process', 'HANDLER_FAILED'), 1],
  ]);
});

it('counts each message of a flow where it is sent and where it is consumed', async () => {
  const { client, counts, network } = await measured(
    handling(Order, ({ id }) =>
      ActorResult.of(create(Charge, { id }), ActorResult.emit(create(Ship, { id }))),
    ),
    handling(Charge, ({ id }) => create(Receipt, { id })),
    handling(Ship, () => {}),
  );
  await client.request(create(Order, { id: 7 }), { expect: Receipt });
  await failureOf(ask(client, 'absent'));
  await network.idle();
  expect(await counts(SENT)).toEqual([
    [labels('web', 'order@1', 'request'), 1],
    [labels('shop', 'charge@1', 'request'), 1],
    [labels('shop', 'ship@1', 'emit'), 1],
    [labels('web', 'absent', 'request'), 1],
  ]);
  expect(await counts(CONSUMED)).toEqual(
    ['order@1', 'charge@1', 'ship@1'].map((route) => [labels('shop', route, 'process'), 1]),
  );
});

it('counts a message as consumed once, however many handlers and retries it takes', async () => {
  const retry = { attempts: 3, delayMs: 1 };
  const { client, counts } = await measured(
    hearing('paid', (_, { attempt }) => attempt < 3 && Promise.reject(new Error('later')), {
      retry,
    }),
    hearing('paid', () => {}),
  );
  await tell(client, 'paid');
  const runs = async () => (await counts('messaging.process.duration')).map(([, count]) => count);
  await expect.poll(runs).toEqual([2, 2]);
  expect(await counts(SENT)).toEqual([[labels('web', 'paid', 'emit'), 1]]);
  expect(await counts(CONSUMED)).toEqual([[labels('shop', 'paid', 'process'), 1]]);
});

it('labels a wildcard handler with its template, in place of the routes that it matched', async () => {
  const { client, counts, network } = await measured(hearing('user.*', () => {}));
  for (const pattern of ['user.1', 'user.2']) await tell(client, pattern);
  await network.idle();
  const expected = {
    ...labels('shop', '', 'process'),
    'messaging.destination.name': undefined,
    'messaging.destination.template': 'user.*',
  };
  for (const name of [CONSUMED, 'messaging.process.duration'])
    expect(await counts(name), name).toEqual([[expected, 2]]);
});

it('counts what a worker thread sends and consumes, once', async () => {
  const { meterProvider, points } = newMetrics();
  const { client } = await cluster.app('press', {
    imports: [workers('press')],
    controllers: [answering('echo', (data) => data)],
    options: { telemetry: openTelemetry({ meterProvider }) },
  });
  await ask(client, 'send', { pattern: 'echo', data: 1 });
  for (const name of [SENT, CONSUMED]) {
    const byRoute = async () =>
      (await points(name)).map(({ attributes, value }) => [
        attributes['messaging.destination.name'],
        value,
      ]);
    await expect.poll(byRoute).toEqual([
      ['send', 1],
      ['echo', 1],
    ]);
  }
});

it('measures latency in seconds', async () => {
  const lasting30Ms = answering('slow', () => {
    const end = performance.now() + 30;
    return until(() => performance.now() >= end);
  });
  const { client, points } = await measured(lasting30Ms);
  const start = performance.now();
  await ask(client, 'slow');
  const seconds = (performance.now() - start) / 1000;
  const [call] = await points('messaging.client.operation.duration');
  const [handler] = await points('messaging.process.duration');
  expect(handler!.value.sum).toBeGreaterThanOrEqual(0.03);
  expect(call!.value.sum).toBeGreaterThan(handler!.value.sum);
  expect(call!.value.sum).toBeLessThan(seconds);
});

it('shows queues and a blocked channel, and their return to zero', async () => {
  const { open, opened } = latch();
  const { client, shop, gauge, network } = await measured(
    answering('work', () => opened.then(() => 1), { threshold: { messages: 2 } }),
  );
  const calls = range(5).map(() => ask(client, 'work', 'x'.repeat(1000)));
  await expect.poll(() => gauge('kino.inbox.messages')).toEqual({ shop: 2, web: 0 });
  const { inbox } = shop.client.stats();
  const { outbox } = client.stats();
  const expected = {
    'kino.calls.pending': { shop: 0, web: 5 },
    'kino.channels.blocked': { shop: 0, web: 1 },
    'kino.outbox.waiting': { shop: 0, web: 3 },
    'kino.inbox.size': { shop: inbox.bytes, web: 0 },
    'kino.outbox.size': { shop: 0, web: outbox.bytes },
  };
  for (const [name, values] of Object.entries(expected))
    expect(await gauge(name), name).toEqual(values);
  expect(inbox.bytes).toBeGreaterThan(2000);
  expect(outbox.bytes).toBeGreaterThan(3000);

  open();
  await Promise.all(calls);
  await network.idle();
  for (const name of Object.keys(expected)) {
    await expect.poll(() => gauge(name), { message: name }).toEqual({ shop: 0, web: 0 });
  }
});

it('shows open streams', async () => {
  const { client, gauge } = await measured(answering('feed', () => NEVER.pipe(startWith(1))));
  const subscription = client.send('feed', {}).subscribe();
  await expect.poll(() => gauge('kino.streams.open')).toEqual({ shop: 1, web: 0 });
  subscription.unsubscribe();
  await expect.poll(() => gauge('kino.streams.open')).toEqual({ shop: 0, web: 0 });
});

it('counts dead letters where they arise', async () => {
  const { client, counts, network } = await measured(
    answering('broken', () => Promise.reject(new Error('broken'))),
  );
  for (const pattern of ['unheard', 'unheard', 'broken']) await tell(client, pattern);
  await network.idle();
  expect(await counts('kino.dead_letters')).toEqual([
    [labels('web', 'unheard', undefined, 'NO_ROUTE'), 2],
    [labels('shop', 'broken', undefined, 'HANDLER_FAILED'), 1],
  ]);
});

it('labels 500 routes, and the rest as one', async () => {
  const { client, counts } = await measured();
  await Promise.all(range(510).map((id) => tell(client, `user.${id}`)));
  const series = await counts('messaging.client.operation.duration');
  expect(series).toHaveLength(501);
  expect(series).toContainEqual([labels('web', '(other)', 'emit'), 10]);
});
