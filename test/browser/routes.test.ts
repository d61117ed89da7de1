import { describe, expect, it } from 'vitest';
import { answering } from '../support/handlers.js';
import { ask } from '../support/traffic.js';
import { startDashboard } from '../local/tools/dashboard/dashboard.js';
import { keepSending, startNetwork } from '../local/tools/dashboard/network.js';
import { photograph, textsOf, useChromium } from './chromium.js';

const open = useChromium();
const NAMES = '#routes td button';

/** `web` calls the routes a, b and c of `work`. A route in `broken` fails. */
async function startWork(rates = { a: 2, b: 40, c: 12 }) {
  const network = await startNetwork();
  const broken = new Set<string>();
  const handlers = Object.keys(rates).map((route) =>
    answering(route, () => (broken.has(route) ? Promise.reject(new Error('No.')) : 'done')),
  );
  await network.serve('work', handlers);
  const { client } = await network.serve('web', [], { routeTimeoutMs: 100 });
  await client.waitForRoutes(Object.keys(rates));
  for (const [route, rate] of Object.entries(rates)) keepSending(rate, () => ask(client, route));
  const dashboard = await startDashboard(network.address);
  const page = await open(dashboard.url);
  await textsOf(page, '.edge-label').toHaveLength(1);
  return { network, client, broken, dashboard, page };
}

describe('the dashboard’s routes', () => {
  it('are in order of name, until a column is chosen', async () => {
    const { page } = await startWork();
    await textsOf(page, NAMES).toEqual(['a', 'b', 'c']);

    await page.getByRole('button', { name: 'Rate' }).click();
    await textsOf(page, NAMES).toEqual(['b', 'c', 'a']);
    await textsOf(page, '[aria-sort=descending]').toEqual(['Rate']);
    await page.keyboard.press('Enter');
    await textsOf(page, NAMES).toEqual(['a', 'c', 'b']);
  });

  it('keep the focus on a route, whatever happens to the others', async () => {
    const { page, broken, network } = await startWork();
    await page.getByRole('button', { name: 'a', exact: true }).focus();
    await page.keyboard.press('Tab');
    broken.add('c');
    await network.serve('early', [answering('0', () => 'done')]);
    await textsOf(page, '#routes tr.failing button').toEqual(['c']);
    await textsOf(page, NAMES).toEqual(['a', 'b', 'c', '0']);

    await page.keyboard.press('Enter');
    await textsOf(page, '#scope h2').toEqual(['b']);
    await page.getByLabel('Filter routes').focus();
    await textsOf(page, NAMES).toEqual(['c', '0', 'a', 'b']);
  });

  it('show a route that is called and has no handler', async () => {
    const { page, client } = await startWork();
    keepSending(10, () => ask(client, 'missing'));

    await textsOf(page, '#routes tr.failing :is(button, .errors)').toEqual([
      'missing',
      expect.stringMatching(/^no handler · \d+ waiting$/),
    ]);
    await textsOf(page, '#failures b').toEqual([expect.stringMatching(/^NO_ROUTE ×\d+$/)]);
    await textsOf(page, '#totals .failing :is(dt, span)').toEqual([
      'Errors',
      'of calls',
      'Waiting',
    ]);
    await photograph(page, 'no-handler');
  });

  it('say that a service only sends', async () => {
    const { page } = await startWork();
    await page.locator('[data-service=web]').click();
    await textsOf(page, '#routes').toEqual([expect.stringContaining('web handles no routes')]);
  });

  it('are not plotted with another’s data while the server is down', async () => {
    const { page, dashboard } = await startWork();
    await textsOf(page, '.readout .flowing').toEqual([expect.stringMatching(/\/s$/)]);
    await dashboard.stop();
    await textsOf(page, '.stale #scope h2').toEqual(['All routes']);

    await page.getByRole('button', { name: 'a', exact: true }).click();
    await textsOf(page, '#scope h2').toEqual(['a']);
    await textsOf(page, '.readout .flowing').toEqual(['–']);
  });
});
