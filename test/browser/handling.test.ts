import { PGlite } from '@electric-sql/pglite';
import { DurableHub, DurableModule } from 'nestjs-kino/postgres';
import { describe, expect, it } from 'vitest';
import { startDashboard } from '../local/tools/dashboard/dashboard.js';
import { keepSending, startNetwork, startShop } from '../local/tools/dashboard/network.js';
import { closeLater } from '../support/closing.js';
import { startApp } from '../support/cluster.js';
import { recorded } from '../support/durable.js';
import { answering } from '../support/handlers.js';
import { hears } from '../support/scripted.js';
import { ask, range } from '../support/traffic.js';
import { photograph, textsOf, useChromium } from './chromium.js';

const open = useChromium();
const PHONE = { viewport: { width: 390, height: 760 }, hasTouch: true, isMobile: true };

async function openShop(options?) {
  const network = await startNetwork();
  const shop = await startShop(network);
  const page = await open((await startDashboard(network.address)).url, options);
  await textsOf(page, '.edge').toHaveLength(2);
  return { page, network, ...shop };
}

/** Has the page get each view as `change` leaves it. */
const altering = (page, change) =>
  page.route('**/api/view*', async (route) => {
    const json = await (await route.fetch()).json();
    change(json);
    await route.fulfill({ json });
  });

describe('the dashboard’s page', () => {
  it('shows in red, and above the fold, a listener that went before it started while events wait or are parked', async () => {
    const network = await startNetwork();
    const mail = await network.serve('mail', [
      hears('placed', (n) => (n === 0 ? Promise.reject(new Error('No.')) : n), { durable: true }),
    ]);
    const imports = [
      DurableModule.forRoot({ pglite: closeLater(new PGlite()), retry: { attempts: 1 } }),
    ];
    const shop = closeLater(
      await startApp({
        imports,
        options: { rendezvous: network.address, service: 'shop', gracePeriodMs: 0 },
      }),
    );
    const durable = shop.app.get(DurableHub);
    await recorded(durable, 1);
    await durable.emit('placed', 0);
    await expect.poll(() => durable.parked()).toHaveLength(1);
    await mail.close();
    for (const n of range(3)) await durable.emit('placed', n + 1);

    const page = await open((await startDashboard(network.address)).url);
    await textsOf(page, '#totals .failing:has-text("Waiting") dd').toEqual(['41 parked']);
    await textsOf(page, '.service.failing .name').toEqual(['mail']);
    await textsOf(page, '.edge-label.failing').toEqual(['3 wait']);
    await textsOf(page, '#routes .failing .errors').toEqual(['no handler · 3 waiting · 1 parked']);
    await photograph(page, 'waiting');
  });

  it('names the code that occurs now', async () => {
    const { page } = await openShop();
    const failures = [
      { code: 'PEER_LOST', times: 50, agoMs: 40_000 },
      { code: 'TIMEOUT', times: 3, agoMs: 0 },
    ];
    await altering(page, ({ routes }) => routes.forEach((route) => (route.failures = failures)));
    await textsOf(page, '#routes td.errors').toEqual(
      range(3).map(() => expect.stringContaining('TIMEOUT')),
    );
    await page.unrouteAll({ behavior: 'ignoreErrors' });
  });

  it.each([1_280, 390])(
    'has whole times on every plot after four minutes, at %i px',
    async (width) => {
      const { page } = await openShop({ viewport: { width, height: 760 } });
      await altering(page, (view) => {
        const at = range(250).map((second) => view.at - (249 - second) * 1_000);
        for (const key of Object.keys(view.history))
          if (key !== 'series') view.history[key] = key === 'at' ? at : at.map(() => 1);
      });
      await page.evaluate(`{
      const { fillText, clearRect } = CanvasRenderingContext2D.prototype;
      CanvasRenderingContext2D.prototype.clearRect = function (...area) { this.canvas.times = []; clearRect.apply(this, area); };
      CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
        const half = this.measureText(text).width / 2;
        if (text.includes(':')) this.canvas.times?.push({ text, isWhole: x >= half && x + half <= this.canvas.width });
        fillText.call(this, text, x, y);
      };
    }`);
      const secondsOf = ({ text }) =>
        text.split(':').reduce((sum, part) => 60 * sum + Number(part), 0);
      const plots = async () =>
        (
          await page.locator('canvas').evaluateAll((all) => all.map((canvas) => canvas.times ?? []))
        ).map(
          (times) =>
            times.length >= 2 &&
            times.every(({ isWhole }) => isWhole) &&
            (secondsOf(times.at(-1)) - secondsOf(times[0]) + 86_400) % 86_400,
        );
      await expect.poll(plots).toEqual([249, 249, 249, 249]);
      await page.unrouteAll({ behavior: 'ignoreErrors' });
    },
  );

  it('deselects a service that is tapped twice, and shows the plot of a route that is tapped', async () => {
    const { page, network, gateway } = await openShop(PHONE);
    const payments = page.locator('[data-service=payments]');
    await payments.tap();
    await textsOf(page, '.service.faded .name').toEqual(['gateway']);
    await payments.tap();
    await textsOf(page, '.service.faded').toEqual([]);

    await page.locator('#routes tr', { hasText: 'orders.find' }).tap();
    await textsOf(page, '#scope h2').toEqual(['orders.find']);
    const { y, height } = (await page.locator('#plots figure').first().boundingBox())!;
    expect([y >= 0, y + height <= PHONE.viewport.height]).toEqual([true, true]);
    await network.serve('audit', [
      answering('audit.write', () => Promise.reject(new Error('No.'))),
    ]);
    keepSending(10, () => ask(gateway.client, 'audit.write'));
    await textsOf(page, '#routes tbody tr:first-child .route').toEqual(['audit.write']);
  });

  it('has a way back from a sorted column to the failing routes first', async () => {
    const { page } = await openShop();
    const [first, back] = [
      '#routes tbody tr:first-child .route',
      page.getByRole('button', { name: 'Failing first' }),
    ];
    await textsOf(page, first).toEqual(['payments.charge']);
    expect(await back.isVisible()).toBe(false);
    await page.locator('[data-column=route]').click();
    await textsOf(page, first).toEqual(['orders.find']);
    await back.click();
    await textsOf(page, first).toEqual(['payments.charge']);
  });

  it('keeps a focused row clear of the headings, and tells a focused box from a selected one', async () => {
    const { page, network } = await openShop();
    await network.serve(
      'many',
      range(40).map((n) => answering(`many.${n}`, () => n)),
    );
    await textsOf(page, '#routes tbody tr').toHaveLength(43);
    await page.locator('#routes tbody button').last().focus();
    for (const _ of range(30)) {
      await page.keyboard.press('Shift+Tab');
      const [row, headings] = [
        await page.locator(':focus').boundingBox(),
        await page.locator('#routes thead').boundingBox(),
      ];
      expect(row!.y).toBeGreaterThanOrEqual(headings!.y + headings!.height);
    }
    await page.locator('[data-service=gateway]').press('Enter');
    await page.keyboard.press('Tab');
    const strokeOf = (selector) =>
      page.locator(`${selector} rect`).evaluate((rect) => getComputedStyle(rect).strokeWidth);
    expect(await strokeOf('.service:focus')).not.toBe(
      await strokeOf('.service[aria-pressed=true]'),
    );
  });
});
