import { describe, expect, it } from 'vitest';
import type { KinoOptions, KinoStats } from 'nestjs-kino';
import { range } from '../support/traffic.js';
import { until } from '../support/waiting.js';
import { startLan } from './lan.js';

const fastPath = 7600;

async function startPair(options: KinoOptions = {}) {
  const startNode = startLan();
  const [web, orders] = await Promise.all([
    startNode('web', options),
    startNode('orders', { ...options, fastPath }),
  ]);
  let counted = 0;

  /** Makes calls, each of which must run once and in order, until the caller's link is as wanted. */
  const callUntil = (isWanted: (link: KinoStats['links'][number]) => unknown) =>
    until(async () => {
      const calls = range(5).map(() => web.call('count', { to: 'orders' }));
      expect(await Promise.all(calls)).toEqual(range(5).map(() => ({ reply: ++counted })));
      const [link] = (await web.call('links', { node: web.id })).reply as KinoStats['links'];
      return isWanted(link) && link;
    }, 30_000);
  return { web, orders, callUntil };
}

describe('the fast path between hosts', () => {
  it('is not taken while a firewall drops its port, and is once that opens', async () => {
    const { orders, callUntil } = await startPair();
    const open = orders.host.blockPort(fastPath);
    expect(await callUntil((link) => link.pathProblem)).toMatchObject({ path: 'zeromq' });
    open();
    await callUntil(({ path }) => path === 'direct');
  });

  it('is left with no call lost when a firewall begins to drop its port', async () => {
    const { orders, callUntil } = await startPair();
    await callUntil(({ path }) => path === 'direct');
    orders.host.blockPort(fastPath);
    expect(await callUntil(({ path }) => path === 'zeromq')).toMatchObject({
      pathProblem: expect.stringMatching(/fell silent|left it/),
    });
  });

  it('does not hide a cable that is silently cut', async () => {
    const { web, orders, callUntil } = await startPair({ peerTimeoutMs: 2_000 });
    await callUntil(({ path }) => path === 'direct');
    const call = web.call('wait', { to: 'orders' });
    await until(async () => (await web.call('waiting', { to: 'orders' })).reply === 1);
    orders.host.unplug();
    expect(await call).toMatchObject({ error: { code: 'PEER_LOST', mayHaveRun: true } });
  });
});
