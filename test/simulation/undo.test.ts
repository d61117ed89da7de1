import 'reflect-metadata';
import { ActorResult, create, KinoMessage } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { simpleHandler } from '../../lib/core/actors/handler.js';
import { routeOfClass } from '../../lib/core/message/message-class.js';
import { forSeeds, seedRuns } from './dice.js';
import { INVARIANTS } from './invariants.js';
import { Answer } from './plans.js';
import { simulate } from './simulate.js';
import { World, type Service } from './world.js';

/** Step `index` of a flow. Each step names the service of the next, so that flows cross bridges. */
@KinoMessage('stepAhead')
class Ahead {
  flow!: number;
  index!: number;
}

@KinoMessage('stepBack')
class Back extends Ahead {}

@KinoMessage('stepNowhere')
class Nowhere {}

interface Flow {
  length: number;
  ending: 'succeeds' | 'throws' | 'rolls back' | 'finds no handler';
  isAwaited: boolean;
  added: number[];
  undone: number[];
  hasSucceeded?: boolean;
}

class Shop extends World {
  readonly flows: Flow[] = [];

  override async startNode(service: Service) {
    const starting = super.startNode(service);
    const { node, machine } = this.members.at(-1)!;
    const { dice } = this;
    const handler = (type: typeof Ahead, act: (step: Ahead, flow: Flow) => unknown) => {
      const options = { shared: true, threshold: { messages: dice.pick([2, 1024]) } };
      return simpleHandler({ route: routeOfClass(type), kind: 'typed', options }, (job) => {
        const step = job.decode() as Ahead;
        machine.runtime.clock.after(dice.between(0, 80), () => {
          try {
            job.output(act(step, this.flows[step.flow]!), 'last');
            job.complete();
          } catch (error) {
            job.fail(String(error));
          }
        });
      });
    };
    node.addHandlers([
      handler(Ahead, (step, flow) => this.#advance(step, flow)),
      handler(Back, ({ index }, flow) => void flow.undone.push(index)),
    ]);
    await starting;
  }

  order() {
    const { dice } = this;
    const member = dice.pick(this.living);
    const ending = dice.pick(['succeeds', 'throws', 'rolls back', 'finds no handler'] as const);
    const isAwaited = dice.chance(0.5);
    const flow =
      this.flows.push({ length: dice.between(1, 5), ending, isAwaited, added: [], undone: [] }) - 1;
    const first = create(Ahead, { flow, index: 0 });
    const options = { expect: Answer, timeoutMs: dice.pick([100, 20_000]) };
    member?.machine.runtime.clock.nextTurn(() => {
      const { messenger } = member.node;
      (isAwaited ? messenger.request(first, options) : messenger.send(first, 'unicast', {})).catch(
        () => {},
      );
    });
  }

  #advance(step: Ahead, flow: Flow) {
    const answers = flow.isAwaited ? [create(Answer, {})] : [];
    const undo = ActorResult.undo(create(Back, step));
    if (step.index < flow.length) {
      const { name: to } = this.dice.pick(this.services);
      flow.added.push(step.index);
      return ActorResult.of(
        ActorResult.to(create(Ahead, { ...step, index: step.index + 1 }), { to }),
        undo,
      );
    }
    if (flow.ending === 'throws') throw new Error('as planned');
    if (flow.ending === 'rolls back') return ActorResult.rollback(...answers);
    if (flow.ending === 'finds no handler') return create(Nowhere, {});
    flow.hasSucceeded = true;
    return ActorResult.of(...answers);
  }
}

it.each(seedRuns(100))('undoes only what has failed, and once, for seeds $from to $to', (run) =>
  forSeeds(run, async (seed) => {
    const shop = await simulate(new Shop(seed), (world) =>
      world.dice.times(1, 8, () => world.order()),
    );
    await shop.time.run(12_000);
    const hasCrashed = shop.everyNode.some(({ state }) => state === 'crashed');
    const reported = shop.deadLetters.flatMap(({ route, message }) =>
      route.startsWith('stepBack') ? (message as Back) : [],
    );
    for (const [number, { added, undone, hasSucceeded }] of shop.flows.entries()) {
      expect(undone, 'no undo runs twice').toEqual([...new Set(undone)]);
      if (hasSucceeded) expect(undone, 'a flow that succeeded').toEqual([]);
      else if (!shop.isStormy) expect(undone).toEqual(added.toReversed());
      else if (!hasCrashed) {
        const letters = reported.filter(({ flow }) => flow === number).map(({ index }) => index);
        // A step that outlasts its node's shutdown has added an undo that nobody took.
        expect([...undone, ...letters], `flow ${number}`).toEqual(
          expect.arrayContaining(added.slice(0, -1)),
        );
      }
    }
    INVARIANTS['every table is empty at rest']!(shop);
  }),
);
