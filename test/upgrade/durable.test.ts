import { Pool } from 'pg';
import { expect, it, onTestFinished } from 'vitest';
import { PostgresServer } from '../../bench/support/postgres-server.js';
import { closeLater } from '../support/closing.js';
import { startFixture, startRendezvousProcess } from '../support/processes.js';
import { until } from '../support/waiting.js';
import { startReleased } from './released.js';

const LAST_ID = 6_000;

it('loses nothing while a producer rolls from the release, whose replicas go on emitting and listening', async () => {
  const { url: connectionString } = closeLater(await PostgresServer.create());
  const pool = new Pool({ connectionString }).on('error', () => {});
  onTestFinished(() => pool.end());
  const one = async (text: string) => (await pool.query(text)).rows[0];
  await pool.query(`
    create sequence order_ids;
    create table turns (key integer primary key, turn integer);
    create table orders (id integer primary key, key integer, turn integer);
    create table runs (place bigserial, service text, id integer, is_first boolean)`);
  const { address: rendezvous } = await startRendezvousProcess();
  const common = { rendezvous, connectionString };
  const patterns = {
    mail: ['orders.placed', 'orders.paid'],
    audit: ['orders.*'],
    search: ['orders.>'],
  };
  const listeners = Object.entries(patterns).map(([service, own]) =>
    startReleased('durable-shop', { ...common, service, patterns: own }),
  );
  const old = startReleased('durable-shop', { ...common, service: 'orders', lastId: LAST_ID });
  const effects = async () => Number((await one('select count(*) from runs where is_first')).count);
  await until(async () => (await effects()) > 1_000, 60_000);

  // This replica migrates and delivers. It places no order, so all come from the old one.
  const current = startFixture('durable-shop', { ...common, service: 'orders', lastId: 0 });
  await current.report('up');
  const atMigration = Number((await one('select count(*) from orders')).count);
  await until(() => old.stdout.join().includes('"done"'), 200_000);
  const committed = Number((await one('select count(*) from orders')).count);
  await until(async () => (await effects()) >= 3 * committed, 200_000);

  expect(committed).toBeGreaterThan(atMigration);
  expect(
    await one(`
    with effects as (select * from runs where is_first)
    select count(*)::integer as effects, count(distinct (service, id))::integer as distinct_effects,
      count(*) filter (where step <> 1)::integer as out_of_order
    from (select *, turn - lag(turn, 1, 0) over (partition by service, key order by place) as step from effects join orders using (id)) steps`),
  ).toEqual({ effects: 3 * committed, distinct_effects: 3 * committed, out_of_order: 0 });
  expect([old, current, ...listeners].flatMap(({ stderr }) => stderr)).toEqual([]);
}, 500_000);
