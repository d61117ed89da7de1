import { ClientKino } from 'nestjs-kino';
import { MemoryNetwork } from 'nestjs-kino/testing';
import { describe, expect, it, onTestFinished } from 'vitest';
import { NETWORKS, startApp, startRendezvous } from '../../../support/cluster.js';
import { logs } from '../../../support/logs.js';
import { answers, hears, recorded, Stall } from '../../../support/scripted.js';
import { ask, tell } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

function closing<T extends { close(): Promise<unknown> }>(thing: T) {
  onTestFinished(async () => void (await thing.close()));
  return thing;
}

describe.each(NETWORKS)('an outage of the rendezvous, on %s', (kind) => {
  async function setUp(clientOptions = {}) {
    const network = kind === 'memory' ? new MemoryNetwork() : undefined;
    const rendezvous = closing(await startRendezvous({ network }));
    const { address } = rendezvous;
    const options = { rendezvous: address, network };
    const client = closing(new ClientKino({ ...options, ...clientOptions }));
    return {
      address,
      client,
      connections: recorded(client, 'rendezvousConnected'),
      losses: recorded(client, 'rendezvousLost'),
      stop: rendezvous.close,
      restart: async () => closing(await startRendezvous({ network, listen: address })),
      serve: async (service: string, controllers = [answers(service, () => service)]) =>
        closing(await startApp({ options: { ...options, service }, controllers })),
    };
  }

  it('leaves known routes working, used or not, and loses none when it returns empty', async () => {
    const { address, client, connections, losses, stop, restart, serve } = await setUp();
    const news = new Stall();
    news.open();
    for (const service of ['used', 'unused', 'idle']) await serve(service);
    await serve('reader', [hears('news', news.script)]);
    await ask(client, 'used');
    // An event completes once the directory has.
    await tell(client, 'news', 'before');

    await stop();
    await until(() => losses.length > 0);
    expect([await ask(client, 'used'), await ask(client, 'unused')]).toEqual(['used', 'unused']);
    await tell(client, 'news', 'during');

    await restart();
    const sizes = new Set<number>();
    const hasCaughtUp = () => client.nodes().some(({ service }) => service === 'late');
    const watching = until(() => hasCaughtUp() || void sizes.add(client.nodes().length));
    await until(() => connections.length === 2);
    await serve('late');
    await watching;
    await tell(client, 'news', 'after');

    expect([...sizes]).toEqual([5]);
    expect([await ask(client, 'idle'), await ask(client, 'late')]).toEqual(['idle', 'late']);
    await news.run(3);
    expect(news.started).toEqual(['before', 'during', 'after']);
    expect(connections).toEqual([{ address }, { address }]);
    expect(losses).toEqual([{ address, reason: expect.stringContaining('closed') }]);
  });

  it('is named in the error of a call that finds no handler', async () => {
    const { address, client, losses, stop, serve } = await setUp({ routeTimeoutMs: 200 });
    await serve('known');
    await client.connect();
    await until(() => client.nodes().some(({ service }) => service === 'known'));
    await stop();
    await until(() => losses.length > 0);
    await expect(ask(client, 'unknown')).rejects.toMatchObject({
      code: 'NO_ROUTE',
      message: expect.stringContaining(`Cannot reach the rendezvous at ${address}`),
    });
  });

  it('lets an app start, say so, and join later', async () => {
    const { address, client, connections, losses, stop, restart, serve } = await setUp();
    await stop();
    await serve('early');
    await client.connect();
    expect(logs).toContainEqual(
      expect.stringContaining(`Cannot reach the rendezvous at ${address}`),
    );
    const reply = ask(client, 'early');

    await restart();
    expect(await reply).toBe('early');
    expect(losses).toMatchObject([{ address }]);
    expect(connections).toEqual([{ address }]);
  });
});
