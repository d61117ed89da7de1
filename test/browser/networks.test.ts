import { describe, expect, it } from 'vitest';
import { startBridges } from '../local/features/relay/networks.js';
import {
  electedAmong,
  freeAddresses,
  startMembers,
  startNode,
} from '../local/core/rendezvous/members.js';
import { answering } from '../support/handlers.js';
import { ask } from '../support/traffic.js';
import { startDashboard } from '../local/tools/dashboard/dashboard.js';
import { keepSending, startNetwork } from '../local/tools/dashboard/network.js';
import { photograph, textsOf, useChromium } from './chromium.js';

const open = useChromium();
const secret = 'a secret that only this test uses';

describe('the dashboard’s page, in a network', () => {
  it('with a secret, shows its traffic and never the secret', async () => {
    const network = await startNetwork(secret);
    await network.serve('users', [answering('find', () => 'found')]);
    const { client } = await network.serve('web');
    keepSending(10, () => ask(client, 'find'));
    const dashboard = await startDashboard(network.address, { env: { KINO_SECRET: secret } });
    const page = await open(dashboard.url);

    await textsOf(page, '.service.healthy .name').toEqual(['users', 'web']);
    await textsOf(page, '.edge-label.flowing').toHaveLength(1);
    expect((await page.content()) + (await dashboard.get('/api/view')).body).not.toContain(secret);
  });

  it('with another secret, says so and shows nothing', async () => {
    const network = await startNetwork(secret);
    await network.serve('users');
    const env = { KINO_SECRET: 'not the secret of this network' };
    const page = await open((await startDashboard(network.address, { env })).url);

    await textsOf(page, '#notice b').toEqual([expect.stringContaining('the secret is wrong')]);
    await textsOf(page, '#graph strong').toEqual(['No services yet']);
  });

  it('whose leader changes, follows it and loses no service', async () => {
    const { cluster, leader, followers } = await startMembers(await freeAddresses(3));
    const options = { rendezvous: cluster, gracePeriodMs: 0 };
    await startNode('users', options);
    const { client } = await startNode('web', options);
    keepSending(10, () => ask(client, 'users'));
    const page = await open((await startDashboard(cluster.join())).url);
    await textsOf(page, '#rendezvous code').toEqual([leader.address]);
    await textsOf(page, '.edge-label.flowing').toHaveLength(1);

    await leader.close();
    await electedAmong(followers);
    await textsOf(page, '#rendezvous code').toEqual([
      expect.toBeOneOf(followers.map(({ address }) => address)),
    ]);
    await startNode('newcomer', options);
    await textsOf(page, '.service .name').toEqual(['newcomer', 'users', 'web']);
    await textsOf(page, '.service.failing').toEqual([]);
    await textsOf(page, '#notice').toEqual(['']);
  });

  it('with a bridge, shows the calls through it, and when its far side is down', async () => {
    const [near, far] = [await startNetwork(), await startNetwork(secret)];
    await far.serve('users', [answering('find', () => 'found')]);
    await startBridges({
      from: { rendezvous: far.address, secret, gracePeriodMs: 0 },
      to: { rendezvous: near.address, gracePeriodMs: 0 },
      routes: ['find'],
    });
    const { client } = await near.serve('web');
    keepSending(10, () => ask(client, 'find'));
    const page = await open((await startDashboard(near.address)).url);

    await textsOf(page, '.service .name').toEqual(['bridge', 'users', 'web']);
    await textsOf(page, '[data-service=users] .condition').toEqual(['beyond a bridge']);
    await textsOf(page, '.edge title').toEqual([expect.stringMatching(/^web → bridge: /)]);
    await textsOf(page, '#routes tr:has([title=bridge]) .figure').toEqual([
      expect.stringMatching(/\/s$/),
      ...Array.from({ length: 4 }, () => expect.stringMatching(/\d m?s$/)),
    ]);

    await far.rendezvous.close();
    await textsOf(page, '.service.failing .condition').toEqual(['other side is down']);
    await page.locator('[data-service=bridge]').click();
    await textsOf(page, '#replicas p').toEqual([expect.stringContaining(far.address)]);
    await photograph(page, 'bridge');
  });
});
