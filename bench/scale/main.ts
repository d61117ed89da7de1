/** A rendezvous cluster and large networks, with real processes and a secret, on loopback. */
import { arch, availableParallelism, platform } from 'node:os';
import { Argument, Command } from 'commander';
import { rowPrinter, type Figure } from '../resilience/figures.js';
import { access, crowd, failover, peers, routes } from './rows.js';
import { Site } from './site.js';

const ROWS = {
  failover,
  crowd10: (site: Site) => crowd(site, 10),
  crowd200: (site: Site) => crowd(site, 200),
  routes,
  peers,
  access,
};
type Name = keyof typeof ROWS;

/** A row that takes this long has hung. */
const LIMIT_MS = 180_000;
const print = rowPrinter([9, 42, 22, 12]);

async function measure(name: Name): Promise<Figure[]> {
  const site = new Site();
  const limit = site.sleep(LIMIT_MS).then(() => {
    throw new Error(`not done after ${LIMIT_MS / 1_000} s`);
  });
  try {
    return await Promise.race([site.start().then(() => ROWS[name](site)), limit]);
  } catch (error) {
    return [{ name: 'could not be measured', measured: (error as Error).message, passes: false }];
  } finally {
    await site.close();
  }
}

async function main(chosen: Name[]): Promise<void> {
  console.log(
    `Node ${process.version}, ${platform()} ${arch()}, ${availableParallelism()} cores\n`,
  );
  print('Row', 'Figure', 'Measured', 'Required', 'Result');
  for (const row of chosen.length > 0 ? chosen : (Object.keys(ROWS) as Name[])) {
    for (const { name, measured, required = '', passes } of await measure(row)) {
      print(row, name, measured, required, passes === undefined ? '' : passes ? 'pass' : 'FAIL');
      if (passes === false) process.exitCode = 1;
    }
  }
}

await new Command('bench:scale')
  .addArgument(new Argument('[rows...]', 'what to run; by default all').choices(Object.keys(ROWS)))
  .action(main)
  .parseAsync();
