import { describe, expect, it } from 'vitest';
import {
  callNewcomer,
  electedAmong,
  keepCalling,
  leadersAmong,
} from '../local/core/rendezvous/members.js';
import { startNode } from '../local/core/rendezvous/members.js';
import { logs } from '../support/logs.js';
import { startFixture } from '../support/processes.js';
import { range } from '../support/traffic.js';
import { until } from '../support/waiting.js';
import { startCandidate, startCandidates } from './candidates.js';
import { startEtcd, type Etcd } from './etcd-server.js';

type Step = (etcd: Etcd) => unknown;

async function startCandidateProcess({ hosts }: Etcd) {
  const child = startFixture('etcd-member', { hosts });
  return Object.assign(child, { address: await child.report<string>('address') });
}

/** Calls from one node to another. `expectService` checks on them, and that a new node can join. */
async function startTraffic(rendezvous: string[]) {
  await startNode('worker', { rendezvous });
  const caller = await startNode('caller', { rendezvous });
  const load = keepCalling(caller.client, 'worker');
  await load.flowing();
  async function expectService(at = rendezvous) {
    await callNewcomer(caller.client, { rendezvous: at });
    await load.flowing();
    expect(load.errors).toEqual([]);
  }
  return { joined: caller.joined, load, expectService };
}

describe('an election by etcd', () => {
  it('has one leader, to which the others send their nodes', async () => {
    const { hosts } = await startEtcd();
    const { members, leader, followers } = await startCandidates({ hosts });
    const { joined, expectService } = await startTraffic([followers[0]!.address]);

    await expectService([followers[1]!.address]);
    expect(joined).toEqual([leader.address]);
    expect(leadersAmong(members)).toEqual([leader]);
  });

  it('has a leader for each name', async () => {
    const { hosts } = await startEtcd();
    const members = await Promise.all(['a', 'ab'].map((name) => startCandidate({ hosts, name })));
    await until(() => leadersAmong(members).length === 2);
  });

  it('is handed over at shutdown, without waiting for the lease to run out', async () => {
    const { hosts } = await startEtcd();
    const { members, leader, followers } = await startCandidates({ hosts, ttlSeconds: 600 });
    const { joined, expectService } = await startTraffic(members.map(({ address }) => address));

    await leader.close();
    const { leader: successor } = await electedAmong(followers);
    await expectService();
    expect(joined).toEqual([leader.address, successor.address]);
  });

  it('replaces each leader that is killed', async () => {
    const etcd = await startEtcd();
    const members = await Promise.all(range(3).map(() => startCandidateProcess(etcd)));
    const { joined, expectService } = await startTraffic(members.map(({ address }) => address));

    for (const _ of range(2)) {
      await members.find(({ address }) => address === joined.at(-1))!.stop('SIGKILL');
      await expectService();
    }
    expect(joined.toSorted()).toEqual(members.map(({ address }) => address).toSorted());
  });

  it('is followed to a member that started after the node joined', async () => {
    const etcd = await startEtcd();
    const first = await startCandidateProcess(etcd);
    const { joined, expectService } = await startTraffic([first.address]);
    const later = await startCandidateProcess(etcd);
    await first.report(`member ${later.address}`);
    await expectService();

    await first.stop('SIGKILL');
    await expectService([later.address]);
    expect(joined).toEqual([first.address, later.address]);
  });
});

describe('while etcd is away', () => {
  const restart: Step = (etcd) => etcd.start();
  const kill: Step = (etcd) => etcd.kill();

  it.each<[string, Step, Step]>([
    ['killed', kill, restart],
    ['killed, and its data lost', (etcd) => etcd.kill().then(etcd.loseData), restart],
    ['frozen', (etcd) => etcd.signal('SIGSTOP'), (etcd) => etcd.signal('SIGCONT')],
  ])('(%s) nobody leads and no call fails, and then one leads again', async (_, leave, back) => {
    const etcd = await startEtcd();
    const { members } = await startCandidates({ hosts: etcd.hosts });
    const { load, expectService } = await startTraffic(members.map(({ address }) => address));

    await leave(etcd);
    await until(() => leadersAmong(members).length === 0);
    await until(() => logs.some((line) => line.startsWith('warn: Cannot take part')));
    await load.flowing();

    await back(etcd);
    await electedAmong(members);
    await expectService();
    expect(leadersAmong(members)).toHaveLength(1);
  });

  it('a member starts, and leads once etcd is there', async () => {
    const etcd = await startEtcd();
    await etcd.kill();
    const member = await startCandidate({ hosts: etcd.hosts });
    await until(() => logs.some((line) => line.startsWith('warn: Cannot take part')));
    expect(member.server.isLeader).toBe(false);

    await etcd.start();
    await electedAmong([member]);
  });
});

describe('a member that has closed', () => {
  it.each<[string, Step]>([
    ['up', () => {}],
    ['down', (etcd) => etcd.kill()],
    ['frozen', (etcd) => etcd.signal('SIGSTOP')],
  ])('ends by itself while etcd is %s', async (_, disturb) => {
    const etcd = await startEtcd();
    const member = await startCandidateProcess(etcd);
    await member.line(/leads the cluster/);
    await disturb(etcd);
    expect(await member.stop()).toEqual({ code: 0, signal: null });
  });
});
