// Durable events on PostgreSQL, beside RabbitMQ, two job queues and a plain outbox. It starts the servers itself.
// npm run bench:durable -- --rounds 3 --only drain,latency
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { installPeers } from '../speed/peers.js';
import { PostgresServer } from '../support/postgres-server.js';
import { quantile } from '../support/quantile.js';
import type { Kind } from './contenders.js';
import { RabbitServer } from './rabbit-server.js';
import {
  besideBacklog,
  drainRate,
  idleLatencyMs,
  rateAfterMany,
  transactionRates,
  walBytes,
  type Servers,
} from './rows.js';

const { values } = parseArgs({
  options: {
    rounds: { type: 'string', default: '3' },
    events: { type: 'string', default: '100000' },
    backlog: { type: 'string', default: '1000000' },
    only: { type: 'string' },
  },
});
const [rounds, events, backlog] = [values.rounds, values.events, values.backlog].map(Number) as [
  number,
  number,
  number,
];
if (
  ![rounds, events, backlog].every((count) => Number.isInteger(count) && count > 0) ||
  events % 1_000 !== 0
)
  throw new Error(
    '--rounds and --backlog take whole numbers above 0, and --events whole thousands.',
  );

const transactions = events / 5;
const whole = (value: number): string => Math.round(value).toLocaleString('en');
const median = (samples: readonly number[]): number => quantile([...samples], 0.5);
const row = (...cells: string[]): void => console.log(`| ${cells.join(' | ')} |`);

function heading(...cells: string[]): void {
  console.log();
  row(...cells);
  row(...cells.map((_, index) => (index === 0 ? '---' : '--:')));
}

/** Measures the contenders in turn, round after round, and prints each one's median as a multiple of the first's. */
async function compare(
  cells: [string, string, string],
  contenders: Record<string, () => Promise<number>>,
): Promise<void> {
  const samples = Object.keys(contenders).map((): number[] => []);
  for (let round = 0; round < rounds; round++)
    for (const [index, measure] of Object.values(contenders).entries())
      samples[index]!.push(await measure());
  heading(...cells);
  for (const [index, name] of Object.keys(contenders).entries()) {
    const own = samples[index]!;
    const range = `${whole(Math.min(...own))} to ${whole(Math.max(...own))}`;
    row(name, `${whole(median(own))} (${range})`, (median(own) / median(samples[0]!)).toFixed(2));
  }
}

const TABLES: Record<string, (servers: Servers) => Promise<void>> = {
  drain: (servers) =>
    compare([`Draining ${whole(events)} events`, 'A second', 'Times RabbitMQ'], {
      RabbitMQ: () => drainRate(servers, 'rabbit', events, 0),
      kino: () => drainRate(servers, 'kino', events, 0),
      'kino, each with a key of its own': () => drainRate(servers, 'kino', events, events),
      'kino, in order of 1,000 keys': () => drainRate(servers, 'kino', events, 1_000),
    }),

  async queues(servers) {
    const handled =
      (kind: Kind, keys = 0) =>
      async () =>
        (await transactionRates(servers, kind, transactions, keys)).handled;
    await compare(['From 32 writers to the handler', 'A second', 'Times graphile-worker'], {
      'graphile-worker': handled('graphile-worker'),
      'pg-boss': handled('pg-boss'),
      kino: handled('kino'),
      'kino, each with a key of its own': handled('kino', transactions),
    });
  },

  async commits(servers) {
    for (const commitMs of [0, 10]) {
      const count = commitMs ? transactions / 2 : transactions;
      const committed =
        (kind: Kind, keys = 0) =>
        async () =>
          (await transactionRates(servers, kind, count, keys, commitMs)).committed;
      await compare(
        [commitMs ? `Commits of ${commitMs} ms` : 'Fast commits', 'A second', 'Times the outbox'],
        {
          'A plain outbox insert': committed('outbox'),
          'kino, with delivery running': committed('kino'),
          'The same, with a key': committed('kino', count),
        },
      );
    }
  },

  async latency(servers) {
    heading('To the handler, when idle', 'Median, ms', 'p99, ms');
    for (const [name, kind] of [
      ['RabbitMQ, from publishing', 'rabbit'],
      ['kino, from sending `COMMIT`', 'kino'],
    ] as const) {
      const samples = await idleLatencyMs(servers, kind);
      row(name, ...[0.5, 0.99].map((at) => quantile(samples, at).toFixed(1)));
    }
  },

  async wal(servers) {
    for (const keys of [0, 1_000]) {
      await compare([keys ? 'WAL, over 1,000 keys' : 'WAL', 'Bytes for each event', 'Times one'], {
        'One subscription': () => walBytes(servers, 1, transactions / 2, keys),
        'Ten subscriptions': () => walBytes(servers, 10, transactions / 2, keys),
      });
    }
  },

  snapshot: (servers) =>
    compare(['After 100,000 events, over 1,000 keys', 'A second', 'Of the usual'], {
      'As usual': () => rateAfterMany(servers, false, transactions, 1_000),
      'While a snapshot is held': () => rateAfterMany(servers, true, transactions, 1_000),
    }),

  async backlog(servers) {
    const { rates, usage, figuresMs } = await besideBacklog(servers, transactions, backlog);
    heading(
      '199 listeners are down',
      "Another's events a second",
      "The producer's heap, MiB",
      'Resident, MiB',
    );
    for (const [index, name] of ['With little backlog', `With ${whole(backlog)} each`].entries())
      row(
        name,
        whole(rates[index]!),
        whole(usage[index]!.heap / 2 ** 20),
        whole(usage[index]!.rss / 2 ** 20),
      );
    console.log(`\nThe backlog figures of those 200 take ${median(figuresMs).toFixed(0)} ms.`);
  },
};

const names = values.only?.split(',') ?? Object.keys(TABLES);
if (!names.every((name) => name in TABLES))
  throw new Error(`--only takes some of: ${Object.keys(TABLES).join()}.`);
if (!installPeers()) throw new Error('Cannot install the other contenders.');

const postgres = await PostgresServer.create();
try {
  const rabbit = names.some((name) => ['drain', 'latency'].includes(name))
    ? await RabbitServer.create()
    : undefined;
  try {
    console.log(`Node ${process.version}, ${availableParallelism()} cores, ${rounds} rounds.`);
    for (const name of names)
      await TABLES[name]!({ postgres: postgres.url, rabbit: rabbit?.url ?? '' });
  } finally {
    await rabbit?.close();
  }
} finally {
  await postgres.close();
}
