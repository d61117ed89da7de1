import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { hears } from '../../../support/scripted.js';
import { range, tell } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';
import { hearsOf, startBridge, useNetwork } from './networks.js';

const [far, near] = [useNetwork('far'), useNetwork('near')];

it('keeps every event, from first to last, for a service beyond a bridge that restarts', async () => {
  const heard: number[] = [];
  const start = () =>
    far.app('mail', [hears('news', (n) => void heard.push(n))], { gracePeriodMs: 5_000 });
  let mail = await start();
  const audit = await far.app('audit', [hears('news', () => {})]);
  await startBridge(far, near, ['news']);
  const web = await near.app('web', [], { restartGraceMs: 60_000 });
  await hearsOf(web, mail, audit);
  let sent = 0;
  for (const _ of range(3)) {
    const progress = { isBack: false };
    const restarting = mail
      .close()
      .then(start)
      .finally(() => (progress.isBack = true));
    while (!progress.isBack) await tell(web.client, 'news', sent++).then(nextTurn);
    mail = await restarting;
    await until(() => web.client.stats().outbox.bytes === 0);
  }
  expect([heard.toSorted((a, b) => a - b), web.deadLetters]).toEqual([range(sent), []]);
});
