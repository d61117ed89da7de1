import { setTimeout as sleep } from 'node:timers/promises';
import { Pool } from 'pg';
import { expect, it, onTestFinished } from 'vitest';
import { PostgresServer } from '../../bench/support/postgres-server.js';
import { openDatabase } from '../../lib/features/durable/database.js';
import { Reports } from '../../lib/features/durable/reports.js';
import type { DurableShopSettings } from '../fixtures/durable-shop.js';
import { Dice } from '../simulation/dice.js';
import { closeLater } from '../support/closing.js';
import { startFixture, startRendezvousProcess, type Child } from '../support/processes.js';
import { until } from '../support/waiting.js';

const SEED = Number(process.env.SEED ?? 1);
const LAST_ID = 18_000;
/** Each restart of a listener is a deploy of one of these, with either version of its typed message. */
const PATTERNS = [['orders.placed', 'orders.paid'], ['orders.*'], ['orders.>']];

it(`loses, invents, reorders and repeats nothing while everything is killed and deployed (SEED=${SEED})`, async () => {
  let postgres = closeLater(await PostgresServer.create());
  const connectionString = postgres.url;
  const pool = new Pool({ connectionString }).on('error', () => {});
  onTestFinished(() => pool.end());
  const one = async (text: string) => (await pool.query(text)).rows[0];
  await pool.query(`
    create sequence order_ids;
    create table turns (key integer primary key, turn integer);
    create table orders (id integer primary key, key integer, turn integer);
    create table runs (place bigserial, service text, id integer, is_first boolean)`);

  const { address: rendezvous } = await startRendezvousProcess();
  const dice = new Dice(SEED);
  const services = ['mail', 'audit', 'search', 'orders', 'orders'];
  const children: Child[] = [];
  const stderr: string[] = [];
  let isOver = false;
  onTestFinished(() => void (isOver = true));
  /** A process is started again whenever it dies, as by a supervisor. */
  function supervise(place: number) {
    const service = services[place];
    const role =
      service === 'orders'
        ? { lastId: LAST_ID }
        : { patterns: dice.pick(PATTERNS), version: dice.pick([1, 2] as const), diesOf: -1 };
    const child = (children[place] = startFixture<DurableShopSettings>('durable-shop', {
      ...role,
      service,
      rendezvous,
      connectionString,
    }));
    void child.exited.then(() => {
      stderr.push(...child.stderr);
      if (!isOver && stderr.length === 0) supervise(place);
    });
  }
  services.forEach((_, place) => supervise(place));

  const DATABASE_FAULTS = {
    async restart() {
      await postgres.crash();
      await postgres.start();
    },
    /** The standby stops following a second before, so the commits of that second are lost. */
    async failover() {
      const standby = closeLater(await postgres.standby());
      await standby.crash();
      await sleep(1_000);
      await postgres.crash();
      await standby.start();
      await standby.promote();
      await standby.crash();
      await standby.start(postgres.port);
      postgres = standby;
    },
  };

  // Faults come by progress and not by time, so a slow machine gets the same ones. Each victim has two turns.
  const victims = [...services.keys(), 'restart' as const, 'failover' as const]
    .flatMap((victim) => [victim, victim])
    .map((victim) => ({ victim, atId: dice.between(500, LAST_ID - 500) }))
    .toSorted((a, b) => a.atId - b.atId);
  const lastId = () =>
    one('select last_value from order_ids').then(
      ({ last_value }) => Number(last_value),
      () => 0,
    );
  for (const { victim, atId } of victims) {
    while ((await lastId()) < atId) {
      expect(stderr).toEqual([]);
      await sleep(50);
    }
    await (typeof victim === 'number'
      ? children[victim].stop('SIGKILL')
      : DATABASE_FAULTS[victim]());
  }

  const reports = new Reports(closeLater(await openDatabase({ connectionString })), 'kino');
  const isPlacing = () => children.slice(3).some(({ stdout }) => !stdout.join().includes('"done"'));
  while (isPlacing() || (await reports.backlogs({})).some(({ backlog }) => backlog > 0))
    await sleep(250);
  await until(() => children.every(({ stdout }) => stdout.length > 0));
  isOver = true;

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
      (select count(*) from runs where not is_first)::integer as redelivered`);
  console.log(JSON.stringify(figures));
  expect(figures.committed).toBeGreaterThan(LAST_ID * 0.8);
  expect(figures).toMatchObject({
    effects: 3 * figures.committed,
    distinct_effects: 3 * figures.committed,
    invented: 0,
    out_of_order: 0,
  });
  const poison = {
    service: 'mail',
    key: undefined,
    error: expect.stringContaining('died 3 times'),
  };
  expect(await reports.parked({}, 9)).toMatchObject([poison, poison]);
  expect([...stderr, ...children.flatMap((child) => child.stderr)]).toEqual([]);
}, 900_000);
