import 'reflect-metadata';
import { describe, expect, it } from 'vitest';
import { inquire } from '../../lib/tools/inspect/survey.js';
import { forSeeds, seedRuns } from './dice.js';
import { INVARIANTS } from './invariants.js';
import { simulate } from './simulate.js';
import { burst } from './storm.js';
import { World } from './world.js';

/** Offers that fade beyond two bridges, and a service that restarts twice during one search for listeners. */
const RARE_CASES = [777, 5565, 8087, 1399, 8901].map((seed) => ({ from: seed, to: seed }));

describe('a simulated network with crashes, partitions, delays, slow handlers, rings and fan-out', () => {
  it.each([...seedRuns(300), ...(process.env.SEEDS ? [] : RARE_CASES)])(
    'keeps its promises for seeds $from to $to',
    (run) =>
      forSeeds(run, async (seed) => {
        const world = await simulate(new World(seed), burst);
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
      (await simulate(new World(7), burst)).runs.map(
        ({ job, member }) => `${job.messageId} ${member.node.id}`,
      );
    const first = await course();
    expect(first.length).toBeGreaterThan(20);
    expect(await course()).toEqual(first);
  });
});
