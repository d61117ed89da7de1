import type { Envelope } from '../../core/message/envelope.js';
import type { KinoError } from '../../core/message/kino-error.js';
import { isWorthRetrying, retryDelayMs, type RetryOptions } from '../../core/message/retry.js';
import type { Clock } from '../../core/runtime/clock.js';
import type { Log } from '../../core/runtime/log.js';

export interface RerunParts {
  readonly clock: Clock;
  readonly log: Log;
  random(): number;
}

/** Decides, for one job whose handler has the option `retry`, whether and when it runs again. */
export class Reruns {
  count = 0;
  /** A failure of the latest run that nobody has heard of, since there will be another. */
  setback: { readonly error: KinoError; readonly delayMs: number } | undefined;
  #isLast = false;

  constructor(
    private readonly parts: RerunParts,
    private readonly retry: RetryOptions,
    private readonly envelope: Envelope,
  ) {}

  /** Whether another run is to follow this failure. A request is left to its caller's own `retry`. */
  grants(error: KinoError): boolean {
    const { parts, retry } = this;
    const { replyTo, hops, deadline } = this.envelope;
    const runs = this.count + 1;
    const isRequest = replyTo !== undefined && hops === 0 && replyTo.callback.wants !== 'receipt';
    if (this.setback) return true;
    if (isRequest || this.#isLast || runs >= retry.attempts) return false;
    if (!isWorthRetrying(retry, error, true, parts.log)) return false;
    const delayMs = retryDelayMs(retry, runs, parts.random);
    if (parts.clock.now() + delayMs < deadline) this.setback = { error, delayMs };
    return this.setback !== undefined;
  }

  /** The next run starts. */
  next(isLast: boolean): void {
    this.count++;
    this.setback = undefined;
    this.#isLast = isLast;
  }
}
