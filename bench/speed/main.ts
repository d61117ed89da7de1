// Usage: npm run bench -- [work...] [--rounds 5] [--seconds 1] [--warm-up 1.5] [--only label] [--seed 1] [--chart file.svg]
import { writeFileSync } from 'node:fs';
import { availableParallelism, machine, type } from 'node:os';
import { parseArgs } from 'node:util';
import { chart } from './chart.js';
import { installPeers } from './peers.js';
import { report, startUpTable, summary, type Rounds } from './report.js';
import { missingBroker, Team, type Measurement, type StartUp } from './team.js';
import { WORKS, type Entry, type Work } from './works.js';

const WAKE_UP_MS = 200;

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    rounds: { type: 'string', default: '5' },
    seconds: { type: 'string', default: '1' },
    'warm-up': { type: 'string', default: '1.5' },
    seed: { type: 'string', default: '1' },
    only: { type: 'string' },
    chart: { type: 'string' },
  },
});
const unknown = positionals.find((name) => !Object.hasOwn(WORKS, name));
if (unknown) throw new Error(`No work "${unknown}". There are: ${Object.keys(WORKS).join(', ')}.`);
const names = positionals.length > 0 ? positionals : Object.keys(WORKS);

const hasPeers = installPeers();
const skipped = new Map<string, string>();
/** Kept from one work to the next. They are idle while another team is measured. */
const teams = new Map<Entry, Team>();

const startUps = new Map<string, StartUp[]>();

function canRun(entry: Entry): boolean {
  const missing = entry.needsPeers && !hasPeers ? 'its package' : missingBroker(entry);
  if (missing) skipped.set(entry.label, `${missing} is not installed`);
  return !missing && new RegExp(flags.only ?? '').test(entry.label);
}

function progress(line: string): void {
  process.stderr.write(process.stderr.isTTY ? `\r\u001b[K${line}` : line && `${line}\n`);
}

/** The entries take turns within each round, so that a change in the machine's mood hits all alike. */
async function run({ title, load, entries }: Work): Promise<Rounds> {
  const rounds = new Map(entries.filter(canRun).map((entry) => [entry, [] as Measurement[]]));
  for (const [entry, team] of teams) {
    if (!rounds.has(entry) && teams.delete(entry)) await team.stop();
  }
  progress(`${title}: starting and warming up`);
  for (const entry of rounds.keys()) {
    if (!teams.has(entry)) {
      const team = new Team(entry, Number(flags.seed));
      teams.set(entry, team);
      const startUp = await team.start();
      if (!entry.burst) startUps.set(entry.label, [...(startUps.get(entry.label) ?? []), startUp]);
    }
    await teams.get(entry)!.measure(load, Number(flags['warm-up']) * 1000);
    await teams.get(entry)!.verify(load);
  }
  for (let round = 1; round <= Number(flags.rounds); round++) {
    progress(`${title}: round ${round} of ${flags.rounds}`);
    for (const [entry, measurements] of rounds) {
      // V8 has shrunk the heap of a process that waited for its turn.
      await teams.get(entry)!.measure(load, WAKE_UP_MS);
      measurements.push(await teams.get(entry)!.measure(load, Number(flags.seconds) * 1000));
    }
  }
  progress('');
  return rounds;
}

const stopAll = () => Promise.all(Array.from(teams.values(), (team) => team.stop()));
for (const signal of ['SIGINT', 'SIGTERM'])
  process.once(signal, () => void stopAll().then(() => process.exit(1)));

try {
  console.log(
    `Node ${process.version}, ${type()} ${machine()}, ${availableParallelism()} cores. Medians of ${flags.rounds} rounds of ${flags.seconds} s.\n`,
  );
  const results = [];
  for (const name of names) {
    const work = WORKS[name]!;
    const rounds = await run(work);
    console.log(`${report(work, rounds)}\n`);
    results.push({ work, rounds });
  }
  console.log(`${startUpTable(startUps)}\n\n${summary(results)}\n`);
  for (const [label, reason] of skipped) console.log(`Skipped ${label}: ${reason}.`);
  if (flags.chart) writeFileSync(flags.chart, chart(results.filter(({ work }) => work.isCharted)));
} finally {
  await stopAll();
}
