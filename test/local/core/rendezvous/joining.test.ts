import { lookup } from 'node:dns/promises';
import { describe, expect, it, vi } from 'vitest';
import { freePort } from '../../../support/ports.js';
import { ask } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';
import { callNewcomer, electedAmong, freeAddresses, keepCalling } from './members.js';
import { startMember, startMembers, startNode } from './members.js';

vi.mock('node:dns/promises', () => ({ lookup: vi.fn() }));

/** Stands in for DNS, with one name. Returns its records, for the test to change. */
function serveName(records: string[] = []) {
  vi.mocked(lookup).mockImplementation((async (host: string) => {
    const addresses = host.startsWith('127.') ? [host] : host === 'rendezvous.test' ? records : [];
    if (addresses.length === 0) throw new Error(`getaddrinfo ENOTFOUND ${host}`);
    return addresses.map((address) => ({ address, family: 4 }));
  }) as never);
  return records;
}

serveName();

describe('a node of a cluster', () => {
  it('joins the leader, whether it lists that, a follower or every member', async () => {
    const { cluster, leader, followers } = await startMembers(await freeAddresses(3));
    const lists = [leader.address, followers[0]!.address, cluster, cluster.toReversed().join()];
    const nodes = await Promise.all(
      lists.map((rendezvous, index) => startNode(`node${index}`, { rendezvous })),
    );

    for (const { client, joined } of nodes) {
      const replies = await Promise.all(nodes.map((_, index) => ask(client, `node${index}`)));
      expect(replies).toEqual(nodes.map(({ id }) => id));
      expect(joined).toEqual([leader.address]);
    }
  });

  it('follows a hand-over with no failed call, though it lists only the leader that left', async () => {
    const { cluster, leader, followers } = await startMembers(await freeAddresses(3));
    const worker = await startNode('worker', { rendezvous: leader.address });
    const caller = await startNode('caller', { rendezvous: leader.address });
    const load = keepCalling(caller.client, 'worker');
    await load.flowing();

    await leader.close();
    const { leader: successor } = await electedAmong(followers);
    await callNewcomer(caller.client, { rendezvous: cluster });
    await load.flowing();

    expect(leader.server.isLeader).toBe(false);
    expect(caller.joined).toEqual([leader.address, successor.address]);
    expect((await load.stop()).errors).toEqual([]);
    expect(new Set(load.replies)).toEqual(new Set([worker.id]));
  });

  it('waits while a minority is up, and joins once there is a majority', async () => {
    const cluster = await freeAddresses(3);
    const first = await startMember({ listen: cluster[0], cluster });
    const node = await startNode('early', { rendezvous: cluster });
    expect([first.server.isLeader, node.joined]).toEqual([false, []]);

    const second = await startMember({ listen: cluster[1], cluster });
    const { leader } = await electedAmong([first, second]);
    await callNewcomer(node.client, { rendezvous: cluster });
    expect(node.joined).toEqual([leader.address]);
  });
});

// The records of a name share a port, and only Linux has all of 127.0.0.0/8 with no set-up.
describe.runIf(process.platform === 'linux')('a name for the rendezvous', () => {
  it('may have a record for each member, and one for a member that is down', async () => {
    const port = await freePort();
    const cluster = serveName(['127.0.0.2', '127.0.0.3', '127.0.0.4']).map((ip) => `${ip}:${port}`);
    const { leader } = await startMembers(cluster.slice(1), { cluster });
    const rendezvous = `rendezvous.test:${port}`;

    const caller = await startNode('caller', { rendezvous });
    await callNewcomer(caller.client, { rendezvous });
    expect(caller.joined).toEqual([leader.address]);
  });

  it('is resolved again on each attempt: when it first appears, and when it moves', async () => {
    const port = await freePort();
    const records = serveName();
    const secret = 'a name may turn out to be on another host';
    const rendezvous = `rendezvous.test:${port}`;
    const first = await startMember({ listen: `127.0.0.2:${port}`, secret });
    const second = await startMember({ listen: `127.0.0.3:${port}`, secret });
    const node = await startNode('node', { rendezvous, secret });
    expect(node.joined).toEqual([]);

    records[0] = '127.0.0.2';
    await until(() => node.joined.length === 1);
    records[0] = '127.0.0.3';
    await first.close();

    await callNewcomer(node.client, { rendezvous: second.address, secret });
    expect(node.joined).toEqual([first.address, second.address]);
  });
});
