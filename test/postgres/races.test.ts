import { Client, Pool } from 'pg';
import { expect, it, onTestFinished } from 'vitest';
import { drained, ear, POSTGRES_URL, useDurable } from '../support/durable.js';
import { hears, Stall } from '../support/scripted.js';
import { range } from '../support/traffic.js';
import { until } from '../support/waiting.js';

const durably = { durable: true };
const world = useDurable();

async function begin(isolation = 'read committed') {
  const client = new Client(POSTGRES_URL);
  await client.connect();
  onTestFinished(() => client.end());
  await client.query(`begin isolation level ${isolation}`);
  return client;
}

/** The hubs of producers that have stopped polling, so that what they emit stays where it was put. */
async function idleProducers(...services: string[]) {
  const producers = [];
  for (const service of services) producers.push(await world.producer({ service }));
  for (const { server } of producers) await server.drain();
  await world.untilNoProducer();
  return producers.map(({ durable }) => durable);
}

/** Has a trigger write a row for each row of `commits`, as a tool that copies a table does. */
function recordStamps(create: string, timing: string) {
  const { schema } = world;
  return world.script(`create table ${schema}.recorded (stamp bigint);
    create function ${schema}.record_it() returns trigger language plpgsql as $$ begin
      insert into ${schema}.recorded values (new.stamp);
      return null;
    end $$;
    ${create} record after insert on ${schema}.commits ${timing}
      for each row execute function ${schema}.record_it()`);
}

it.each(['read committed', 'serializable'])(
  'orders a key by commit, and lets %s transactions overlap without waiting or failing',
  async (isolation) => {
    const mail = ear();
    await world.listener('mail', [hears('news', mail.script, durably)]);
    const { durable, server } = await world.producer({ subscriptions: 1 });
    // With no replica at work, both transactions are there before anything is dispatched.
    await server.drain();
    await world.untilNoProducer();
    const [first, second] = [await begin(isolation), await begin(isolation)];
    for (const [transaction, data] of [
      [first, 'a1'],
      [second, 'b2'],
      [first, 'b1'],
      [second, 'a2'],
    ] as const)
      await durable.emit('news', data, { transaction, key: data[0] });
    await second.query('commit');
    await first.query('commit');
    await drained((await world.producer()).durable);
    const of = (key: string) => mail.heard.filter((data) => data[0] === key);
    expect([of('a'), of('b')]).toEqual([
      ['a2', 'a1'],
      ['b2', 'b1'],
    ]);
  },
);

it('neither waits for a long transaction, nor passes its message by', async () => {
  const mail = ear();
  await world.listener('mail', [hears('news', mail.script, durably)]);
  const { durable } = await world.producer({ subscriptions: 1 });
  const transaction = await begin();
  await durable.emit('news', 'slow', { transaction });
  await durable.emit('news', 'quick');
  await drained(durable);
  await transaction.query('commit');
  await drained(durable);
  expect(mail.heard).toEqual(['quick', 'slow']);
});

it.each(['read committed', 'repeatable read', 'serializable'])(
  'shares the work of replicas that start together, in order and once, where the default is %s',
  async (isolation) => {
    const options = `-c default_transaction_isolation=${isolation.replace(' ', '\\ ')}`;
    const pool = new Pool({ connectionString: POSTGRES_URL, options });
    onTestFinished(() => pool.end());
    const [mail, plain] = [ear(), ear()];
    await world.listener('mail', [
      hears('news', mail.script, { durable: true, threshold: { messages: 4 } }),
    ]);
    await world.listener('feed', [hears('news', plain.script)]);
    const durable = { pool, connectionString: undefined };
    const replicas = await Promise.all(
      range(3).map(() => world.producer({ subscriptions: 1, durable })),
    );
    await Promise.all(
      range(20).map(async (key) => {
        for (const n of range(30)) await replicas[n % 3].durable.emit('news', { key, n }, { key });
      }),
    );
    await drained(replicas[0].durable);
    for (const key of range(20))
      expect(mail.heard.filter((each) => each.key === key).map(({ n }) => n)).toEqual(range(30));
    await until(() => plain.heard.length >= 600);
    expect(plain.heard).toHaveLength(600);
    expect(replicas.flatMap(({ deadLetters }) => deadLetters)).toEqual([]);
    for (const replica of replicas) await replica.close();
  },
);

it('gives each replica its share of the subscriptions', async () => {
  for (const n of range(4))
    await world.listener(`service-${n}`, [hears('news', () => {}, durably)]);
  await world.producer({ subscriptions: 4 });
  await world.producer();
  const shares = `select count(owner)::integer from ${world.schema}.subscriptions group by owner`;
  await until(async () => (await world.rows(shares)).map(({ count }) => count).join() === '2,2');
});

it('takes over from a replica that has lost the database, and runs nothing twice', async () => {
  world.expectsOutage = true;
  const stall = new Stall();
  const mail = await world.listener('mail', [hears('news', stall.script, durably)]);
  const pool = new Pool({ connectionString: POSTGRES_URL });
  const cutOff = await world.producer({
    subscriptions: 1,
    durable: { pool, connectionString: undefined, listen: false },
  });
  for (const n of [1, 2]) await cutOff.durable.emit('news', n, { key: 'k' });
  await stall.run(1);
  await pool.end();
  const { durable } = await world.producer();
  await until(() => mail.server.stats().counters.received === 2);
  stall.open();
  await drained(durable);
  expect(stall.started).toEqual([1, 2]);
});

it.each([0, 1, 2, 9, 500])(
  "keeps a key's order when a commit waits on the app's deferred foreign key, behind %i deferred triggers",
  async (triggers) => {
    const mail = ear();
    await world.listener('mail', [hears('news', mail.script, durably)]);
    const { durable, server } = await world.producer({ subscriptions: 1 });
    await server.drain();
    await world.untilNoProducer();
    const { schema } = world;
    // Each row defers the insert of the next, and only the last has a parent to check.
    await world.script(`create table ${schema}.parents (id integer primary key); insert into ${schema}.parents values (1);
    create table ${schema}.children (to_go integer, parent integer references ${schema}.parents deferrable initially deferred);
    create function ${schema}.go_on() returns trigger language plpgsql as $$ begin
      insert into ${schema}.children values (new.to_go - 1, case when new.to_go = 1 then 1 end);
      return null;
    end $$;
    create constraint trigger go_on after insert on ${schema}.children deferrable initially deferred
      for each row when (new.to_go > 0) execute function ${schema}.go_on()`);
    const [slow, quick] = [await begin(), await begin()];
    await durable.emit('news', 'committed second', { transaction: slow, key: 'k' });
    await slow.query(`insert into ${schema}.children values ($1, $2)`, [
      triggers,
      triggers ? null : 1,
    ]);
    await quick.query(`select from ${schema}.parents for update`);
    const committing = slow.query('commit');
    await until(
      async () => (await world.rows('select from pg_locks where not granted')).length > 0,
    );
    await durable.emit('news', 'committed first', { transaction: quick, key: 'k' });
    await quick.query('commit');
    await committing;
    await drained((await world.producer()).durable);
    expect(mail.heard).toEqual(['committed first', 'committed second']);
  },
);

it('stamps a transaction only once if the app has deferred nothing', async () => {
  const { durable, server } = await world.producer();
  await server.drain();
  await world.untilNoProducer();
  await world.transaction(async (transaction) => {
    await durable.emit('news', 1, { transaction, key: 'k' });
    await transaction.query('create temporary table written (n) on commit drop as values (1)');
  });
  expect(await world.rows(`select from ${world.schema}.commits where stamp > 0`)).toHaveLength(1);
});

it.each([
  ['two producers share it', ''],
  ['a trigger also records each stamp', 'create trigger'],
])('stamps a transaction only a few times if %s', async (_, trigger) => {
  const producers = await idleProducers('orders', 'refunds');
  if (trigger) await recordStamps(trigger, '');
  await world.transaction(async (transaction) => {
    for (const durable of producers) await durable.emit('news', 1, { transaction, key: 'k' });
  });
  const stamps = await world.rows(`select from ${world.schema}.commits where stamp > 0`);
  expect(stamps.length).toBeGreaterThanOrEqual(2);
  expect(stamps.length).toBeLessThanOrEqual(6);
});

it('refuses a commit whose deferred triggers never stop writing', async () => {
  const [durable] = await idleProducers('orders');
  await recordStamps('create constraint trigger', 'deferrable initially deferred');
  await expect(durable.emit('news', 1, { key: 'k' })).rejects.toThrow(
    'Deferred triggers are still writing after 10000 rounds',
  );
  expect(await world.rows(`select from ${world.schema}.messages`)).toEqual([]);
});

it.each([
  'immediate, emit, emit',
  'emit, emit, immediate',
  'immediate, emit, immediate, emit, immediate',
  'emit, immediate, deferred, emit, immediate, deferred',
  'emit, emit, function, function',
  'emit, emit, immediate, function',
  'emit, emit, immediate, comment',
  'emit, emit, batch',
])("keeps a key's order in a transaction that sets its constraints: %s", async (steps) => {
  const mail = ear();
  await world.listener('mail', [hears('news', mail.script, durably)]);
  const { durable, server } = await world.producer({ subscriptions: 1 });
  await server.drain();
  await world.untilNoProducer();
  const slow = await begin();
  await slow.query(`create temporary table written (n integer);
    create function pg_temp.check_now() returns void language plpgsql as $$ begin
      set constraints all immediate; set constraints all deferred;
    end $$`);
  const statements = {
    immediate: 'set constraints all immediate',
    deferred: 'set constraints all deferred',
    function: 'select pg_temp.check_now()',
    comment: 'SET /* at once */\nCONSTRAINTS ALL IMMEDIATE',
    batch: `do $$ begin for n in 1..10500 loop
      insert into written values (n); perform pg_temp.check_now();
    end loop; end $$`,
  };
  let n = 1;
  for (const step of steps.split(', ')) {
    if (step === 'emit') await durable.emit('news', ++n, { transaction: slow, key: 'k' });
    else await slow.query(statements[step]);
  }
  await durable.emit('news', 1, { key: 'k' });
  await slow.query(steps.startsWith('immediate') ? `${statements.immediate}; commit` : 'commit');
  await drained((await world.producer()).durable);
  expect(mail.heard).toEqual([1, 2, 3]);
});

it('adds no serialization failure to transactions that emit and ask once about different messages', async () => {
  const stall = new Stall();
  const { durable } = await world.producer({
    controllers: [hears('job', stall.script, durably)],
    subscriptions: 1,
  });
  for (const n of range(6)) await durable.emit('job', n);
  await stall.run(6);
  const transactions = await Promise.all(range(6).map(() => begin('serializable')));
  const answers = [];
  for (const name of [undefined, 'points']) {
    for (const [n, transaction] of transactions.entries()) {
      answers.push(await durable.once(stall.runs[n].context, transaction, name));
      await durable.emit('news', n, { transaction, key: 'k', id: 'the same' });
    }
  }
  for (const transaction of transactions) await transaction.query('commit');
  expect(answers).toEqual(range(12).map(() => true));
  stall.open();
});

it('has once() true for only one of two transactions that race', async () => {
  const stall = new Stall();
  const { durable } = await world.producer({
    controllers: [hears('news', stall.script, durably)],
    subscriptions: 1,
  });
  await durable.emit('news', 1);
  const { context } = await stall.run(1);
  const [first, second] = [await begin(), await begin()];
  expect(await durable.once(context, first)).toBe(true);
  const late = durable.once(context, second);
  await first.query('commit');
  expect(await late).toBe(false);
  stall.open();
});

it('loses and repeats nothing, for plain listeners either, when the answers to its statements are lost', async () => {
  world.expectsOutage = true;
  const [mail, plain] = [ear(), ear()];
  await world.listener('mail', [hears('news', mail.script, durably)]);
  await world.listener('feed', [hears('news', plain.script)]);
  const pool = new Pool({ connectionString: POSTGRES_URL });
  onTestFinished(() => pool.end());
  const query = pool.query.bind(pool);
  const toLose = ['"isOwn":true', '"payload"', '"endsKeys":true'];
  pool.query = (async (statement: any) => {
    const result = await query(statement);
    const text = (statement.text + JSON.stringify([result].flat().at(-1)!.rows)).replaceAll(
      '\\',
      '',
    );
    if (toLose.length === 0 || !text.includes(toLose[0])) return result;
    toLose.shift();
    throw new Error('Connection terminated unexpectedly');
  }) as any;
  const orders = await world.producer({
    subscriptions: 1,
    durable: { pool, connectionString: undefined },
  });
  // One statement may do two of those things, so the key goes on until each has been lost.
  const sent: number[] = [];
  while (sent.length < 2 || toLose.length > 0) {
    sent.push(sent.length);
    await orders.durable.emit('news', sent.at(-1), { key: 'k' });
    if (sent.length > 1) await drained(orders.durable);
  }
  await drained(orders.durable);
  await until(() => plain.heard.length >= sent.length);
  expect([mail.heard, plain.heard, orders.deadLetters]).toEqual([sent, sent, []]);
  await orders.close();
});

it('shuts down although its database never answers', async () => {
  const pool = new Pool({ connectionString: POSTGRES_URL });
  onTestFinished(() => pool.end());
  const orders = await world.producer({ durable: { pool, connectionString: undefined } });
  let hung = 0;
  pool.query = (() => new Promise(() => hung++)) as any;
  await until(() => hung > 1);
  await orders.close();
  expect(orders.server.stats().pendingCalls).toBe(0);
});

it('refuses a client that is in no transaction', async () => {
  const { durable } = await world.producer();
  const transaction = await begin();
  await transaction.query('commit');
  await expect(durable.emit('news', 1, { transaction })).rejects.toThrow('no open transaction');
});
