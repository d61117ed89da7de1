import { execFileSync } from 'node:child_process';
import { Client } from 'pg';
import { expect, it } from 'vitest';
import { pathOf, PostgresServer } from '../../bench/support/postgres-server.js';
import { closeLater } from '../support/closing.js';
import { drained, ear, useDurable } from '../support/durable.js';
import { hears, Stall } from '../support/scripted.js';
import { range } from '../support/traffic.js';
import { until } from '../support/waiting.js';

const world = useDurable();

async function run({ url }: PostgresServer, text: string) {
  const client = new Client(url);
  await client.connect();
  return (await client.query(text).finally(() => client.end())).rows;
}

/** Each makes a copy of a server as it is now, and resolves to a function that puts the copy in its place. */
const COPIES = {
  async 'a failover to a standby that lags'(primary: PostgresServer) {
    const standby = closeLater(await primary.standby());
    await standby.crash();
    return async () => {
      await primary.crash();
      await standby.start();
      await standby.promote();
      await standby.crash();
      await standby.start(primary.port);
    };
  },

  async 'a restore into another cluster'(primary: PostgresServer) {
    const dump = execFileSync(pathOf('pg_dump'), [primary.url]);
    const other = closeLater(await PostgresServer.create());
    execFileSync(pathOf('psql'), ['--quiet', '--set=ON_ERROR_STOP=1', other.url], { input: dump });
    return async () => {
      await Promise.all([primary.crash(), other.crash()]);
      await other.start(primary.port);
    };
  },
};

it.each(Object.entries(COPIES))(
  'delivers all that is committed after %s',
  { timeout: 120_000 },
  async (_, copy) => {
    world.expectsOutage = true;
    const primary = closeLater(await PostgresServer.create());
    // The copy's transaction ids are far from those that the producer has seen.
    await run(
      primary,
      'do $$ begin for n in 1..2000 loop perform pg_current_xact_id(); commit; end loop; end $$',
    );
    const [mail, audit] = [ear(), ear()];
    await world.listener('mail', [hears('news', mail.script, { durable: true })]);
    const down = await world.listener('audit', [hears('news', audit.script, { durable: true })]);
    const orders = await world.producer({
      subscriptions: 2,
      durable: { connectionString: primary.url },
    });
    const { durable } = orders;
    await down.close();
    const emit = async (from: number, count: number) => {
      for (const n of range(count)) await durable.emit('news', from + n, { key: 'k' });
    };
    await emit(0, 10);
    await drained(durable, 'mail');
    const switchOver = await copy(primary);
    await emit(1_000, 300);
    await drained(durable, 'mail');

    await switchOver();
    await until(() => durable.backlogs().catch(() => false));
    await emit(10, 200);
    await world.listener('audit', [hears('news', audit.script, { durable: true })]);
    await drained(durable);
    expect([mail.heard.filter((n) => n < 1_000), audit.heard]).toEqual([range(210), range(210)]);
    await orders.close();
  },
);

it('runs a job once that is at work while the database restarts', { timeout: 60_000 }, async () => {
  world.expectsOutage = true;
  const server = closeLater(await PostgresServer.create());
  const job = new Stall();
  await world.listener('jobs', [hears('job', job.script, { durable: true })]);
  const orders = await world.producer({
    subscriptions: 1,
    durable: { connectionString: server.url },
  });
  await orders.durable.emit('job', 'first');
  await job.run(1);
  await server.restart();
  await until(() => orders.durable.backlogs().catch(() => false));
  await orders.durable.emit('job', 'second');
  await job.run(2);
  job.open();
  await drained(orders.durable);
  expect(job.started).toEqual(['first', 'second']);
  await orders.close();
});
