import type { Page } from 'playwright-core';
import { describe, expect, it } from 'vitest';
import { answering } from '../support/handlers.js';
import { ask } from '../support/traffic.js';
import { startDashboard } from '../local/tools/dashboard/dashboard.js';
import { keepSending, startNetwork } from '../local/tools/dashboard/network.js';
import { photograph, textsOf, useChromium } from './chromium.js';

const open = useChromium();

/** Who sends to whom in the sample app: a chain, with events and undo messages that run back. */
const SAMPLE = {
  gateway: ['orders'],
  orders: ['stock'],
  stock: ['payments', 'stock'],
  payments: ['shipping', 'stock', 'gateway'],
  shipping: ['orders', 'gateway', 'notifications'],
  notifications: [],
};
const EDGES = Object.values(SAMPLE).flat().length;

async function openSample() {
  const network = await startNetwork();
  for (const [service, receivers] of Object.entries(SAMPLE)) {
    const handle = () => (service === 'payments' ? Promise.reject(new Error('No.')) : 'done');
    const { client } = await network.serve(service, [answering(`${service}.handle@1`, handle)]);
    for (const to of receivers) keepSending(4, () => ask(client, `${to}.handle@1`));
  }
  const page = await open((await startDashboard(network.address)).url);
  await textsOf(page, '.edge-label').toHaveLength(EDGES);
  return page;
}

async function resize(page: Page, width: number) {
  await page.setViewportSize({ width, height: 768 });
  await page.evaluate('new Promise(requestAnimationFrame)');
}

/** The arrows that pass behind a box or another's rate, or that do not pass through their own. */
function muddledArrows(page: Page) {
  return page.locator('#graph svg').evaluate((graph) => {
    const all = (selector: string) => [...graph.querySelectorAll(selector)];
    return all('.edge').flatMap((edge) => {
      const line = edge.querySelector('.line');
      const points = Array.from({ length: Math.floor(line.getTotalLength()) }, (_, length) =>
        line.getPointAtLength(length).matrixTransform(line.getScreenCTM()),
      );
      const crossed = all('.service, .edge-label').filter((each) => {
        const { left, right, top, bottom } = each.querySelector('rect').getBoundingClientRect();
        return points.some(
          ({ x, y }) => x > left + 2 && x < right - 2 && y > top + 2 && y < bottom - 2,
        );
      });
      const keys = crossed.map(({ dataset }) => dataset.key);
      return keys.length === 1 && keys[0] === edge.dataset.key
        ? []
        : `${edge.dataset.key}: ${keys}`;
    });
  });
}

describe('the dashboard’s page, with the sample’s services', () => {
  it('fits each window, with arrows that pass no box and carry their own rates', async () => {
    const page = await openSample();
    for (const width of [360, 390, 768, 1280, 1366, 1920]) {
      await resize(page, width);
      await photograph(page, `sample-${width}`);
      expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(width);
      const overflows = await page
        .locator('#graph, #routes')
        .evaluateAll((all) => all.map((each) => each.scrollWidth - each.clientWidth));
      expect({ width, overflows }).toEqual({ width, overflows: [0, 0] });
      const { y, height } = (await page.locator('#graph svg').boundingBox())!;
      if (width >= 1280)
        expect({ width, isInView: y + height <= 768 }).toEqual({ width, isInView: true });
      expect({ width, muddled: await muddledArrows(page) }).toEqual({ width, muddled: [] });
    }
  });

  it('has a route’s whole name beside its errors on a phone', async () => {
    const page = await openSample();
    await resize(page, 360);
    const row = page.locator('#routes tr.failing', { hasText: 'payments.handle@1' });
    await expect.poll(() => row.locator('.errors').textContent()).toMatch(/HANDLER_FAILED/);

    const cells = row.locator('button, .errors');
    const [name, errors] = await cells.evaluateAll((all) =>
      all.map((cell) => ({
        ...cell.getBoundingClientRect().toJSON(),
        isCut: cell.scrollWidth > cell.clientWidth,
      })),
    );
    expect([name.isCut, errors.isCut]).toEqual([false, false]);
    expect(errors.top).toBeLessThan(name.bottom);
    expect(errors.right).toBeLessThan(360);
  });

  it('does not fade the box that has the focus', async () => {
    const page = await openSample();
    await page.locator('[data-service=orders]').press('Enter');
    await page.keyboard.press('Tab');

    await textsOf(page, '.faded:focus .name').toEqual(['payments']);
    expect(await page.evaluate('getComputedStyle(document.activeElement).opacity')).toBe('1');
  });
});
