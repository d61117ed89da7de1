import { NEVER, startWith } from 'rxjs';
import { expect, it } from 'vitest';
import { answers } from '../../../support/scripted.js';
import { ask, range } from '../../../support/traffic.js';
import { hearsOf, startBridge, useNetwork } from '../relay/networks.js';

const [near, far] = [useNetwork('near'), useNetwork('far')];

it('does not hold it against a replica beyond a bridge that its callers are lost', async () => {
  const replica = (name: string) =>
    far.app('feed', [answers('feed', (isStream) => (isStream ? NEVER.pipe(startWith(1)) : name))]);
  await replica('first');
  const { bridge } = await startBridge(far, near, ['feed']);
  const callers = await Promise.all(range(4).map(() => near.app('reader')));
  for (const { client } of callers) await client.stream('feed', true).next();
  const [second, app] = [await replica('second'), await near.app('web')];
  await hearsOf(app, second.client.nodes()[0]!);
  await ask(app.client, 'feed', false);

  for (const { client } of callers) await client.unwrap<any>().router.peers.close();
  await expect.poll(() => bridge.stats().from.pendingCalls).toBe(0);
  const names = [];
  for (const _ of range(10)) names.push(await ask(app.client, 'feed', false));
  expect(names.filter((name) => name === 'first')).toHaveLength(5);
});
