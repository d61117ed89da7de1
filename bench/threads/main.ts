// A CPU-bound handler on the main thread, on one worker thread and on two.
// npm run bench:threads -- --rounds 9 --seconds 2
import { availableParallelism, cpus, loadavg } from 'node:os';
import { parseArgs } from 'node:util';
import { ClientKino } from 'nestjs-kino';
import { quantile } from '../support/quantile.js';
import { startApp } from './app.js';
import { CALLERS, runRound, type Round } from './round.js';

const TARGET_RATIO = 1.6;
const WARM_UP_MS = 500;

const { values } = parseArgs({
  options: { rounds: { type: 'string', default: '9' }, seconds: { type: 'string', default: '2' } },
});
const [roundCount, seconds] = [Number(values.rounds), Number(values.seconds)];
if (!(Number.isInteger(roundCount) && roundCount > 0 && seconds > 0)) {
  throw new Error('--rounds takes a whole number above 0, and --seconds a number above 0.');
}

async function contender(name: string, threads: number) {
  const app = await startApp(threads);
  const client = app.get(ClientKino);
  await runRound(client, WARM_UP_MS);
  return { name, app, client, rounds: [] as Round[] };
}

/** The median, and the range. */
function spread(samples: number[], digits: number): string {
  const [median, least, most] = [0.5, 0, 1].map((at) => quantile(samples, at).toFixed(digits));
  return `${median} (${least} to ${most})`;
}

console.log(
  `Node ${process.version}, ${availableParallelism()} cores of ${cpus()[0]?.model}, load ` +
    `${loadavg()[0]!.toFixed(2)}. ${roundCount} rounds of ${seconds} s, ${CALLERS} callers.\n`,
);
const main = await contender('Main thread', 0);
const one = await contender('1 worker thread', 1);
const two = await contender('2 worker threads', 2);
const contenders = [main, one, two];

// Interleaved, and in alternating order, so that a change in the machine's speed affects all alike.
for (let round = 0; round < roundCount; round++) {
  for (const { client, rounds } of round % 2 ? contenders.toReversed() : contenders) {
    rounds.push(await runRound(client, seconds * 1000));
  }
}

console.log('| Handler on | Jobs a second | Ping p50, ms | Ping p99, ms | Ping max, ms |');
console.log('| --- | --- | --- | --- | --- |');
for (const { name, app, rounds } of contenders) {
  const rates = rounds.map(({ jobsPerSecond }) => jobsPerSecond);
  const pings = rounds.flatMap(({ pingsMs }) => pingsMs);
  const latencies = [0.5, 0.99, 1].map((at) => quantile(pings, at).toFixed(1));
  console.log(`| ${[name, spread(rates, 0), ...latencies].join(' | ')} |`);
  await app.close();
}

const ratios = two.rounds.map((round, at) => round.jobsPerSecond / one.rounds[at]!.jobsPerSecond);
const verdict = quantile(ratios, 0.5) >= TARGET_RATIO ? 'met' : 'missed';
console.log(`\nTwo threads over one: ${spread(ratios, 2)}. Target ${TARGET_RATIO}: ${verdict}.`);
