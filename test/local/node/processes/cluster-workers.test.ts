import { expect, it } from 'vitest';
import { useCluster } from '../../../support/cluster.js';
import { freePortPair } from '../../../support/port-ranges.js';
import { startFixture } from '../../../support/processes.js';
import { ask } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

const cluster = useCluster('zeromq');

it('cluster workers share a range of ports, and each finishes its work and exits when disconnected', async () => {
  const client = await cluster.client();
  const port = await freePortPair();
  const { rendezvous } = cluster.options;
  const listen = `${port}-${port + 1}`;
  const primary = startFixture('clustered', { service: 'worker', rendezvous, listen });
  const workers = () => client.nodes().filter(({ routes }) => routes.length > 0);
  await until(() => workers().length === 2);
  expect(new Set(workers().map(({ address }) => address))).toEqual(
    new Set([`127.0.0.1:${port}`, `127.0.0.1:${port + 1}`]),
  );

  for (const { id: node } of workers()) {
    const number = await ask<number>(client.with({ node }), 'retire');
    expect(await primary.report(`exit ${number}`)).toEqual({ code: 0, signal: null });
  }
  expect(await primary.exited).toEqual({ code: 0, signal: null });
});
