import { expect, it } from 'vitest';
import { useWorkers } from '../local/node/processes/workers.js';
import { range } from '../support/traffic.js';
import { until } from '../support/waiting.js';
import { create } from 'nestjs-kino';
import { Arrived, Relay } from '../fixtures/messages.js';

const cluster = useWorkers();
const path = process.env.TEST_PATH;

it(`puts links on the path "${path}", in this process and between its children`, async () => {
  const { client, hub } = await cluster.app('web');
  const first = await cluster.worker(client, { service: 'first' });
  const second = await cluster.worker(client, { service: 'second' });
  for (const index of range(path === 'direct' ? 1 : 100)) {
    await hub.request(create(Relay, { index, path: ['second'] }), { to: 'first', expect: Arrived });
  }
  await until(async () => (await first.inspect()).links.every((link) => link.path === path));
  expect((await first.inspect()).links).toContainEqual(
    expect.objectContaining({ node: second.id, path }),
  );
});
