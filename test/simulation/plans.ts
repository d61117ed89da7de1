import { ActorResult, create, KinoMessage } from 'nestjs-kino';
import type { Dice } from './dice.js';

/** A message that tells its handler what to do, so that one tree of them describes a whole flow. */
export interface Plan {
  id: number;
  route: number;
  distribution: 'unicast' | 'emit' | 'broadcast';
  /** Whether it is the message that the caller expects. */
  isAnswer: boolean;
  takesMs: number;
  holdsMs: number;
  fails: boolean;
  /** How many values its handler streams. */
  streams: number;
  ballast: string;
  key: string | undefined;
  next: Plan[];
}

export const STEPS = Array.from({ length: 4 }, (_, index) => {
  class Step {}
  KinoMessage(`step${index}`)(Step);
  return Step;
});

@KinoMessage('answer')
export class Answer {}

export function messageOf(plan: Plan) {
  return create(plan.isAnswer ? Answer : STEPS[plan.route], plan);
}

export function resultOf({ next }: Plan) {
  return ActorResult.of(
    ...next.map((plan) =>
      ActorResult[plan.distribution === 'unicast' ? 'to' : plan.distribution](messageOf(plan), {
        key: plan.key,
      }),
    ),
  );
}

export class Planner {
  #lastId = 0;

  constructor(private readonly dice: Dice) {}

  step(fields: Partial<Plan> = {}): Plan {
    const { dice } = this;
    return {
      id: ++this.#lastId,
      route: dice.between(0, STEPS.length - 1),
      distribution: 'unicast',
      isAnswer: false,
      takesMs: dice.pick([0, 0, 1, 10, dice.between(1, 150)]),
      holdsMs: dice.chance(0.1) ? dice.between(1, 80) : 0,
      fails: dice.chance(0.02),
      streams: 0,
      ballast: 'x'.repeat(dice.chance(0.1) ? dice.between(0, 40_000) : 0),
      key: dice.chance(0.25) ? `k${dice.between(0, 3)}` : undefined,
      next: [],
      ...fields,
    };
  }

  /** Routes are drawn at random, so flows run in rings. Its trunk ends in an answer, if `answers`. */
  flow(depth: number, answers: boolean, distribution: Plan['distribution'] = 'unicast'): Plan {
    const { dice } = this;
    const next = [];
    if (depth > 0) next.push(this.flow(depth - 1, answers));
    else if (answers) next.push(this.step({ isAnswer: true }));
    if (dice.chance(0.2)) next.push(this.flow(dice.between(0, 1), false, this.distribution()));
    return this.step({ distribution, next });
  }

  distribution() {
    return this.dice.pick(['unicast', 'emit', 'broadcast'] as const);
  }
}

export function allOf(plan: Plan): Plan[] {
  return [plan, ...plan.next.flatMap(allOf)];
}
