import { existsSync } from 'node:fs';
import { expect, it } from 'vitest';
import { electedAmong } from '../local/core/rendezvous/members.js';
import { startFixture } from '../support/processes.js';
import { startReleased } from '../upgrade/released.js';
import { startCandidate } from './candidates.js';
import { startEtcd } from './etcd-server.js';

// `npm run test:upgrade` builds the last release, which takes the git history.
const hasRelease = existsSync(new URL('../../build/released/build', import.meta.url));

it('keeps a key for each member under the name, which ends in the id of its lease', async () => {
  const etcd = await startEtcd();
  const member = await startCandidate({ hosts: etcd.hosts, name: 'a shop', ttlSeconds: 30 });
  await electedAmong([member]);
  const { kvs } = await etcd.admin((client) => client.getAll().exec());
  expect(kvs.map(({ key, value }) => [String(key), String(value)])).toEqual([
    [`election/a%20shop/${kvs[0]!.lease}`, member.address],
  ]);
});

it.runIf(hasRelease)('shares one election with members of the last release', async () => {
  const { hosts } = await startEtcd();
  const members = [];
  for (const start of [startReleased, startFixture, startReleased, startFixture]) {
    const member = start('etcd-member', { hosts, ttlSeconds: 60 });
    await member.report(`member ${await member.report('address')}`);
    members.push(member);
  }

  for (const [index, member] of members.entries()) {
    await member.line(/leads the cluster/);
    const waiting = members.slice(index + 1).flatMap(({ stdout }) => stdout);
    expect(waiting.join('\n')).not.toContain('leads the cluster');
    await member.stop();
  }
});
