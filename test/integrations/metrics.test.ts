import { openTelemetry } from 'nestjs-kino/opentelemetry';
import { NEVER, startWith } from 'rxjs';
import { expect, it } from 'vitest';
import { answering } from '../support/handlers.js';
import { ask, range, tell } from '../support/traffic.js';
import { failureOf, latch, until } from '../support/waiting.js';
import { newNetwork, startService } from './apps.js';
import { newMetrics } from './telemetry.js';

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
