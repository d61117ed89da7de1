import type { KinoError, KinoErrorCode } from '../../core/message/kino-error.js';
import { isWorthRetrying, retryDelayMs, type RetryOptions } from '../../core/message/retry.js';
import { Trait } from '../../core/rendezvous/offer.js';
import type { Destination } from '../../core/router/destination.js';
import type { RoutedCopy } from '../../core/router/routed-copy.js';
import type { Clock } from '../../core/runtime/clock.js';
import type { Log } from '../../core/runtime/log.js';

/** Each call that may be retried earns a share of a retry, and so does time. */
const BUDGET = { most: 50, perCall: 0.2, perMs: 5 / 1_000 };

/** Another try would end in the same way. */
const PERMANENT = new Set<KinoErrorCode>([
  'AMBIGUOUS_ROUTE',
  'BAD_MESSAGE',
  'FLOW_ENDED',
  'TOO_LARGE',
  'TOO_MANY_HOPS',
]);

export interface RetryParts {
  readonly clock: Clock;
  readonly log: Log;
  random(): number;
}

/** The retries that a node can still afford for one destination, so that they cannot multiply an outage. */
class RetryBudget {
  #balance = BUDGET.most;

  constructor(private earnedAt: number) {}

  earn(now: number, calls: number): void {
    const earned = (now - this.earnedAt) * BUDGET.perMs + calls * BUDGET.perCall;
    this.#balance = Math.min(BUDGET.most, this.#balance + earned);
    this.earnedAt = now;
  }

  spend(now: number): boolean {
    this.earn(now, 0);
    if (this.#balance < 1) return false;
    this.#balance--;
    return true;
  }
}

const budgets = new WeakMap<Destination, RetryBudget>();

/** Decides, for one call with the option `retry`, whether and when it is tried again. */
export class CallRetry {
  /** Whether an earlier try can have run. */
  mayHaveRun = false;
  /** The peers at which it has failed. */
  readonly tried = new Set<string>();
  readonly #budget: RetryBudget;
  #failures = 0;

  constructor(
    private readonly parts: RetryParts,
    private readonly options: RetryOptions,
    destination: Destination,
  ) {
    const now = parts.clock.now();
    this.#budget = budgets.get(destination) ?? new RetryBudget(now);
    this.#budget.earn(now, 1);
    budgets.set(destination, this.#budget);
  }

  /** The wait before the next try, if there is to be one. `hops` is the step of the flow that failed. */
  delayAfter(error: KinoError, { target, envelope }: RoutedCopy, hops: number): number | undefined {
    const { clock, log, random } = this.parts;
    if (++this.#failures >= this.options.attempts) return undefined;
    // That the first handler is idempotent says nothing of the steps after it.
    const isIdempotent = hops === 0 && ((target?.offer.traits ?? 0) & Trait.Idempotent) !== 0;
    const isSafe = (!error.mayHaveRun || isIdempotent) && !PERMANENT.has(error.code);
    if (!isWorthRetrying(this.options, error, isSafe, log)) return undefined;
    const delayMs = retryDelayMs(this.options, this.#failures, random);
    const now = clock.now();
    if (now + delayMs >= envelope.deadline || !this.#budget.spend(now)) return undefined;
    this.mayHaveRun ||= error.mayHaveRun;
    if (target) this.tried.add(target.peer.identity.id);
    return delayMs;
  }
}
