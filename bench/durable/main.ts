// Durable events on PostgreSQL, beside Nest's RabbitMQ transport. It starts both servers itself.
// npm run bench:durable -- --rounds 3
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { installPeers } from '../speed/peers.js';
import { PostgresServer } from '../support/postgres-server.js';
import { quantile } from '../support/quantile.js';
import { RabbitServer } from './rabbit-server.js';
import { drainRate, idleLatencyMs, besideBacklog, type Servers } from './rows.js';

const { values } = parseArgs({
  options: {
    rounds: { type: 'string', default: '3' },
    events: { type: 'string', default: '50000' },
    backlog: { type: 'string', default: '1000000' },
  },
});
const [rounds, events, backlog] = [values.rounds, values.events, values.backlog].map(Number) as [
  number,
  number,
  number,
];
if (![rounds, events, backlog].every((count) => Number.isInteger(count) && count > 0))
  throw new Error('--rounds, --events and --backlog take whole numbers above 0.');
if (!installPeers()) throw new Error('Cannot install the client of RabbitMQ.');

const whole = (value: number): string => Math.round(value).toLocaleString('en');
const spread = (samples: number[]): string =>
  `${whole(quantile(samples, 0.5))} (${whole(quantile(samples, 0))} to ${whole(quantile(samples, 1))})`;
const row = (...cells: string[]): void => console.log(`| ${cells.join(' | ')} |`);

async function compareDrains(servers: Servers): Promise<void> {
  const contenders = [
    { name: 'RabbitMQ', kind: 'rabbit', keys: 0 },
    { name: 'kino', kind: 'kino', keys: 0 },
    { name: 'kino, each with a key of its own', kind: 'kino', keys: events },
    { name: 'kino, in order of 1,000 keys', kind: 'kino', keys: 1_000 },
  ] as const;
  const rates = contenders.map((): number[] => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, { kind, keys }] of contenders.entries())
      rates[index]!.push(await drainRate(servers, kind, events, keys));
  }
  row(`Draining ${whole(events)} events`, 'A second', 'Times RabbitMQ');
  row('---', '---', '---');
  for (const [index, { name }] of contenders.entries()) {
    const ratio = quantile(rates[index]!, 0.5) / quantile(rates[0]!, 0.5);
    row(name, spread(rates[index]!), ratio.toFixed(2));
  }
}

async function compareLatencies(servers: Servers): Promise<void> {
  row('To the handler, when idle', 'Median, ms', 'p99, ms');
  row('---', '---', '---');
  for (const [name, kind] of [
    ['RabbitMQ, from publishing', 'rabbit'],
    ['kino, from sending COMMIT', 'kino'],
  ] as const) {
    const samples = await idleLatencyMs(servers, kind);
    row(name, ...[0.5, 0.99].map((at) => quantile(samples, at).toFixed(1)));
  }
}

async function compareBacklogs(servers: Servers): Promise<void> {
  const [without, beside] = await besideBacklog(servers, { rounds, events: events / 2, backlog });
  row(
    'A listener is down',
    "The other's events a second",
    "The producer's heap, MiB",
    'Resident, MiB',
  );
  row('---', '---', '---', '---');
  for (const [name, { rates, usage }] of [
    ['With no backlog', without],
    [`With ${whole(backlog)}`, beside],
  ] as const)
    row(name, spread(rates), whole(usage.heap / 2 ** 20), whole(usage.rss / 2 ** 20));
  console.log(
    `\nBeside the backlog: ${(quantile(beside.rates, 0.5) / quantile(without.rates, 0.5)).toFixed(2)} of the rate.`,
  );
}

const postgres = await PostgresServer.create();
try {
  const rabbit = await RabbitServer.create();
  try {
    console.log(`Node ${process.version}, ${availableParallelism()} cores, ${rounds} rounds.`);
    for (const table of [compareDrains, compareLatencies, compareBacklogs]) {
      console.log();
      await table({ postgres: postgres.url, rabbit: rabbit.url });
    }
  } finally {
    await rabbit.close();
  }
} finally {
  await postgres.close();
}
