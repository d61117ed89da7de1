import type { Election } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { until } from '../../../support/waiting.js';
import { callNewcomer, startMember, startNode } from './members.js';

/** A leader with one node, under an election that the test decides. */
async function leaderWithNode() {
  let setLeader!: (leader: string | undefined) => void;
  const election: Election = {
    start({ address, changed }) {
      const campaign = {
        leader: address as string | undefined,
        members: [address],
        async close() {},
      };
      setLeader = (leader) => {
        campaign.leader = leader;
        changed();
      };
      return campaign;
    },
  };
  const { address } = await startMember({ listen: '127.0.0.1:0', election });
  const node = await startNode('stayer', { rendezvous: address });
  const losses: string[] = [];
  node.client.on('rendezvousLost', ({ reason }) => losses.push(reason));
  return { address, node, losses, setLeader };
}

describe('a leader whose lease lapses', () => {
  it('keeps its nodes if it wins the lease back at once', async () => {
    const { address, node, losses, setLeader } = await leaderWithNode();
    setLeader(address);
    setLeader(undefined);
    setLeader(address);

    await callNewcomer(node.client, { rendezvous: address });
    expect(losses).toEqual([]);
    expect(node.joined).toEqual([address]);
  });

  it('lets them go if it does not', async () => {
    const { losses, setLeader } = await leaderWithNode();
    setLeader(undefined);
    await until(() => losses.length > 0);
    expect(losses).toHaveLength(1);
  });
});
