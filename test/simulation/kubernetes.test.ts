import 'reflect-metadata';
import assert from 'node:assert/strict';
import { describe, expect, it } from 'vitest';
import { RendezvousServer } from '../../lib/core/rendezvous/rendezvous-server.js';
import { forSeeds, seedRuns } from './dice.js';
import { Machine } from './machine.js';
import { DNS_CACHE_MS } from './pods.js';
import { StatefulSet } from './stateful-set.js';

const MIN_READY_MS = 5_000;

/** Each replaces the pods from the last to the first, as Kubernetes does. */
const ROLLS = [
  { how: 'shutdown', reusesIps: false, leaderlessMs: 500, unjoinedMs: 2_000 },
  { how: 'shutdown', reusesIps: true, leaderlessMs: 500, unjoinedMs: 2_000 },
  { how: 'crash', reusesIps: false, leaderlessMs: 2_500, unjoinedMs: 4_000 },
  { how: 'vanish', reusesIps: false, leaderlessMs: 2_500, unjoinedMs: 4_000 },
] as const;

/** Rolls the pods, and gives the longest time without a leader, and the longest that a node was out. */
async function roll(seed: number, { how, reusesIps }: (typeof ROLLS)[number]) {
  const set = new StatefulSet(seed);
  const { time, dice } = set;
  await set.start();
  const nodes = [set.addNode('rendezvous:7400'), set.addNode('kino:7400')];
  await time.run(dice.between(2_000, DNS_CACHE_MS));

  void (async () => {
    let spareIp: string | undefined;
    for (const index of [2, 1, 0]) {
      const freedIp = await set.endPod(index, how);
      await set.sleep(dice.between(500, 3_000));
      await set.startPod(index, spareIp);
      if (reusesIps) spareIp = freedIp;
      await set.sleep(MIN_READY_MS);
    }
    nodes.push(set.addNode('kino:7400'));
  })();

  const longest = { leaderlessMs: 0, unjoinedMs: 0 };
  let [ledAt, joinedAt] = [time.now(), time.now()];
  await time.run(2 * DNS_CACHE_MS, () => {
    const now = time.now();
    assert.ok(set.leaders.length <= 1, 'two leaders');
    if (set.leaders.length === 1) ledAt = now;
    if (nodes.every(({ isJoined }) => isJoined)) joinedAt = now;
    longest.leaderlessMs = Math.max(longest.leaderlessMs, now - ledAt);
    longest.unjoinedMs = Math.max(longest.unjoinedMs, now - joinedAt);
    return false;
  });
  return longest;
}

describe.each(ROLLS)(
  'pods replaced under stale DNS ($how, addresses reused: $reusesIps)',
  (kind) => {
    it.each(seedRuns(10))('keep a leader that nodes find, for seeds $from to $to', (run) =>
      forSeeds(run, async (seed) => {
        const { leaderlessMs, unjoinedMs } = await roll(seed, kind);
        assert.ok(leaderlessMs < kind.leaderlessMs, `no leader for ${leaderlessMs} ms`);
        assert.ok(unjoinedMs < kind.unjoinedMs, `a node was out for ${unjoinedMs} ms`);
      }),
    );
  },
);

it('members behind NAT elect by name, and no node joins a stranger at their inside address', async () => {
  const set = new StatefulSet(1);
  const { time, network, dice } = set;
  set.insideIp = '172.17.0.2';
  const machine = new Machine(time, network.at(set.insideIp), dice);
  const options = { listen: '0.0.0.0:7400', insecure: true, network: machine.network };
  await new RendezvousServer(options, machine.runtime).start();
  await set.start();
  const node = set.addNode('kino:7400');
  await time.run(2_000);
  const leaders = set.leaders;

  await set.endPod([...set.pods.values()].indexOf(leaders[0]), 'crash');
  await time.run(5_000);
  expect(set.leaders).toHaveLength(1);
  expect(node).toMatchObject({ isJoined: true, joined: { length: 2 } });
  expect(node.joined).not.toContain(`${set.insideIp}:7400`);
});
