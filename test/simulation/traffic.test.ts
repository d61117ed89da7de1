import 'reflect-metadata';
import { describe, expect, it } from 'vitest';
import { inquire } from '../../lib/inspect/survey.js';
import { forSeeds, seedRuns } from './dice.js';
import { INVARIANTS } from './invariants.js';
import { burst, FAULTS, RESTARTS } from './storm.js';
import { World } from './world.js';

const TRAFFIC_MS = 2_000;

async function simulate(seed: number) {
  const world = new World(seed);
  const { time, dice } = world;
  const homes = [...Array(world.networks).keys()];
  await time.settle(Promise.all(homes.map((home) => world.startRendezvous(home))));
  const replicas = world.services.flatMap((service) => dice.times(1, 2, () => service));
  await time.settle(Promise.all(replicas.map((service) => world.startNode(service))));
  // A ring one way, with replicas, and some bridges back: so there are several ways to a service.
  for (const home of world.networks > 1 ? homes : []) {
    const next = (home + 1) % world.networks;
    dice.times(1, 2, () => world.startBridge(home, next));
    if (dice.chance(0.5)) void world.startBridge(next, home);
  }
  await time.run(world.networks > 1 ? 1_500 : 100);

  const sometime = (task: () => void) => time.after(dice.between(0, TRAFFIC_MS), task);
  dice.times(4, 12, () => sometime(() => burst(world)));
  const faults = world.hasOnlyRestarts ? RESTARTS : Object.values(FAULTS);
  if (world.isStormy) dice.times(1, 5, () => sometime(() => dice.pick(faults)(world)));
  await time.run(TRAFFIC_MS + (world.isStormy ? 7_000 : 0));

  // Whatever still moves after this long is a deadlock, and the tables will show it.
  const isQuiet = () =>
    world.everyNode.every(({ node, state }) => {
      const { pendingCalls, outbox } = node.stats();
      return state === 'crashed' || (pendingCalls === 0 && outbox.bytes === 0 && node.inbox.isIdle);
    });
  for (let seconds = 0; seconds < 90 && !isQuiet(); seconds++) await time.run(1_000);
  await time.run(500);
  return world;
}

describe('a simulated network with crashes, partitions, delays, slow handlers, rings and fan-out', () => {
  it.each(seedRuns(300))('keeps its promises for seeds $from to $to', (run) =>
    forSeeds(run, async (seed) => {
      const world = await simulate(seed);
      for (const [name, check] of Object.entries(INVARIANTS)) {
        expect(() => check(world), name).not.toThrow();
      }

      const { time, living, rendezvous } = world;
      // However the clocks have jumped, a deadline means the same at both ends again.
      for (const { node } of living) {
        for (const { node: peer } of node.stats().links) {
          const ask = () => time.settle(inquire(node, peer, { kind: 'knows', node: '' }, 300));
          await ask().catch(() => {});
          if (node.nodes().some(({ id }) => id === peer)) await ask();
        }
      }
      await time.settle(Promise.all(living.map(({ node }) => node.close())));
      const bridges = world.spans.filter(({ state }) => state === 'up');
      await time.settle(Promise.all(bridges.map(({ bridge }) => bridge.close())));
      await time.settle(Promise.all(rendezvous.map(({ server }) => server.close())));
      await time.run(1_000);
      const hasCrashed = world.everyNode.some(({ state }) => state === 'crashed');
      if (!hasCrashed) expect(time.pendingTimers, 'timers left after close').toBe(0);
    }),
  );

  it('takes the same course each time that a seed runs', async () => {
    const course = async () =>
      (await simulate(7)).runs.map(({ job, member }) => `${job.messageId} ${member.node.id}`);
    const first = await course();
    expect(first.length).toBeGreaterThan(20);
    expect(await course()).toEqual(first);
  });
});
