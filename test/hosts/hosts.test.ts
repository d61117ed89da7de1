import { describe, expect, it } from 'vitest';
import { range } from '../support/traffic.js';
import { until } from '../support/waiting.js';
import { addressOf, startLan, type Node } from './lan.js';

const peerTimeoutMs = 2_000;

/** Who answers 20 calls to a service, or the errors that they end in. */
async function repliers(caller: Node, to: string, timeoutMs?: number) {
  const outcomes = await Promise.all(range(20).map(() => caller.call('ping', { to, timeoutMs })));
  return new Set(outcomes.map(({ reply, error }) => reply ?? error));
}

describe('nodes on different hosts', () => {
  it('find and reach each other with only rendezvous, service and secret set', async () => {
    const startNode = startLan();
    const services = ['orders', 'payments', 'shipping'];
    const nodes = await Promise.all(services.map((service) => startNode(service)));

    for (const { address, host, call } of nodes) {
      expect(address.split(':')[0]).toBe(host.address);
      const outcomes = await Promise.all(services.map((to) => call('ping', { to })));
      expect(outcomes).toEqual(nodes.map(({ id }) => ({ reply: id })));
    }
  });

  it.each([
    ['its process is killed', false],
    ['its host has gone silent', true],
  ])('follow one that restarts at a new address after %s', async (_, isUnplugged) => {
    const startNode = startLan();
    const [web, old] = await Promise.all([startNode('web'), startNode('orders')]);
    expect(await repliers(web, 'orders')).toEqual(new Set([old.id]));

    if (isUnplugged) old.host.unplug();
    await old.kill();
    const moved = await startNode('orders');
    expect(moved.address.split(':')[0]).toBe(addressOf(4));
    // Calls that are sent to a silent host before it has been noticed are lost with it.
    await until(async () => {
      const answers = await repliers(web, 'orders', 1_000);
      return answers.size === 1 && answers.has(moved.id);
    });
    expect(await repliers(web, 'orders')).toEqual(new Set([moved.id]));
  });

  it('fail their calls when cut apart, turn to a reachable replica, and heal', async () => {
    const startNode = startLan();
    const start = (service: string) => startNode(service, { peerTimeoutMs });
    const [web, cutOff, spare] = await Promise.all([
      start('web'),
      start('orders'),
      start('orders'),
    ]);
    await until(async () => (await repliers(web, 'orders')).size === 2);

    const pairs = [
      [web, cutOff],
      [cutOff, web],
    ] as const;
    const calls = pairs.map(([from, to]) => from.call('wait', { node: to.id }));
    for (const [from, to] of pairs) {
      await until(async () => (await from.call('waiting', { node: to.id })).reply === 1);
    }
    const heal = web.host.cutFrom(cutOff.host);
    // Its deadline would come first, if the cut took much longer than peerTimeoutMs to notice.
    calls.push(web.call('ping', { node: cutOff.id, timeoutMs: peerTimeoutMs * 1.25 }));
    expect(await Promise.all(calls)).toMatchObject(
      [cutOff, web, cutOff].map(({ id }) => ({
        error: { code: 'PEER_LOST', node: id, mayHaveRun: true },
      })),
    );

    expect(await repliers(web, 'orders')).toEqual(new Set([spare.id]));
    expect(await spare.call('ping', { node: cutOff.id })).toEqual({ reply: cutOff.id });

    heal();
    await until(async () => (await repliers(web, 'orders')).size === 2);
    expect(await repliers(web, 'orders')).toEqual(new Set([spare.id, cutOff.id]));
    expect(await cutOff.call('ping', { to: 'web' })).toEqual({ reply: web.id });
  });

  it.each([
    ['no host has', `${addressOf(99)}:7401`],
    ['nothing listens on', `${addressOf(1)}:7401`],
  ])('name the address in their error when one advertises what %s', async (_, advertise) => {
    const startNode = startLan();
    const [web, hidden] = await Promise.all([startNode('web'), startNode('orders', { advertise })]);

    expect((await web.call('ping', { to: 'orders' })).error).toEqual({
      code: 'UNAVAILABLE',
      message: expect.stringContaining(advertise),
      node: hidden.id,
      mayHaveRun: false,
    });
  });
});
