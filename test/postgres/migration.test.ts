import { readFileSync } from 'node:fs';
import { expect, it } from 'vitest';
import { useDurable } from '../support/durable.js';
import { hears } from '../support/scripted.js';
import { until } from '../support/waiting.js';

const world = useDurable();
const ROWS = 1_000_000;
const KEYS = 1_000;
/** To deliver them all would take minutes, and show no more. */
const DELIVERED = 50_000;

it('migrates a million deliveries of format 1 whole, and keeps the order of their keys', async () => {
  await world.script(
    readFileSync(
      new URL('../local/features/durable/format-1.sql', import.meta.url),
      'utf8',
    ).replaceAll('format_1', 'million'),
  );
  await world.script(`
    insert into million.deliveries (subscription, listener, state, due_at, message_id, route, key, headers, payload, created_at)
    select 3, 3, case when n < ${KEYS} then 'ready' else 'held' end, now(), 'bulk.' || n, 'stock.bulk', n % ${KEYS},
      '{"origin":{"id":"bulk","service":"orders","serial":' || n || '},"codec":"json"}', convert_to(n::text, 'UTF8'), now()
    from generate_series(0, ${ROWS - 1}) n`);
  const startedAt = performance.now();
  const { durable } = await world.producer({ durable: { schema: 'million' } });
  console.log(`Migrated in ${Math.round(performance.now() - startedAt)} ms.`);
  await until(
    async () => (await durable.backlogs({ service: 'audit' }))[0].backlog === ROWS + 3,
    60_000,
  );

  const next = Array.from({ length: KEYS }, (_, key) => key);
  let [count, misplaced] = [0, 0];
  const script = (n: unknown) => {
    if (typeof n !== 'number') return;
    count++;
    if (next[n % KEYS] !== n) misplaced++;
    next[n % KEYS] = n + KEYS;
  };
  await world.listener('audit', [hears('stock.*', script, { durable: true })]);
  await until(() => count >= DELIVERED, 200_000);
  await durable.pause({ service: 'audit' });
  await until(
    async () => (await durable.backlogs({ service: 'audit' }))[0].backlog === ROWS - count,
    60_000,
  );
  expect(misplaced).toBe(0);
}, 900_000);
