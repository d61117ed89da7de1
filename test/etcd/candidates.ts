import { etcdElection, type EtcdElectionOptions } from 'nestjs-kino/etcd';
import { electedAmong, startMember } from '../local/core/rendezvous/members.js';
import { logs } from '../support/logs.js';
import { range } from '../support/traffic.js';

export const startCandidate = (options: EtcdElectionOptions) =>
  startMember({ listen: '127.0.0.1:0', election: etcdElection(options) });

export async function startCandidates(options: EtcdElectionOptions) {
  const members = await Promise.all(range(3).map(() => startCandidate(options)));
  return { members, ...(await electedAmong(members)) };
}

/** How many times a member in this process has become the leader. */
export const terms = () => logs.filter((line) => /:\d+ leads the cluster/.test(line)).length;

export const warnings = () => logs.filter((line) => line.startsWith('warn: Cannot take part'));
