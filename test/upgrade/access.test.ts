import { expect, it } from 'vitest';
import { GuardedNetwork, SECRET } from '../support/access.js';
import { logs } from '../support/logs.js';
import { ask } from '../support/traffic.js';
import { failureOf, until } from '../support/waiting.js';
import { startReleased } from './released.js';

it('has a released node work through an audit, and tells it why it is shut out after that', async () => {
  const network = await GuardedNetwork.start(
    { orders: { send: ['ping'] }, old: { handle: ['ping'] } },
    'audit',
  );
  const old = startReleased('worker', {
    rendezvous: network.address,
    secret: SECRET,
    service: 'old',
  });
  await old.report('ready');
  const { client } = await network.app('orders', [], { routeTimeoutMs: 500 });
  await client.waitForRoutes(['ping'], { timeoutMs: 10_000 });
  await ask(client, 'ping');
  expect(logs).toContainEqual(
    expect.stringContaining('is too old to reach the nodes that have a credential'),
  );

  await network.change(() => (network.document.mode = 'enforce'));
  expect((await failureOf(ask(client, 'ping'))).mayHaveRun).toBe(false);
  await until(() =>
    [...old.stdout, ...old.stderr].some((line) => line.includes('has no credential')),
  );
});
