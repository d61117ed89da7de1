import { describe, expect, it } from 'vitest';
import { closeLater } from '../support/closing.js';
import { startRendezvous } from '../support/cluster.js';
import { startDashboard, TOKEN } from '../local/tools/dashboard/dashboard.js';
import { startNetwork, startShop } from '../local/tools/dashboard/network.js';
import { photograph, textsOf, useChromium } from './chromium.js';

const open = useChromium();

describe('the dashboard’s page, with little to show', () => {
  it('says that there are no services, until one joins', async () => {
    const network = await startNetwork();
    const page = await open((await startDashboard(network.address)).url);

    await textsOf(page, '#graph strong').toEqual(['No services yet']);
    await photograph(page, 'empty');
    await network.serve('orders');
    await textsOf(page, '.service .name').toEqual(['orders']);
  });

  it('goes on measuring through a rendezvous outage', async () => {
    const network = await startNetwork();
    await startShop(network);
    const dashboard = await startDashboard(network.address);
    const page = await open(dashboard.url);
    await textsOf(page, '.edge').toHaveLength(2);

    await network.rendezvous.close();
    await textsOf(page, '#rendezvous').toEqual(['No rendezvous leader']);
    await textsOf(page, '#notice b').toEqual([expect.stringContaining(network.address)]);
    const since = Date.now();
    await dashboard.viewWhen(
      ({ history }) => history.at.at(-2)! > since && history.perSecond.at(-1),
    );
    await photograph(page, 'outage');
    closeLater(await startRendezvous({ listen: network.address }));
    await textsOf(page, '#rendezvous code').toEqual([network.address]);
    await textsOf(page, '#notice').toEqual(['']);
  });

  it('marks its picture as old while its server is gone, and recovers', async () => {
    const network = await startNetwork();
    await network.serve('orders');
    const dashboard = await startDashboard(network.address);
    const page = await open(dashboard.url);
    await textsOf(page, '.service .name').toEqual(['orders']);

    await dashboard.stop();
    await textsOf(page, '#notice b').toEqual(['The dashboard’s server does not answer.']);
    await textsOf(page, '.stale .service .name').toEqual(['orders']);
    await photograph(page, 'gone');
    await startDashboard(network.address, { listen: dashboard.address });
    await textsOf(page, 'main:not(.stale) .service .name').toEqual(['orders']);
  });

  it('asks for the token, and remembers it across a reload', async () => {
    const network = await startNetwork();
    await network.serve('orders');
    const { url } = await startDashboard(network.address, { env: { KINO_DASHBOARD_TOKEN: TOKEN } });
    const page = await open(url);
    const enter = async (token: string) => {
      await page.getByLabel('needs its token').fill(token);
      await page.getByRole('button', { name: 'Open' }).click();
    };

    await enter('wrong');
    await textsOf(page, '#notice b').toEqual(['Wrong token.']);
    expect(await page.getByLabel('needs its token').inputValue()).toBe('');
    await enter(TOKEN);
    await textsOf(page, '.service .name').toEqual(['orders']);
    await page.reload();
    await textsOf(page, '.service .name').toEqual(['orders']);
    expect(page.url()).toBe(url);
  });
});
