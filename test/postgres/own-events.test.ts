import { expect, it } from 'vitest';
import { openDatabase } from '../../lib/features/durable/database.js';
import { Reports } from '../../lib/features/durable/reports.js';
import { closeLater } from '../support/closing.js';
import { POSTGRES_URL, useDurable } from '../support/durable.js';
import { startFixture, type Child } from '../support/processes.js';
import { range } from '../support/traffic.js';
import { until } from '../support/waiting.js';

const world = useDurable();

async function jobs(emits: string[]) {
  const children: Child[] = [];
  const reports = new Reports(
    closeLater(await openDatabase({ connectionString: POSTGRES_URL })),
    world.schema,
  );
  return {
    reports,
    async start() {
      const settings = {
        rendezvous: world.cluster.options.rendezvous,
        connectionString: POSTGRES_URL,
        schema: world.schema,
      };
      const child = startFixture('durable-jobs', { ...settings, emits });
      children.push(child);
      await child.report('ready');
      return child;
    },
    runs: () =>
      children
        .flatMap(({ stdout }) => stdout.map((line) => JSON.parse(line)))
        .filter(({ report }) => report === 'ran')
        .map(({ value }) => value),
    isDone: async () => (await reports.backlogs({})).every(({ backlog }) => backlog === 0),
  };
}

it.each([1, 2])(
  'runs an own event once though it blocks the loop for 7 s, with %i replicas',
  async (replicas) => {
    const { start, runs, isDone } = await jobs(['block']);
    const [first] = await Promise.all(range(replicas).map(start));
    first.signal('SIGUSR2');
    await until(() => runs().length > 0);
    await until(isDone, 40_000);
    expect(runs()).toEqual(['block']);
  },
  60_000,
);

it('parks an own event that crashes its producer, and finishes the others', async () => {
  const others = range(20).map(String);
  const { start, runs, isDone, reports } = await jobs(['crash', ...others]);
  let child = await start();
  child.signal('SIGUSR2');
  for (let hasExited = false; ; hasExited = false) {
    void child.exited.then(() => (hasExited = true));
    await until(
      async () => hasExited || ((await reports.parked({}, 1)).length > 0 && (await isDone())),
      30_000,
    );
    if (!hasExited) break;
    child = await start();
  }
  const stored = await world.rows(
    `select convert_from(payload, 'UTF8')::json as job from ${world.schema}.log`,
  );
  expect(new Set(runs())).toEqual(new Set(stored.map(({ job }) => job)));
  expect(await reports.parked({}, 9)).toMatchObject([
    { attempts: 0, error: expect.stringContaining('died 3 times') },
  ]);
}, 120_000);
