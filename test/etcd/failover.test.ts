import dns from 'node:dns';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { electedAmong, freeAddresses, leadersAmong } from '../local/core/rendezvous/members.js';
import { until } from '../support/waiting.js';
import { startCandidate, startCandidates, terms } from './candidates.js';
import { startEtcdCluster, type Etcd } from './etcd-server.js';

/** Long enough that a busy machine does not end a term. */
const ttlSeconds = 10;

/** Waits until a lease that is granted now has run out. So has every other that nobody renewed. */
async function outliveLeases(etcd: Etcd) {
  const grant = () => etcd.admin((client) => client.leaseClient.leaseGrant({ TTL: ttlSeconds }));
  const { ID } = await vi.waitFor(grant, { timeout: 15_000 });
  const isGone = async () => {
    const { TTL } = await etcd.admin((client) => client.leaseClient.leaseTimeToLive({ ID }));
    return TTL === '-1';
  };
  await vi.waitUntil(() => isGone().catch(() => false), { timeout: 30_000, interval: 200 });
}

/** The members of an etcd cluster, with its leader or a follower first. */
async function ordered(cluster: Etcd[], first: 'leader' | 'follower') {
  const leads = await Promise.all(cluster.map((member) => member.leadsEtcd()));
  const chosen = cluster[leads.indexOf(first === 'leader')]!;
  return [chosen, ...cluster.filter((member) => member !== chosen)] as [Etcd, Etcd, Etcd];
}

describe('with an etcd of three members', () => {
  it.each([
    ['follower', 'SIGKILL'],
    ['follower', 'SIGSTOP'],
    ['leader', 'SIGSTOP'],
  ] as const)('the term goes on when the %s that is in use gets %s', async (role, signal) => {
    const cluster = await ordered(await startEtcdCluster(await freeAddresses(3)), role);
    const hosts = cluster.map((member) => member.hosts);
    const { members, leader, followers } = await startCandidates({ hosts, ttlSeconds });

    cluster[0].signal(signal);
    await outliveLeases(cluster[1]);
    expect(leadersAmong(members)).toEqual([leader]);
    expect(terms()).toBe(1);

    await leader.close();
    await electedAmong(followers);
  });

  it('a member that starts passes over a frozen host, and over a frozen record of a name', async () => {
    const port = (await freeAddresses(1))[0]!.split(':')[1];
    const ips = ['127.0.0.1', '127.0.0.2', '127.0.0.3'];
    const cluster = await startEtcdCluster(ips.map((ip) => `${ip}:${port}`));
    const records = ips.map((address) => ({ address, family: 4 }));
    const lookup = vi.spyOn(dns, 'lookup');
    onTestFinished(() => lookup.mockRestore());
    cluster[0]!.signal('SIGSTOP');

    const listed = await startCandidate({ hosts: cluster.map(({ hosts }) => hosts), name: 'a' });
    await until(() => listed.server.isLeader, 30_000);
    lookup.mockImplementation(((name: string, _: unknown, done: Function) =>
      name === 'etcd.test' ? done(null, records) : done(null, name, 4)) as never);
    const named = await startCandidate({ hosts: `etcd.test:${port}`, name: 'b' });
    await until(() => named.server.isLeader, 30_000);
  });
});
