import { openTelemetry } from 'nestjs-kino/opentelemetry';
import { expect, it } from 'vitest';
import { newMetrics, useTracing } from '../../adapters/opentelemetry/telemetry.js';
import { drained, useDurable } from '../../../support/durable.js';
import { hears } from '../../../support/scripted.js';
import { until } from '../../../support/waiting.js';

const world = useDurable();
const tracing = useTracing();

it('has every attempt in the trace of its emit', async () => {
  const kino = { telemetry: openTelemetry() };
  const failOnce = (_: unknown, { attempt }: any) =>
    attempt === 1 && Promise.reject(new Error('no'));
  await world.listener('mail', [hears('news', failOnce, { durable: true })], kino);
  const retry = { attempts: 2, delayMs: 1 };
  const { durable } = await world.producer({ subscriptions: 1, kino, durable: { retry } });
  await durable.emit('news', 1);
  await drained(durable);
  expect(tracing.tree()).toEqual(['emit news', '  process news', '  process news']);
});

it('reports backlog, age and parked messages as metrics', async () => {
  const { meterProvider, points } = newMetrics();
  const mail = await world.listener('mail', [hears('news', () => {}, { durable: true })]);
  const kino = { telemetry: openTelemetry({ meterProvider }) };
  const { durable } = await world.producer({ subscriptions: 1, kino });
  await mail.close();
  for (const pattern of ['news', 'news', 'unheard']) await durable.emit(pattern, 1);
  const byListener = async (name: string) =>
    Object.fromEntries(
      (await points(`kino.durable.${name}`)).map(({ attributes, value }) => [
        `${attributes['messaging.consumer.group.name']} ${attributes['messaging.destination.name']}`,
        value,
      ]),
    );
  await until(async () => (await byListener('parked'))['(none) unheard'] === 1);
  await until(async () => (await byListener('age'))['mail news'] > 0);
  expect(await byListener('backlog')).toMatchObject({ 'mail news': 2, '(none) unheard': 0 });
});
