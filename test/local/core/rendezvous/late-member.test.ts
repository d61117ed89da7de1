import type { Election } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { logs } from '../../../support/logs.js';
import { until } from '../../../support/waiting.js';
import { freeAddresses, startMember, startNode } from './members.js';

/** An election that the test decides. */
function scripted(leader: string, members: string[]) {
  const campaign = { leader, members, close: async () => {} };
  let changed: () => void;
  const election: Election = { start: (candidate) => (({ changed } = candidate), campaign) };
  return { election, change: (next: object) => (Object.assign(campaign, next), changed()) };
}

it('remembers a member that does not list itself yet, when the leader has gone', async () => {
  const [first, later] = (await freeAddresses(2)) as [string, string];
  const stale = scripted(first, [first]);
  const leader = await startMember({
    listen: first,
    election: scripted(first, [first, later]).election,
  });
  await startMember({ listen: later, election: stale.election });
  const { joined } = await startNode('worker', { rendezvous: first });

  await leader.close();
  await until(() => logs.some((line) => line.includes('it does not lead its cluster')));
  stale.change({ leader: later, members: [later] });
  await until(() => joined.length === 2);
  expect(joined).toEqual([first, later]);
});
