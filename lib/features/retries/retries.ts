import type { JobControl } from '../../core/actors/handler.js';
import { Call } from '../../core/calls/call.js';
import type { Callback, Message } from '../../core/message/envelope.js';
import type { Setback } from '../../core/message/outcome.js';
import type { Core, NodePlugin } from '../../core/plugin.js';
import { Trait } from '../../core/rendezvous/offer.js';
import { Destination } from '../../core/router/destination.js';
import { retryDelayMs, type FailedTry, type RetryOptions } from '../retry-policy.js';
import type { CallRetryOption, HandlerRetryOption } from './options.js';
import { RetryBudget } from './retry-budget.js';

/** Decides, for handlers and calls with the option `retry`, whether and when they are tried again. */
export class Retries implements NodePlugin {
  readonly #budgets = new WeakMap<Destination, RetryBudget>();
  readonly #calls = new WeakMap<
    Call,
    { retry: RetryOptions; budget: RetryBudget; failures: number }
  >();

  constructor(private readonly core: Core) {}

  /** A request is left to its caller's own `retry`. */
  rerunAfter(job: JobControl, { error }: Setback): number | undefined {
    const { retry } = job.handler.options as HandlerRetryOption;
    const { replyTo, hops, deadline } = job.envelope;
    const isRequest = replyTo !== undefined && hops === 0 && replyTo.callback.wants !== 'receipt';
    if (!retry || isRequest) return undefined;
    const failures = job.attempt - job.delivery.attempt + 1;
    return this.#delay(retry, { failures, error, isSafe: true }, deadline);
  }

  /** An upload cannot be read twice, and a receipt is no request. */
  callStarting(call: Call, { options, hasBody }: Message, { wants }: Callback): undefined {
    const { retry } = options as CallRetryOption;
    if (!retry || hasBody || wants === 'receipt') return;
    const { clock, router } = this.core;
    const destination = router.routes.get(call.route).unicast(options.to, options.node);
    const budget = this.#budgets.get(destination) ?? new RetryBudget(clock.now());
    budget.earn(clock.now(), 1);
    this.#budgets.set(destination, budget);
    this.#calls.set(call, { retry, budget, failures: 0 });
  }

  resendAfter(call: Call, { kind, step, error }: Setback): number | undefined {
    const tries = this.#calls.get(call);
    if (!tries) return undefined;
    const { target, envelope } = call.copy!;
    // That the first handler is idempotent says nothing of the steps after it.
    const isIdempotent = step.hops === 0 && ((target?.offer.traits ?? 0) & Trait.Idempotent) !== 0;
    // A message that was refused as it is would be refused again, where a handler may do better.
    const isHopeless =
      error.code === 'FORBIDDEN' || (kind === 'failed' && error.code !== 'HANDLER_FAILED');
    const isSafe = (!error.mayHaveRun || isIdempotent) && !isHopeless;
    const failures = ++tries.failures;
    const delayMs = this.#delay(tries.retry, { failures, error, isSafe }, envelope.deadline);
    return delayMs !== undefined && tries.budget.spend(this.core.clock.now()) ? delayMs : undefined;
  }

  #delay(retry: RetryOptions, tried: FailedTry, deadline: number): number | undefined {
    const delayMs = retryDelayMs(retry, tried, this.core) ?? Infinity;
    return this.core.clock.now() + delayMs < deadline ? delayMs : undefined;
  }
}
