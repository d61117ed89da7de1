import { expect, it } from 'vitest';
import { Log } from '../../../../lib/core/runtime/log.js';
import { VirtualTime } from '../../../simulation/virtual-time.js';
import { logs, recordingLogger } from '../../../support/logs.js';
import { range } from '../../../support/traffic.js';

it('counts the warnings that it held back, though no further one comes', async () => {
  const clock = new VirtualTime();
  const log = new Log(recordingLogger, clock);
  for (const n of range(40)) log.warnSparingly('lost', `Lost ${n}.`);
  await clock.run(4_999);
  expect(logs).toEqual(['warn: Lost 0.']);
  await clock.run(60_000);
  expect(logs).toEqual(['warn: Lost 0.', 'warn: Lost 39. (38 more like it since the last line)']);
});

it('accounts for every warning, however many topics there are', async () => {
  const clock = new VirtualTime();
  const log = new Log(recordingLogger, clock);
  for (const n of range(3_000)) {
    log.warnSparingly(`topic ${n % 200}`, 'Lost one.');
    await clock.run(10);
  }
  log.close();
  const counts = logs.map((line) => 1 + Number(/(\d+) more/.exec(line)?.[1] ?? 0));
  expect(counts.reduce((sum, count) => sum + count)).toBe(3_000);
  expect(logs.length).toBeLessThan(600);
});
