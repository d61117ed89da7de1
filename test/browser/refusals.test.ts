import { expect, it } from 'vitest';
import { startDashboard } from '../local/tools/dashboard/dashboard.js';
import { GuardedNetwork, SECRET } from '../support/access.js';
import { ask } from '../support/traffic.js';
import { failureOf } from '../support/waiting.js';
import { photograph, textsOf, useChromium } from './chromium.js';

const HOSTILE = '<img src=x onerror=alert(1)>';

const open = useChromium();

it('shows what the access file has refused, as text', async () => {
  const network = await GuardedNetwork.start({ ops: { inspect: true }, orders: {} });
  const { client } = await network.app('orders');
  const env = { KINO_SECRET: SECRET, KINO_CREDENTIAL: network.credentials.ops.reveal() };
  const page = await open((await startDashboard(network.address, { env })).url);
  await textsOf(page, '#refusals p').toEqual(['The access file allows all that has been tried.']);
  await failureOf(ask(client, HOSTILE));
  await textsOf(page, '#refusals code').toEqual([`orders send ${HOSTILE}`]);
  expect(await page.locator('main img').count()).toBe(0);
  await photograph(page, 'refusals');
});
