import { Client, Pool } from 'pg';
import { readFileSync } from 'node:fs';
import { expect, it, onTestFinished } from 'vitest';
import { openDatabase } from '../../lib/features/durable/database.js';
import { RpcException } from '@nestjs/microservices';
import { drained, ear, POSTGRES_URL, useDurable } from '../support/durable.js';
import { logs } from '../support/logs.js';
import { hears, Stall } from '../support/scripted.js';
import { range } from '../support/traffic.js';
import { until } from '../support/waiting.js';

const durably = { durable: true };
const world = useDurable();
const FORMAT_1 = readFileSync(
  new URL('../local/features/durable/format-1.sql', import.meta.url),
  'utf8',
);

async function connect(connectionString = POSTGRES_URL) {
  const client = new Client(connectionString);
  await client.connect();
  onTestFinished(() => client.end());
  return client;
}

/** A database of this test's own, which `prepare` has been run in. */
async function newDatabase(options: string, prepare = '') {
  await world.rows(`create database ${world.schema} template template0 ${options}`);
  const connectionString = POSTGRES_URL!.replace(/postgres$/, world.schema);
  await (await connect(connectionString)).query(prepare);
  return connectionString;
}

/** Takes messages through every table: a retry, a key, a timer, a parked one, a rename and the retention. */
async function exercise(connectionString: string, schema = 'kino') {
  const mail = ear(
    (_, { attempt }) => attempt === 1 && Promise.reject(new RpcException('Ошибка 💥')),
  );
  await world.listener('exercised', [hears('news', mail.script, durably)]);
  const options = { connectionString, schema, retry: { attempts: 1 }, retain: { ms: 0 } };
  const { durable } = await world.producer({ service: 'shop', subscriptions: 1, durable: options });
  await durable.emit('news', 'é 💥', { key: 'é' });
  await durable.emit('news', 2, { key: 'é', delayMs: 1 });
  const [{ error }] = await until(
    async () => (await durable.parked()).length > 0 && (await durable.parked()),
  );
  await durable.rename('shop', 'store');
  await until(async () => (await durable.retry(), mail.heard.length === 4));
  await drained(durable);
  expect(mail.heard).toEqual(['é 💥', 'é 💥', 2, 2]);
  return error;
}

it.each([
  ['from nothing', 'kino', ''],
  ['from format 1', 'format_1', FORMAT_1],
])('works under a publication of all tables, %s', async (_, schema, dump) => {
  await exercise(
    await newDatabase('', `${dump}; create publication everything for all tables`),
    schema,
  );
});

it('works where md5() is refused', async () => {
  const refusal = `alter function pg_catalog.md5(text) rename to md5_disabled;
    create function pg_catalog.md5(text) returns text language plpgsql immutable as $$ begin raise 'disabled for FIPS'; end $$;
    alter function pg_catalog.md5(bytea) rename to md5_disabled`;
  const connectionString = await newDatabase('', refusal);
  await expect((await connect(connectionString)).query(`select md5('a')`)).rejects.toThrow('FIPS');
  await exercise(connectionString);
});

it('works in a database that is not in UTF-8', async () => {
  const connectionString = await newDatabase(`encoding 'LATIN1'`);
  await world.listener('почта', [hears('news', () => {}, durably)]);
  expect(await exercise(connectionString)).toContain('\\u{1f4a5}');
  expect(logs.join('\n')).toContain('"почта" cannot subscribe');
});

it('lets a role that may only insert emit and ask once, in a transaction or as a whole app', async () => {
  const stall = new Stall();
  const { schema } = world;
  const { durable } = await world.producer({
    controllers: [hears('news', stall.script, durably)],
    subscriptions: 1,
  });
  await world.script(`create role ${schema} login; grant usage on schema ${schema} to ${schema};
    grant insert on ${schema}.messages, ${schema}.marks to ${schema}; grant usage on ${schema}.messages_id_seq to ${schema}`);
  const connectionString = POSTGRES_URL!.replace('postgres@', `${schema}@`);
  const transaction = await connect(connectionString);
  await transaction.query('begin');
  await durable.emit('news', 1, { transaction, key: 'k', id: 1 });
  await transaction.query('commit; begin');
  const { context } = await stall.run(1);
  const ask = () => durable.once(context, transaction, 'name');
  expect([await ask(), await ask()]).toEqual([true, false]);
  stall.open();

  const script = await world.producer({ subscriptions: -1, durable: { connectionString } });
  await script.durable.emit('news', 2, { key: 'k' });
  await stall.run(2);
  expect(logs.join('\n')).toContain('only emits');
});

it("never notifies from the app's transaction", async () => {
  const listener = await connect();
  const notices: unknown[] = [];
  listener.on('notification', ({ processId }) => notices.push(processId));
  await listener.query(`listen ${world.schema}`);
  await world.listener('mail', [hears('news', () => {}, durably)]);
  const { durable } = await world.producer({ subscriptions: 1 });
  await world.producer();
  const transaction = await connect();
  const [{ pid }] = (await transaction.query('select pg_backend_pid() as pid')).rows;
  await until(async () => {
    await transaction.query('begin');
    await durable.emit('news', 1, { transaction, key: 'k' });
    await transaction.query('commit');
    return notices.length > 0;
  });
  expect(notices).not.toContain(pid);
});

it('has the server give up a statement before its client does', async () => {
  const database = await openDatabase({ connectionString: POSTGRES_URL });
  onTestFinished(() => database.close());
  const holder = await connect();
  await holder.query('select pg_advisory_lock(21)');
  await expect(database.query('select pg_advisory_xact_lock(21)')).rejects.toThrow(
    'statement timeout',
  );
  expect(await world.rows(`select from pg_locks where objid = 21 and not granted`)).toEqual([]);
});

it('doubles nothing on 200 busy routes, when commits take 5 ms', async () => {
  const connectionString = await newDatabase(
    '',
    `alter database ${world.schema} set commit_delay = 5000; alter database ${world.schema} set commit_siblings = 0`,
  );
  const heard = ear();
  for (const service of range(10))
    await world.listener(
      `service-${service}`,
      range(20).map((n) => hears(`route.${20 * service + n}`, heard.script, durably)),
    );
  const { durable } = await world.producer({ subscriptions: 200, durable: { connectionString } });
  await Promise.all(
    range(20).map(async (writer) => {
      for (let n = writer; n < 4_000; n += 20)
        await durable.emit(`route.${n % 200}`, n, { key: n % 400 });
    }),
  );
  await drained(durable);
  expect(heard.heard.toSorted((a, b) => a - b)).toEqual(range(4_000));
}, 120_000);

it.each([false, true])(
  'reads few rows for each message, however long the tables are (analysed: %s)',
  async (isAnalysed) => {
    const { schema } = world;
    // One connection keeps the plans that it has made while the tables were empty.
    const pool = new Pool({ connectionString: POSTGRES_URL, max: 1, idleTimeoutMillis: 0 });
    onTestFinished(() => pool.end());
    const mail = ear(
      (n, { attempt }) => n % 2 && attempt === 1 && Promise.reject(new RpcException('not yet')),
    );
    await world.listener('mail', [
      hears('news', mail.script, durably),
      hears('bulk', () => {}, durably),
    ]);
    const options = { pool, connectionString: undefined, retry: { attempts: 2, delayMs: 1 } };
    const orders = await world.producer({ subscriptions: 2, durable: options });
    const { durable } = orders;
    for (const table of ['log', 'exceptions', 'messages'])
      await world.rows(`alter table ${schema}.${table} set (autovacuum_enabled = off)`);
    const someMessages = async (from: number) => {
      for (const n of range(20)) await durable.emit('news', from + n, { key: n % 3, id: from + n });
      await drained(durable);
    };
    await someMessages(0);
    await world.multiply(30_000, (transaction) => durable.emit('bulk', 0, { transaction }));
    await drained(durable);
    await world.rows(`insert into ${schema}.exceptions (subscription, pos, topic, route, is_held, state, key)
    select 1, pos, topic, 2, false, 'finished', pos from ${schema}.log where route = 'bulk'`);
    if (isAnalysed)
      await world.rows(`analyze ${schema}.log, ${schema}.exceptions, ${schema}.messages`);
    await someMessages(100);

    const rowsRead = async () => {
      await pool.query('select pg_stat_force_next_flush()');
      const { rows } = await pool.query(
        `select (select sum(idx_tup_read) from pg_stat_user_indexes where schemaname = $1 and relname in ('log', 'exceptions'))
         + (select sum(seq_tup_read) from pg_stat_user_tables where schemaname = $1 and relname in ('log', 'exceptions')) as count`,
        [schema],
      );
      return Number(rows[0].count);
    };
    // The test's own connections must have reported what they have read.
    await Promise.all(
      range(10).map(() => world.rows('select pg_stat_force_next_flush(), pg_sleep(0.05)')),
    );
    const before = await rowsRead();
    await someMessages(200);
    expect((await rowsRead()) - before).toBeLessThan(20_000);
    await orders.close();
  },
  120_000,
);
