import { setTimeout as sleep } from 'node:timers/promises';
import { Pool } from 'pg';
import { expect, it, onTestFinished } from 'vitest';
import { PostgresServer } from '../../bench/support/postgres-server.js';
import type { DurableShopSettings } from '../fixtures/durable-shop.js';
import { Dice } from '../simulation/dice.js';
import { closeLater } from '../support/closing.js';
import { startFixture, startRendezvousProcess } from '../support/processes.js';

const SEED = Number(process.env.SEED ?? 1);
const LAST_ID = 24_000;
const PATTERNS = {
  mail: ['orders.placed', 'orders.paid'],
  audit: ['orders.*'],
  search: ['orders.>'],
};

it(`loses, invents, reorders and repeats nothing while everything is killed (SEED=${SEED})`, async () => {
  const postgres = closeLater(await PostgresServer.create());
  const pool = new Pool({ connectionString: postgres.url }).on('error', () => {});
  onTestFinished(() => pool.end());
  const one = async (text: string) => (await pool.query(text)).rows[0];
  await pool.query(`
    create sequence order_ids;
    create table turns (key integer primary key, turn integer);
    create table orders (id integer primary key, key integer, turn integer);
    create table runs (place bigserial, service text, id integer, is_first boolean)`);

  const { address: rendezvous } = await startRendezvousProcess();
  const roles = [
    ...Object.entries(PATTERNS).map(([service, patterns]) => ({ service, patterns })),
    ...[1, 2].map(() => ({ service: 'orders', lastId: LAST_ID })),
  ];
  const start = (role: (typeof roles)[number]) =>
    startFixture<DurableShopSettings>('durable-shop', {
      ...role,
      rendezvous,
      connectionString: postgres.url,
    });
  const children = roles.map(start);

  // Faults come by progress and not by time, so a slow machine gets the same ones. Each victim has two turns.
  const dice = new Dice(SEED);
  const victims = [...roles.keys(), 'database', 'database']
    .flatMap((victim) => [victim, victim])
    .map((victim) => ({ victim, atId: dice.between(500, LAST_ID - 500) }))
    .toSorted((a, b) => a.atId - b.atId);
  for (const { victim, atId } of victims) {
    while (Number((await one('select last_value from order_ids')).last_value) < atId)
      await sleep(50);
    if (typeof victim === 'number') {
      expect(
        (await children[victim].stop('SIGKILL')).signal,
        children[victim].stderr.join('\n'),
      ).toBe('SIGKILL');
      children[victim] = start(roles[victim]);
    } else {
      await postgres.crash();
      await postgres.start();
    }
  }

  const isPlacing = () => children.slice(3).some(({ stdout }) => !stdout.join().includes('"done"'));
  const waiting = `select (select count(*) from kino.messages where error is null)
    + (select count(*) from kino.deliveries where state = 'ready') as count`;
  while (isPlacing() || Number((await one(waiting)).count) > 0) await sleep(250);

  const figures = await one(`
    with effects as (select * from runs where is_first),
    steps as (
      select turn - lag(turn, 1, 0) over (partition by service, key order by place) as step
      from effects join orders using (id))
    select
      (select count(*) from orders)::integer as committed,
      (select count(*) from effects)::integer as effects,
      (select count(distinct (service, id)) from effects)::integer as distinct_effects,
      (select count(*) from runs where id not in (select id from orders))::integer as invented,
      (select count(*) from steps where step <> 1)::integer as out_of_order,
      (select count(*) from runs where not is_first)::integer as redelivered,
      ((select count(*) from kino.messages) + (select count(*) from kino.deliveries))::integer as left`);
  console.log(JSON.stringify(figures));
  expect(figures.committed).toBeGreaterThan(20_000);
  expect(figures).toMatchObject({
    effects: 3 * figures.committed,
    distinct_effects: 3 * figures.committed,
    invented: 0,
    out_of_order: 0,
    left: 0,
  });
  expect(children.flatMap(({ stderr }) => stderr)).toEqual([]);
}, 900_000);
