import { RESTART_GRACE_MS, type World } from './world.js';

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

  outage(world) {
    const member = world.dice.pick(world.living);
    if (!member) return;
    member.state = 'closed';
    world.hasLongAbsence = true;
    member.machine.runtime.clock.nextTurn(() => member.node.close());
    world.time.after(RESTART_GRACE_MS + 1_000, () => world.startNode(member.service));
  },

  stall({ dice, living }) {
    dice.pick(living)?.machine.stall(dice.between(100, 3_000));
  },

  pause({ dice, living }) {
    dice.pick(living)?.machine.pause(dice.between(100, 3_000));
  },

  /** A replica fails every message for a while. */
  sickness({ dice, living, time }) {
    const member = dice.pick(living);
    if (!member) return;
    member.isSick = true;
    time.after(dice.between(500, 3_000), () => (member.isSick = false));
  },

  /** As an actor that is removed and assigned again. */
  move({ dice, living }) {
    const member = dice.pick(living);
    const { clock } = member?.machine.runtime ?? {};
    const handlers = member?.handlers.splice(0, 1) ?? [];
    clock?.nextTurn(() => member.node.removeHandlers(handlers));
    clock?.after(dice.between(1, 1_000), () => member.node.addHandlers(handlers));
  },

  /** As a reader of a feed who comes or goes. */
  subscription({ dice, living, news }) {
    const member = dice.pick(living);
    member?.machine.runtime.clock.nextTurn(() => news.toggle(member));
  },

  bridgeRestart(world) {
    const span = world.dice.pick(world.spans.filter(({ state }) => state === 'up'));
    if (!span) return;
    span.state = world.dice.pick(['closed', 'crashed'] as const);
    span.machine.isDead = span.state === 'crashed';
    span.machine.runtime.clock.nextTurn(() => span.bridge.close());
    if (span.machine.isDead)
      for (const { id } of [span.bridge.near, span.bridge.far]) world.network.crash(id);
    world.time.after(world.dice.between(0, 1_500), () => world.startBridge(span.from, span.to));
  },

  partition({ dice, everyNode, network, time, rendezvous }) {
    const ids = [
      ...rendezvous.map(({ server }) => server.id),
      ...everyNode.map(({ node }) => node.id),
    ];
    const [a, b] = [dice.pick(ids), dice.pick(ids)];
    network.cut(a, b);
    time.after(dice.between(50, 3_000), () => network.heal(a, b));
  },

  rendezvousCrash(world) {
    const home = world.dice.between(0, world.networks - 1);
    const { server, machine } = world.rendezvous[home];
    if (machine.isDead) return;
    machine.isDead = true;
    world.network.crash(server.id);
    world.time.after(world.dice.between(0, 2_500), () => world.startRendezvous(home));
  },
};

export const RESTARTS = [FAULTS.crash, FAULTS.deploy, FAULTS.deploy, FAULTS.outage];

/** A burst of one kind of traffic from one node. */
export function burst(world: World) {
  const { dice, planner } = world;
  const member = dice.pick(world.living);
  const kind = dice.pick([
    'request',
    'request',
    'oneWay',
    'oneWay',
    'stream',
    'receipt',
    'confirmed',
    'timer',
    'news',
  ]);
  const send = () => {
    if (kind === 'receipt') world.sendWithReceipt(member, planner.flow(dice.between(0, 2), false));
    else if (kind === 'confirmed')
      world.emitAndConfirm(
        member,
        planner.step({ distribution: dice.pick(['emit', 'broadcast'] as const) }),
      );
    else if (kind === 'news') world.news.emit(member);
    else if (kind === 'timer') world.schedule(member, planner.step({ takesMs: 100 }));
    else if (kind === 'oneWay') {
      world.sendOneWay(member, planner.flow(dice.between(0, 4), false, planner.distribution()));
    } else {
      const plan =
        kind === 'stream'
          ? planner.step({ streams: dice.between(1, 300) })
          : planner.flow(dice.between(0, 5), true);
      world.request(member, plan, dice.chance(0.1));
    }
  };
  member?.machine.runtime.clock.nextTurn(() =>
    dice.times(1, kind === 'stream' || kind === 'timer' ? 2 : 12, send),
  );
}
