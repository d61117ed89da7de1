import { setTimeout as sleep } from 'node:timers/promises';
import { Client, Pool } from 'pg';
import { expect, it, onTestFinished } from 'vitest';
import { drained, ear, POSTGRES_URL, useDurable } from '../support/durable.js';
import { logs } from '../support/logs.js';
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
    expect(
      replicas.filter(({ server }) => server.stats().counters.calls > 0).length,
    ).toBeGreaterThan(1);
    for (const replica of replicas) await replica.close();
  },
);

it('takes over from a replica that has lost the database, which cancels what it had sent', async () => {
  const stall = new Stall();
  await world.listener('mail', [hears('news', stall.script, durably)]);
  const pool = new Pool({ connectionString: POSTGRES_URL });
  const cutOff = await world.producer({
    subscriptions: 1,
    durable: { pool, connectionString: undefined },
  });
  for (const n of [1, 2]) await cutOff.durable.emit('news', n, { key: 'k' });
  const { context } = await stall.run(1);
  await pool.end();
  const { durable } = await world.producer();
  await until(() => context.signal.aborted);
  stall.open();
  await drained(durable);
  expect(stall.started).toEqual([1, 1, 2]);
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

it('loses nothing durable, and reports the plain copy, when the answer to a dispatch is lost', async () => {
  const [mail, plain] = [ear(), ear()];
  await world.listener('mail', [hears('news', mail.script, durably)]);
  await world.listener('feed', [hears('news', plain.script)]);
  const pool = new Pool({ connectionString: POSTGRES_URL });
  onTestFinished(() => pool.end());
  const query = pool.query.bind(pool);
  const toLose = ['.dispatch(', '.exchange('];
  pool.query = (async (statement: any) => {
    const result = await query(statement);
    if (!statement.text?.includes(toLose[0]) || result.rows.length === 0) return result;
    toLose.shift();
    throw new Error('Connection terminated unexpectedly');
  }) as any;
  const orders = await world.producer({
    subscriptions: 1,
    durable: { pool, connectionString: undefined },
  });
  await orders.durable.emit('news', 1);
  await drained(orders.durable);
  expect([toLose, mail.heard, plain.heard]).toEqual([[], [1], []]);
  expect(orders.deadLetters).toMatchObject([{ service: 'feed', message: 1 }]);
  await orders.close();
});

/** A pool whose statements fail while `isCut`. The first exchange that claims something is cut after it has committed. */
function poolCutAfterAClaim() {
  const pool = new Pool({ connectionString: POSTGRES_URL });
  onTestFinished(() => pool.end());
  const query = pool.query.bind(pool);
  const state = { pool, isCut: false, cuts: 0 };
  pool.query = (async (statement: any) => {
    const result = state.isCut ? undefined : await query(statement);
    if (statement.text?.includes('.exchange(') && result?.rows.length && state.cuts++ === 0)
      state.isCut = true;
    if (state.isCut) throw new Error('Connection terminated unexpectedly');
    return result;
  }) as any;
  return state;
}

it('frees a claim that it never heard of, after an outage that outlasts its heartbeat', async () => {
  const mail = ear();
  await world.listener('mail', [hears('news', mail.script, durably)]);
  const link = poolCutAfterAClaim();
  const orders = await world.producer({
    subscriptions: 1,
    durable: { pool: link.pool, connectionString: undefined },
  });
  await orders.durable.emit('news', 1);
  await until(() => logs.some((line) => line.includes('The database has not answered')));
  await sleep(1_500);
  link.isCut = false;
  await until(() => mail.heard.length === 1);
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
