import type { World } from './world.js';

/** The things that can go wrong. Each is put right again within a few seconds. */
export const FAULTS: Record<string, (world: World) => void> = {
  crash(world) {
    const member = world.dice.pick(world.living);
    if (!member) return;
    member.state = 'crashed';
    member.machine.isDead = true;
    world.network.crash(member.node.id);
    world.time.after(world.dice.between(0, 2_500), () => world.startNode(member.service));
  },

  deploy(world) {
    const member = world.dice.pick(world.living);
    if (!member) return;
    member.state = 'closed';
    member.machine.runtime.clock.nextTurn(() => member.node.close());
    world.time.after(world.dice.between(0, 500), () => world.startNode(member.service));
  },

  stall({ dice, living }) {
    dice.pick(living)?.machine.stall(dice.between(100, 3_000));
  },

  partition({ dice, living, network, time, rendezvous }) {
    const ids = [rendezvous.server.id, ...living.map(({ node }) => node.id)];
    const [a, b] = [dice.pick(ids), dice.pick(ids)];
    network.cut(a, b);
    time.after(dice.between(50, 3_000), () => network.heal(a, b));
  },

  rendezvousCrash(world) {
    const { server, machine } = world.rendezvous;
    if (machine.isDead) return;
    machine.isDead = true;
    world.network.crash(server.id);
    world.time.after(world.dice.between(0, 2_500), () => world.startRendezvous());
  },
};

/** A burst of one kind of traffic from one node. */
export function burst(world: World) {
  const { dice, planner } = world;
  const member = dice.pick(world.living);
  const kind = dice.pick(['request', 'request', 'oneWay', 'oneWay', 'stream']);
  const send = () => {
    if (kind === 'oneWay') {
      world.sendOneWay(member, planner.flow(dice.between(0, 4), false, planner.distribution()));
    } else {
      const plan =
        kind === 'stream'
          ? planner.step({ streams: dice.between(1, 300) })
          : planner.flow(dice.between(0, 5), true);
      world.request(member, plan, dice.chance(0.1));
    }
  };
  member?.machine.runtime.clock.nextTurn(() => dice.times(1, kind === 'stream' ? 2 : 12, send));
}
