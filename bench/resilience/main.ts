/** Overload and failure, with real processes on loopback: what was measured, and what must hold. */
import { arch, availableParallelism, platform } from 'node:os';
import { Argument, Command, InvalidArgumentError } from 'commander';
import { rowPrinter, type Figure, type Row } from './figures.js';
import { badDays } from './rows/bad-days.js';
import { deploy, freeze, kill, rendezvous } from './rows/failure.js';
import { flood } from './rows/flood.js';
import { pipeline, rings, senders, stream, unread } from './rows/overload.js';
import { scarcity } from './rows/scarcity.js';
import { soak } from './rows/soak.js';
import { upload } from './rows/upload.js';
import { Stage } from './stage.js';

const ROWS = {
  flood,
  senders,
  pipeline,
  rings,
  stream: withFixedYoungGeneration(stream),
  unread: withFixedYoungGeneration(unread),
  upload: withFixedYoungGeneration(upload),
  deploy,
  kill,
  freeze,
  rendezvous,
  ...badDays,
  ...scarcity,
};
type Name = keyof typeof ROWS | 'soak';

/** A row that takes this much longer than it means to has hung. */
const PATIENCE_MS = 8 * 60_000;
const print = rowPrinter([11, 46, 40, 24]);

/** V8 grows its young generation for as long as a process is busy. A row that looks for growth would take that for a leak. */
function withFixedYoungGeneration(row: Row): Row {
  return async (stage) => {
    const given = process.env.NODE_OPTIONS ?? '';
    process.env.NODE_OPTIONS = `${given} --max-semi-space-size=16`;
    try {
      return await row(stage);
    } finally {
      process.env.NODE_OPTIONS = given;
    }
  };
}

function parseDuration(text: string): number {
  const [, amount, unit] = /^([1-9]\d{0,3})([sm])$/.exec(text) ?? [];
  if (!amount) throw new InvalidArgumentError('Give seconds or minutes, such as 90s or 10m.');
  return Number(amount) * (unit === 'm' ? 60_000 : 1_000);
}

async function measure(row: Row, limitMs: number): Promise<Figure[]> {
  const stage = new Stage();
  // A child under SIGSTOP cannot see that its parent has gone, so it is ended on the way out.
  const interrupt = (): void => {
    void stage.close();
    process.exit(1);
  };
  process.once('SIGINT', interrupt).once('SIGTERM', interrupt);
  const limit = stage.sleep(limitMs).then(() => {
    throw new Error(`not done after ${limitMs / 1_000} s`);
  });
  try {
    return await Promise.race([row(stage), limit]);
  } catch (error) {
    return [{ name: 'could not be measured', measured: (error as Error).message, passes: false }];
  } finally {
    await stage.close();
    process.off('SIGINT', interrupt).off('SIGTERM', interrupt);
  }
}

async function main(names: Name[], { duration }: { duration: number }): Promise<void> {
  console.log(
    `Node ${process.version}, ${platform()} ${arch()}, ${availableParallelism()} cores\n`,
  );
  print('Row', 'Figure', 'Measured', 'Required', 'Result');
  for (const row of names.length > 0 ? names : (Object.keys(ROWS) as Name[])) {
    const figures = await (row === 'soak'
      ? measure((stage) => soak(stage, duration), duration + PATIENCE_MS)
      : measure(ROWS[row], PATIENCE_MS));
    for (const { name, measured, required = '', passes } of figures) {
      print(row, name, measured, required, passes === undefined ? '' : passes ? 'pass' : 'FAIL');
      if (passes === false) process.exitCode = 1;
    }
  }
}

await new Command('bench:resilience')
  .addArgument(
    new Argument('[rows...]', 'what to run; by default all but the soak').choices([
      ...Object.keys(ROWS),
      'soak',
    ]),
  )
  .option(
    '--duration <time>',
    'how long the soak lasts, such as 90s; by default 10m',
    parseDuration,
  )
  .action((names: Name[], { duration = 600_000 }) => main(names, { duration }))
  .parseAsync();
