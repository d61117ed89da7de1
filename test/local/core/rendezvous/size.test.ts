import { ServerKino } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { useCluster } from '../../../support/cluster.js';
import { answering } from '../../../support/handlers.js';
import { closeLater } from '../../../support/closing.js';
import { recorded } from '../../../support/scripted.js';
import { ask, range } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

describe('a large network on real sockets', () => {
  const cluster = useCluster('zeromq');

  it('converges when 40 nodes of 50 routes join at once, and one node talks to all', async () => {
    const client = await cluster.client();
    const servers = range(40).map((index) => {
      const server = new ServerKino({ ...cluster.options, service: `s${index}` });
      for (const route of range(50)) server.addHandler(`s${index}.${route}`, async () => index);
      return server;
    });
    closeLater({ close: () => Promise.all(servers.map((server) => server.close())) });
    const evictions = servers.map((server) => recorded(server, 'rendezvousLost'));
    await Promise.all(servers.map((server) => new Promise((done) => server.listen(done))));

    const routesKnownTo = (server: ServerKino) =>
      server
        .unwrap()
        .nodes()
        .flatMap(({ routes }) => routes).length;
    await until(() => servers.every((server) => routesKnownTo(server) === 2_000));
    const replies = await Promise.all(range(40).map((index) => ask(client, `s${index}.49`)));
    expect(replies).toEqual(range(40));
    expect(client.stats().links.map(({ state }) => state)).toEqual(Array(40).fill('open'));
    expect(evictions.flat()).toEqual([]);
  });

  it('reaches each of the 2,000 routes of one node, over one link', async () => {
    const controllers = range(2_000).map((index) => answering(`route.${index}`, () => index));
    await cluster.app('wide', { controllers });
    const client = await cluster.client();

    const replies = await Promise.all(range(2_000).map((index) => ask(client, `route.${index}`)));
    expect(replies).toEqual(range(2_000));
    expect(client.stats().links).toHaveLength(1);
  });
});
