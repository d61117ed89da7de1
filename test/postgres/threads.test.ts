import { setEnvironmentData } from 'node:worker_threads';
import { expect, it } from 'vitest';
import { workers } from '../local/features/threads/press.js';
import { ear, useDurable } from '../support/durable.js';
import { hears } from '../support/scripted.js';
import { ask } from '../support/traffic.js';
import { until } from '../support/waiting.js';

const world = useDurable();

it('delivers what a worker thread emits, under one id at every attempt', async () => {
  const seen: unknown[] = [];
  const mail = ear((_, { messageId, attempt, sender }) => {
    seen.push([messageId, attempt, sender.service]);
    if (attempt === 1) throw new Error('Not yet.');
  });
  const durable = { retry: { attempts: 2, delayMs: 10 } };
  await world.listener('mail', [hears('order.placed', mail.script, { durable: true })]);
  setEnvironmentData('durable', { ...world.options, ...durable });
  const orders = await world.cluster.app('orders', { imports: [workers('durable', 2)] });

  const id = await ask(orders.client, 'place', 7);
  await until(() => seen.length === 2);
  expect(seen).toEqual([
    [id, 1, 'orders'],
    [id, 2, 'orders'],
  ]);
});
