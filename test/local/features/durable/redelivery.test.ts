import { expect, it } from 'vitest';
import { drained, ear, useDurable } from '../../../support/durable.js';
import { hears, Stall } from '../../../support/scripted.js';
import { range } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

const durably = { durable: true };
const world = useDurable();

it.each([
  ['is still running', false],
  ['has ended unheard', true],
])('starts no second run of a job that %s when its producer is deployed', async (_, endsFirst) => {
  const stall = new Stall();
  const listeners = [];
  while (listeners.length < 3)
    listeners.push(await world.listener('mail', [hears('job', stall.script, durably)]));
  const first = await world.producer({ subscriptions: 1, kino: { gracePeriodMs: 0 } });
  for (const n of range(6)) await first.durable.emit('job', n);
  await stall.run(6);
  await first.close();
  if (endsFirst) stall.open();
  const { durable } = await world.producer();
  await until(
    () => listeners.reduce((sum, { server }) => sum + server.stats().counters.received, 0) === 12,
  );
  expect(stall.runs.filter(({ context }) => context.signal.aborted)).toEqual([]);
  stall.open();
  await drained(durable);
  expect(stall.started.toSorted()).toEqual(range(6));
});

it('does not take a message for another that has the same number, from another producer or with an id', async () => {
  const stall = new Stall();
  await world.listener('mail', [hears('job', stall.script, durably)]);
  const sent = [];
  for (const service of ['orders', 'billing']) {
    const { durable } = await world.producer({ service, subscriptions: 1 });
    for (const id of [undefined, 'a', 'b']) {
      sent.push(`${service} ${id}`);
      await durable.emit('job', sent.at(-1), { id });
    }
  }
  await stall.run(6);
  stall.open();
  expect(stall.started.toSorted()).toEqual(sent.toSorted());
});

it("gives up a key at its handler's timeoutMs, and retries on the other replica", async () => {
  const [stall, done] = [new Stall(), ear()];
  const attemptsAt: number[] = [];
  for (const replica of range(2)) {
    const script = (n: number, context: any) => {
      if (n === 0) attemptsAt.push(replica);
      return n === 0 && context.attempt === 1 ? stall.script(n, context) : done.script(n, context);
    };
    await world.listener('mail', [hears('job', script, { durable: true, timeoutMs: 200 })]);
  }
  const { durable } = await world.producer({
    subscriptions: 1,
    durable: { retry: { attempts: 9, delayMs: 1 } },
  });
  for (const n of range(4)) await durable.emit('job', n, { key: 'k' });
  await drained(durable);
  expect([done.heard, attemptsAt.toSorted()]).toEqual([range(4), [0, 1]]);
  stall.open();
});

it('goes on at the other replica while one hangs on a message that fills its threshold', async () => {
  const [stall, done] = [new Stall(), ear()];
  const script = (data: unknown, context: any) =>
    (typeof data === 'string' ? stall : done).script(data, context);
  for (const _ of range(2))
    await world.listener('mail', [
      hears('job', script, { durable: true, threshold: { bytes: 10_000 } }),
    ]);
  const { durable } = await world.producer({ subscriptions: 1 });
  await durable.emit('job', 'x'.repeat(20_000));
  await stall.run(1);
  for (const n of range(20)) await durable.emit('job', n, { key: n % 2 ? n : undefined });
  await until(() => done.heard.length === 20);
  expect(stall.runs).toHaveLength(1);
  stall.open();
});

it('repeats only the handler that has failed, where two routes of a service hear a message', async () => {
  const exact = ear();
  const wild = ear((_, { attempt }) => attempt < 3 && Promise.reject(new Error('not yet')));
  await world.listener('mail', [
    hears('a.b', exact.script, durably),
    hears('a.*', wild.script, durably),
  ]);
  const { durable } = await world.producer({
    subscriptions: 2,
    durable: { retry: { attempts: 9, delayMs: 1 } },
  });
  await durable.emit('a.b', 1);
  await drained(durable);
  expect([exact.heard, wild.heard]).toEqual([[1], [1, 1, 1]]);
});

it('by default shows a failing message in the backlog, and waits five minutes at most, for about a day', async () => {
  await world.listener('mail', [hears('news', () => Promise.reject(new Error('down')), durably)]);
  const { durable } = await world.producer({ subscriptions: 1 });
  const messageId = await durable.emit('news', 1);
  await until(async () => (await durable.backlogs())[0].retrying === 1);
  const exceptions = `${world.schema}.exceptions`;
  const failAgainAfter = async (attempts: number) => {
    await durable.park({ messageId });
    await world.rows(`update ${exceptions} set attempts = $1, forgiven = 0, state = 'ready'`, [
      attempts,
    ]);
    await world.rows(`select ${world.schema}.fence(s) from ${world.schema}.subscriptions s`);
    const query = `select state, extract(epoch from due_at - now())::float8 as seconds from ${exceptions} where attempts > $1`;
    return await until(async () => (await world.rows(query, [attempts]))[0]);
  };
  const { state, seconds } = await failAgainAfter(398);
  expect([state, seconds > 130, seconds <= 300]).toEqual(['ready', true, true]);
  expect(await failAgainAfter(399)).toMatchObject({ state: 'parked' });
});
