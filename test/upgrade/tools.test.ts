import { fileURLToPath } from 'node:url';
import { expect, it } from 'vitest';
import { run } from '../local/tools/cli/kino.js';
import { startDashboard } from '../local/tools/dashboard/dashboard.js';
import { keepSending, startNetwork } from '../local/tools/dashboard/network.js';
import { answering } from '../support/handlers.js';
import { ask } from '../support/traffic.js';
import { startReleased } from './released.js';

const RELEASED_KINO = fileURLToPath(
  new URL('../../build/released/dist/esm/cli/main.js', import.meta.url),
);

it('shows a released node in today’s dashboard, with what it handles', async () => {
  const network = await startNetwork();
  await startReleased('worker', { rendezvous: network.address, service: 'old' }).report('ready');
  const { client } = await network.serve('new');
  keepSending(10, () => ask(client, 'ping'));
  const { viewWhen } = await startDashboard(network.address);
  const view = await viewWhen(({ routes: [ping] }) => ping?.p50Ms && ping.callerP50Ms);

  expect(view.problem).toBeUndefined();
  expect(view.routes[0]).toMatchObject({ route: 'ping', service: 'old', failures: [] });
  expect(view.services.map(({ replicas }) => replicas[0]!.state)).toEqual(['up', 'up']);
  expect(view.calls.perSecond).toBeGreaterThan(0);
  expect((await run(['doctor', '-r', network.address])).code).toBe(0);
});

it('shows today’s nodes in the released top', async () => {
  const network = await startNetwork();
  const { client } = await network.serve('new', [answering('ping', () => 'pong')]);
  keepSending(20, () => ask(client, 'ping'));
  const { stdout } = await run(['top', '--once', '--json', '-i', '3s', '-r', network.address], {
    program: [process.execPath, RELEASED_KINO],
  });
  expect(JSON.parse(stdout).routes).toMatchObject([{ route: 'ping', service: 'new' }]);
});
