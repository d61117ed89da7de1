import 'reflect-metadata';
import assert from 'node:assert/strict';
import { describe, expect, it } from 'vitest';
import { Crowd, MEMBERS } from './crowd.js';
import { forSeeds, seedRuns } from './dice.js';

/** Each takes the leader away for a while, and says how to bring it back. */
const OUTAGES = {
  crash(crowd: Crowd, leader: string) {
    crowd.crashServer(leader);
    return () => crowd.startServer(leader);
  },
  shutdown(crowd: Crowd, leader: string) {
    const closing = crowd.servers.get(leader)!.server.close();
    return () => closing.then(() => crowd.startServer(leader));
  },
  stall(crowd: Crowd, leader: string) {
    crowd.servers.get(leader)!.machine.stall(4_000);
    return () => {};
  },
  /** Its host has gone: nothing is refused, and nothing is answered. */
  silence({ servers, nodes, network }: Crowd, leader: string) {
    const { id } = servers.get(leader)!.server;
    const others = [
      ...nodes.map(({ node }) => node.id),
      ...[...servers.values()].map(({ server }) => server.id),
    ];
    for (const other of others) network.cut(id, other);
    return () => others.forEach((other) => network.heal(id, other));
  },
};

describe('a simulated rendezvous cluster', () => {
  it.each(seedRuns(100))('loses no route and soon takes new nodes, for seeds $from to $to', (run) =>
    forSeeds(run, async (seed) => {
      const crowd = new Crowd(seed, 5);
      const { time, dice } = crowd;
      await crowd.startCluster();
      const caller = crowd.addNode('caller', 0, [dice.pick(MEMBERS)]);
      crowd.addNode('old', 1, [dice.pick(MEMBERS)]);
      await time.run(2_000);

      for (let round = 0; round < 3; round++) {
        const newcomer = crowd.addNode(`new${round}`, 1);
        const [kind, begin] = dice.pick(Object.entries(OUTAGES));
        const end = begin(crowd, crowd.leaders[0]);
        const lostAt = time.now();
        let tookMs = Infinity;
        void crowd.call(caller, `new${round}/0`).then(() => (tookMs = time.now() - lostAt));
        const isSound = () =>
          crowd.leaders.length <= 1 && caller.nodes().some(({ service }) => service === 'old');
        await time.run(4_000, () => !isSound());
        assert.ok(isSound(), `two leaders, or a lost route, after a ${kind}`);
        assert.ok(
          tookMs < (kind === 'shutdown' ? 800 : 3_000),
          `${newcomer.id} took ${tookMs} ms after a ${kind}`,
        );
        void end();
        await time.run(dice.between(3_000, 5_000));
      }
    }),
  );
});

describe('a simulated crowd', () => {
  async function gather(size: number) {
    const crowd = new Crowd(1, 3);
    const { time } = crowd;
    await crowd.startCluster();
    const nodes = Array.from({ length: size }, (_, index) => crowd.addNode(`s${index}`, 50));
    const known = nodes.map(() => 0);
    let evictions = 0;
    for (const [index, { router }] of nodes.entries()) {
      router.onChange.add(() => {
        if (router.directory.size < known[index]) evictions++;
        known[index] = router.directory.size;
      });
    }
    await time.run(3_000);
    const heard = () =>
      crowd.nodes.reduce((sum, { machine }) => sum + machine.bytesHeard + machine.bytesSent, 0);
    const before = heard();
    await time.run(10_000);
    return {
      crowd,
      nodes,
      known,
      evictions: () => evictions,
      idleBytesPerSecond: (heard() - before) / size / 10,
    };
  }

  it('of 1,000 nodes converges, stays as quiet as one of 10, and outlives its leader', async () => {
    const { crowd, nodes, known, evictions, idleBytesPerSecond } = await gather(1_000);
    expect(known).toEqual(nodes.map(() => 999));
    expect(idleBytesPerSecond).toBeGreaterThan(0);
    expect(idleBytesPerSecond).toBeCloseTo((await gather(10)).idleBytesPerSecond, 0);

    crowd.crashServer(crowd.leaders[0]);
    await crowd.time.run(8_000);
    expect(crowd.leaders).toHaveLength(1);
    expect(evictions()).toBe(0);
    expect(nodes[0].nodes().flatMap(({ routes }) => routes)).toHaveLength(50_000);
    expect(await crowd.time.settle(crowd.call(nodes[0], 's999/49'))).toBe(nodes[999].id);
  }, 400_000);
});

it('keeps the routes of a blocked node, and not of a dead one, through a change of leader', async () => {
  const crowd = new Crowd(1, 3);
  const { time, network } = crowd;
  await crowd.startCluster();
  for (const name of ['caller', 'blocked', 'dead']) crowd.addNode(name, 1);
  const [caller, blocked, dead] = crowd.nodes;
  await time.settle(Promise.all(crowd.nodes.map(({ node }) => node.announce())));
  await time.run(2_000);

  blocked.machine.stall(60_000);
  crowd.crashServer(crowd.leaders[0]);
  dead.machine.isDead = true;
  network.crash(dead.node.id);
  await time.run(30_000);
  expect(caller.node.nodes().map(({ service }) => service)).toEqual(['caller', 'blocked']);
});
