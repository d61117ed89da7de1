import { PGlite } from '@electric-sql/pglite';
import { DurableHub, DurableModule } from 'nestjs-kino/postgres';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { closeLater } from '../support/closing.js';
import { startApp } from '../support/cluster.js';
import { recorded } from '../support/durable.js';
import { hears } from '../support/scripted.js';
import { range } from '../support/traffic.js';
import { startDashboard } from '../local/tools/dashboard/dashboard.js';
import { startNetwork } from '../local/tools/dashboard/network.js';
import { photograph, textsOf, useChromium } from './chromium.js';

const HOSTILE = `<img src=x onerror=alert(1)>${'W'.repeat(60)}`;

const open = useChromium();
let pglite: PGlite;
beforeAll(async () => void (pglite = await PGlite.create()), 120_000);
afterAll(() => pglite.close());

async function startProducer(rendezvous: string) {
  const imports = [DurableModule.forRoot({ pglite, retry: { attempts: 1 } })];
  const options = { rendezvous, service: 'orders', gracePeriodMs: 0 };
  const app = closeLater(await startApp({ imports, options }));
  return { ...app, durable: app.app.get(DurableHub) };
}

describe('the dashboard’s card of durable backlogs', () => {
  it('shows a producer once, with its trouble first, and keeps it when it has gone', async () => {
    const network = await startNetwork();
    const durably = { durable: true };
    await network.serve('mail', [
      hears('orders.cancelled', () => {}, durably),
      hears(HOSTILE, () => Promise.reject(new Error('No.')), durably),
    ]);
    const billing = await network.serve('billing', [hears('orders.placed', () => {}, durably)]);
    const page = await open((await startDashboard(network.address)).url);
    const card = page.getByRole('heading', { name: 'Durable backlogs' });
    await textsOf(page, '.service .name').toEqual(['billing', 'mail']);
    expect(await card.isVisible()).toBe(false);

    const replicas = [await startProducer(network.address), await startProducer(network.address)];
    const { durable } = replicas[0]!;
    await recorded(durable, 3);
    await billing.close();
    await durable.emit(HOSTILE, {});
    await durable.emit('orders.unheard', {});
    for (const index of range(3)) await durable.emit('orders.placed', index);
    // The messages are made two hours old in the table, so that the test need not wait for them to age.
    await expect
      .poll(async () => {
        const { affectedRows } = await pglite.query(
          `update kino.log set created_at = now() - interval '2 hours'`,
        );
        return affectedRows;
      })
      .toBe(5);

    await textsOf(page, '#backlogs td').toEqual(
      [
        [HOSTILE, 'orders', 'mail', '0', '–', '1'],
        ['orders.unheard', 'orders', '(none)', '0', '–', '1'],
        ['orders.placed', 'orders', 'billing', '3', '2 h', '0'],
        ['orders.cancelled', 'orders', 'mail', '0', '–', '0'],
      ].flat(),
    );
    await textsOf(page, '#backlogs tr.failing code').toEqual([HOSTILE, 'orders.unheard']);
    await textsOf(page, '#backlogs tr.blocked code').toEqual(['orders.placed']);
    expect([await card.isVisible(), await page.locator('main img').count()]).toEqual([true, 0]);
    await page.setViewportSize({ width: 1280, height: 860 });
    await photograph(page, 'backlogs-1280');

    for (const replica of replicas) await replica.close();
    await textsOf(page, '#backlogs .stale small').toEqual(
      range(4).map(() => expect.stringMatching(/^stale \d/)),
    );
    await page.setViewportSize({ width: 360, height: 740 });
    const overflowing = () =>
      page
        .locator('html, #backlogs, #backlogs :is(th, td)')
        .evaluateAll((all) => all.filter((each) => each.scrollWidth > each.clientWidth).length);
    await expect.poll(overflowing).toBe(0);
    await photograph(page, 'backlogs-360');
  });
});
