import { FAULTS, RESTARTS } from './storm.js';
import type { World } from './world.js';

const TRAFFIC_MS = 2_000;

/** Starts the world's networks, lets `traffic` and faults happen in them, and waits for rest. */
export async function simulate<W extends World>(world: W, traffic: (world: W) => void) {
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
  dice.times(4, 12, () => sometime(() => traffic(world)));
  const faults = world.hasOnlyRestarts ? RESTARTS : Object.values(FAULTS);
  if (world.isStormy) dice.times(1, 5, () => sometime(() => dice.pick(faults)(world)));
  await time.run(TRAFFIC_MS + (world.isStormy ? 7_000 : 0));

  // Whatever still moves after this long is a deadlock, and the tables will show it.
  const isQuiet = () =>
    world.everyNode.every(({ node, state }) => {
      const { pendingCalls, outbox } = node.stats();
      return (
        state === 'crashed' || (pendingCalls === 0 && outbox.bytes === 0 && node.core.inbox.isIdle)
      );
    });
  // A message that its caller has given up on may still be on its way, so one quiet moment is not rest.
  for (let round = 0, wasQuiet = false; round < 180; round++) {
    if (wasQuiet && isQuiet()) break;
    wasQuiet = isQuiet();
    await time.run(500);
  }
  return world;
}
