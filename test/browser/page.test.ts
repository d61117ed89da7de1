import type { Page } from 'playwright-core';
import { describe, expect, it } from 'vitest';
import { answering } from '../support/handlers.js';
import { ask, range } from '../support/traffic.js';
import { startDashboard } from '../local/tools/dashboard/dashboard.js';
import {
  keepSending,
  PAYLOAD,
  startEnterprise,
  startNetwork,
  startShop,
  startTrouble,
} from '../local/tools/dashboard/network.js';
import { photograph, textsOf, useChromium } from './chromium.js';

const open = useChromium();

async function expectLegible(page: Page) {
  const boxes = await page
    .locator('.service rect')
    .evaluateAll((all) => all.map((box) => box.getBoundingClientRect().toJSON()));
  const overlapping = boxes.filter((a) =>
    boxes.some(
      (b) =>
        a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom,
    ),
  );
  expect(overlapping).toEqual([]);
  expect(Math.min(...boxes.map(({ height }) => height))).toBeGreaterThan(22);
  expect(Math.max(...boxes.map(({ right }) => right))).toBeLessThan(page.viewportSize()!.width);
}

describe('the dashboard’s page', () => {
  it('shows three services, and narrows to a service, a route or a filter', async () => {
    const network = await startNetwork();
    await startShop(network);
    const page = await open((await startDashboard(network.address)).url);

    await textsOf(page, '.service .name').toEqual(['gateway', 'orders', 'payments']);
    await textsOf(page, '.service .count').toEqual(['×1', '×2', '×3']);
    await textsOf(page, '#rendezvous code').toEqual([network.address]);
    await textsOf(page, '.edge-label.flowing').toEqual([expect.stringMatching(/^1[12]\d\/s$/)]);
    await textsOf(page, '.service.failing .name').toEqual(['payments']);
    await expectLegible(page);
    await photograph(page, 'three');

    await page.getByRole('button', { name: /^orders: 2 replicas/ }).press('Enter');
    await textsOf(page, '#routes td button').toEqual(['orders.find', 'orders.place']);
    expect(await page.locator('#replicas p').count()).toBe(2);
    expect(await page.locator('#replicas').innerText()).toMatch(
      /payments-\w+ on (the fast path|ZeroMQ)/,
    );
    await page.getByRole('button', { name: 'orders.place' }).click();
    await textsOf(page, '#scope h2').toEqual(['orders.place']);
    await textsOf(page, '.readout .flowing').toEqual([expect.stringMatching(/^[34]\d\/s$/)]);
    await page.getByRole('button', { name: 'Show all' }).click();
    await page.getByLabel('Filter routes').fill('CHARGE');
    await textsOf(page, '#routes td button').toEqual(['payments.charge']);
  });

  it('shows blocked channels, dead letters, and a service that has left', async () => {
    const network = await startNetwork();
    const { orders, gateway } = await startShop(network);
    await startTrouble(network, orders[0]!);
    const page = await open((await startDashboard(network.address)).url);

    await textsOf(page, '#blocked li > *').toEqual([
      'mail.send',
      '7 waiting',
      'orders → mailer',
      '5 unfinished',
    ]);
    await textsOf(page, '#dead-letters :is(code, b)').toEqual(['mail.bounce', 'HANDLER_FAILED']);
    await textsOf(page, '#routes tr.failing button').toEqual(['mail.bounce', 'payments.charge']);
    expect(await page.content()).not.toContain(PAYLOAD);
    await gateway.close();
    await textsOf(page, '.service.gone .name').toEqual(['gateway']);
    await photograph(page, 'trouble');
  });

  it('fits fifty services, and picks out the neighbours of one', async () => {
    const network = await startNetwork();
    await startTrouble(network, (await startEnterprise(network)).get('notifications')!);
    const page = await open((await startDashboard(network.address)).url);

    await textsOf(page, '.service').toHaveLength(50);
    await textsOf(page, '.edge').toHaveLength(67);
    await textsOf(page, '.service.failing .name').toEqual(['fraud']);
    await expectLegible(page);
    await photograph(page, 'fifty');
    await page.locator('[data-service=mailer]').hover();
    await textsOf(page, '.service:not(.faded) .name').toEqual(['mailer', 'notifications']);
  });

  it('spreads forty receivers of one sender over several columns', async () => {
    const network = await startNetwork();
    const names = range(40).map((index) => `service-${index}`);
    for (const name of names) await network.serve(name, [answering(name, () => 'done')]);
    const { client } = await network.serve('gateway');
    for (const name of names) keepSending(2, () => ask(client, name));
    const page = await open((await startDashboard(network.address)).url);

    await textsOf(page, '.edge').toHaveLength(40);
    await photograph(page, 'star');
    await expectLegible(page);
    expect((await page.locator('#graph').boundingBox())!.height).toBeLessThan(900);
  });

  it('shows names from the network as text', async () => {
    const network = await startNetwork();
    const route = '<img src=x onerror=alert(1)>\u202e';
    await network.serve('<b>bold</b>', [answering(route, () => 'done')]);
    const { client } = await network.serve('__proto__', [answering('self', () => 'done')]);
    for (const pattern of [route, 'self']) keepSending(10, () => ask(client, pattern));
    const page = await open((await startDashboard(network.address)).url);

    await textsOf(page, '.edge').toHaveLength(2);
    await textsOf(page, '.service .name').toEqual(['<b>bold</b>', '__proto__']);
    await textsOf(page, '#routes td button').toContain('<img src=x onerror=alert(1)>\\u202e');
    expect(await page.locator('main img').count()).toBe(0);
  });
});
