import assert from 'node:assert/strict';
import { allOf, type Plan } from './plans.js';
import type { Member, Run, World } from './world.js';

function groups<T>(items: T[], keyOf: (item: T) => unknown) {
  const byKey = new Map<unknown, T[]>();
  for (const item of items) byKey.set(keyOf(item), [...(byKey.get(keyOf(item)) ?? []), item]);
  return [...byKey.values()];
}

const attemptOf = ({ job }: Run) => job.delivery.attempt;

const listenersOf = ({ services }: World, { route }: Plan) =>
  services.filter(({ handlers }) => handlers.has(route));

export const INVARIANTS: Record<string, (world: World) => void> = {
  'every request settles exactly once'({ requests }) {
    for (const { member, outcomes, plan } of requests) {
      const least = member.state === 'crashed' ? 0 : 1;
      assert.ok(outcomes.length >= least && outcomes.length <= 1, `${plan.id}: ${outcomes.length}`);
    }
  },

  'a request fails in calm weather only as planned'({ requests, isStormy }) {
    for (const { plan, outcomes, isHasty } of isStormy ? [] : requests) {
      const [outcome] = outcomes;
      if (!('error' in outcome) || (isHasty && outcome.error.code === 'TIMEOUT')) continue;
      assert.equal(outcome.error.code, 'HANDLER_FAILED', outcome.error.message);
      assert.ok(allOf(plan).some(({ fails }) => fails));
    }
  },

  'an answer belongs to its request, and a stream skips nothing'({ requests }) {
    for (const { plan, outcomes, values } of requests) {
      assert.deepEqual(values, [...values.keys()]);
      const [outcome] = outcomes;
      if (!outcome || 'error' in outcome) continue;
      if (plan.streams) assert.equal(values.length, plan.streams);
      else assert.equal((outcome.value as Plan).id, allOf(plan).find((p) => p.isAnswer)!.id);
    }
  },

  'a request that cannot have run has not'({ requests, runs }) {
    const ran = new Set(runs.map(({ plan }) => plan.id));
    for (const { plan, outcomes } of requests) {
      const [outcome] = outcomes;
      if (outcome && 'error' in outcome && !outcome.error.mayHaveRun) assert.ok(!ran.has(plan.id));
    }
  },

  'only what is idempotent runs twice, and three times at most'({ runs, networks }) {
    const recipientOf = ({ plan, member, options }: Run) => {
      if (plan.distribution === 'unicast') return '';
      return plan.distribution === 'emit' && !options.everyReplica
        ? member.service.name
        : member.node.id;
    };
    for (const copies of groups(runs, (run) => `${run.job.messageId} ${recipientOf(run)}`)) {
      const attempts = copies.toSorted((a, b) => attemptOf(a) - attemptOf(b));
      // A bridge that is lost takes with it the count of the attempts that it made itself.
      if (networks === 1) assert.equal(new Set(attempts.map(attemptOf)).size, attempts.length);
      assert.ok(attemptOf(attempts.at(-1)!) <= 3);
      assert.ok(attempts.slice(0, -1).every(({ options }) => options.idempotent));
    }
  },

  'messages start in the order sent'({ runs, members, isStormy, isCramped, networks }) {
    // A message that one replica gives back joins another behind those that are there already.
    const hasOneHome = (route: number) =>
      members.filter(({ service }) => service.handlers.has(route)).length === 1;
    const ordered = runs.filter(
      (run) =>
        attemptOf(run) === 1 &&
        ((!isStormy && !isCramped) || (networks === 1 && hasOneHome(run.plan.route))),
    );
    const channelOf = ({ job, member, plan }: Run) =>
      [
        job.link.peer.id,
        member.node.id,
        plan.route,
        job.envelope.hops,
        plan.key,
        job.delivery.channel.name,
      ].join();
    for (const channel of groups(ordered, channelOf)) {
      const serials = channel.map(({ job }) => job.envelope.serial);
      assert.deepEqual(
        serials,
        serials.toSorted((a, b) => a - b),
      );
    }
  },

  'a key has one replica, and runs one message at a time there'({ runs, isStormy }) {
    assert.ok(runs.every(({ sharedKey }) => !sharedKey));
    const keyed = runs.filter(({ plan }) => plan.key && plan.distribution === 'unicast');
    // Where two networks both have handlers, each prefers its own.
    const keyOf = ({ plan, member }: Run) => [plan.key, plan.route, member.service.home].join();
    for (const same of isStormy ? [] : groups(keyed, keyOf))
      assert.equal(new Set(same.map(({ member }) => member)).size, 1);
  },

  'a receipt comes, and only for a message that was handled'({ receipts, isStormy }) {
    for (const { plan, member, outcome } of receipts) {
      assert.notEqual(outcome, 'early');
      if (member.state !== 'crashed') assert.ok(outcome);
      if (!isStormy) assert.equal(outcome, plan.fails ? 'broken' : 'kept');
    }
  },

  'a service that restarts hears each event, or a dead letter names it'(world) {
    const hasCrashed = world.members.some(({ state }) => state === 'crashed');
    for (const { plan, member } of world.hasOnlyRestarts ? world.oneWays : []) {
      // A sender that has shut down leaves what its peers have read in their hands.
      const isExcused = member.state === 'crashed' || (member.state === 'closed' && hasCrashed);
      if (plan.distribution === 'unicast' || isExcused) continue;
      const letters = world.deadLetters.filter(({ message }) => (message as Plan)?.id === plan.id);
      for (const service of listenersOf(world, plan)) {
        assert.ok(
          world.runs.some((run) => run.plan.id === plan.id && run.member.service === service) ||
            letters.some((letter) => (letter.service ?? service.name) === service.name),
          `${plan.id} passed ${service.name} by`,
        );
      }
    }
  },

  'nobody gives up on a service that returns within its grace'(world) {
    if (!world.hasOnlyRestarts || world.hasLongAbsence) return;
    const reasons = world.deadLetters.map(({ error }) => error.message);
    assert.deepEqual(
      reasons.filter((reason) => /restartGraceMs|Nothing listens/.test(reason)),
      [],
    );
  },

  'an event for one service completes only if that service has it'(world) {
    for (const { plan, member, to, outcome } of world.confirmations.filter((each) => each.to)) {
      if (member.state !== 'crashed') assert.ok(outcome, `${plan.id} never settled`);
      const drops = to!.handlers.get(plan.route)!.overflow === 'drop';
      if (!world.isStormy && !drops) assert.equal(outcome, 'kept');
      if (outcome !== 'kept') continue;
      // Once it has the copy, only its own end can keep it from running it.
      assert.ok(
        world.runs.some((run) => run.plan.id === plan.id && run.member.service === to) ||
          world.members.some(({ service, state }) => service === to && state !== 'up'),
        `${plan.id} never reached ${to!.name}`,
      );
    }
  },

  'the receipt of an event comes only when every listener has finished it'(world) {
    for (const { plan, member, outcome, returned } of world.confirmations.filter(({ to }) => !to)) {
      if (member.state !== 'crashed') assert.ok(outcome, `${plan.id} never settled`);
      const listeners = listenersOf(world, plan);
      const drops = listeners.some(({ handlers }) => handlers.get(plan.route)!.overflow === 'drop');
      if (!world.isStormy && !drops) assert.equal(outcome, plan.fails ? 'broken' : 'kept');
      if (outcome !== 'kept') continue;
      assert.ok(returned.length > 0, `${plan.id} was confirmed unhandled`);
      for (const service of world.isStormy && !world.hasOnlyRestarts ? [] : listeners) {
        assert.ok(
          returned.some((run) => run.member.service === service),
          `${plan.id} in ${service.name}`,
        );
      }
    }
  },

  'each wildcard and subscription that matches hears an event once'({ news }) {
    news.check();
  },

  'a timer never has two messages running'({ runs, ticks, isStormy }) {
    for (const { plan, beside } of isStormy ? [] : runs.filter((run) => ticks.has(run.plan.id))) {
      assert.ok(beside.every((other) => other.plan.id !== plan.id));
    }
  },

  'thresholds and concurrency hold'({ runs }) {
    for (const { job, beside, options, plan } of runs) {
      assert.ok(beside.length < (options.concurrency ?? Infinity));
      // Only a deeper message passes a blocked channel, so each depth keeps to the threshold.
      // Streams, and jobs that were written off or abandoned at shutdown, have given their credit back.
      const peers = beside.filter(
        (other) =>
          other.job.link === job.link &&
          other.job.envelope.hops === job.envelope.hops &&
          !other.plan.streams &&
          !other.wasWrittenOff() &&
          !(other.member.state === 'closed' && other.job.signal.aborted),
      );
      assert.ok(peers.length < options.threshold!.messages!, `message ${plan.id}`);
      const bytes = peers.reduce((sum, other) => sum + other.job.delivery.size, 0);
      assert.ok(peers.length === 0 || bytes + job.delivery.size <= options.threshold!.bytes!);
    }
  },

  'a one-way message is handled or reported, unless a crashed node held it'(world) {
    const handlers = new Map(
      groups(world.runs, ({ plan }) => plan.id).map((runs) => [runs[0].plan.id, runs]),
    );
    const reported = new Set(world.deadLetters.map(({ message }) => (message as Plan)?.id));
    const someoneCrashed = world.everyNode.some(({ state }) => state === 'crashed');
    const outputs = world.runs
      .filter(({ hasReturned }) => hasReturned)
      .filter(
        ({ job: { outcome } }) => outcome.kind !== 'unknown' || outcome.error.code !== 'TIMEOUT',
      )
      .flatMap(({ plan, member, job }) =>
        plan.next
          .filter(
            (next) => !next.isAnswer && (!job.envelope.replyTo || next.distribution !== 'unicast'),
          )
          .map((next) => ({ plan: next, member })),
      );
    // A sender that has shut down leaves what its peers have read in their hands.
    const isExcused = ({ state }: Member) =>
      state === 'crashed' ||
      (someoneCrashed && (state === 'closed' || world.spans.some((span) => span.state !== 'up')));
    for (const { plan, member } of [...world.oneWays, ...outputs]) {
      if (reported.has(plan.id) || isExcused(member)) continue;
      const runs = handlers.get(plan.id) ?? [];
      assert.ok(
        runs.some(({ hasReturned }) => hasReturned) ||
          runs.some((run) => run.member.state === 'crashed'),
        `${plan.id} vanished`,
      );
      if (world.isStormy || plan.distribution === 'unicast') continue;
      for (const { node, service } of world.members) {
        const options = service.handlers.get(plan.route);
        const isOwn = plan.distribution === 'broadcast' || options?.everyReplica;
        const heard = runs.some((run) =>
          isOwn ? run.member.node === node : run.member.service === service,
        );
        assert.equal(heard, options !== undefined, `${plan.id} at ${node.id}`);
      }
    }
  },

  'every table is empty at rest'({ everyNode, living }) {
    for (const { node, state } of everyNode) {
      if (state === 'crashed') continue;
      const { pendingCalls, inbox, outbox, waiting, channels } = node.stats();
      assert.deepEqual(
        {
          pendingCalls,
          inbox,
          outbox,
          waiting,
          channels,
          isIdle: node.core.inbox.isIdle,
          keys: node.core.inbox.keys.size,
        },
        {
          pendingCalls: 0,
          inbox: { messages: 0, bytes: 0, streams: 0 },
          outbox: { bytes: 0, waiting: 0 },
          waiting: [],
          channels: [],
          isIdle: true,
          keys: 0,
        },
      );
    }
    const ids = living.map(({ node }) => node.id).toSorted();
    for (const { node } of living) {
      const offering = node.nodes().filter(({ routes }) => routes.length > 0);
      assert.deepEqual(offering.map(({ id }) => id).toSorted(), ids);
    }
  },

  'no node finds fault with the protocol of another'({ everyNode }) {
    const complaints = everyNode.flatMap(({ machine }) => machine.logs);
    assert.deepEqual(
      complaints.filter((line) => line.startsWith('Closed the link')),
      [],
    );
  },
};
