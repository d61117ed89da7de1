import type { Envelope } from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import { isWorthRetrying, retryDelayMs, type RetryOptions } from '../message/retry.js';
import type { Clock } from '../runtime/clock.js';
import type { Log } from '../runtime/log.js';

/**
 * The wait before a handler runs again after it has thrown in `runs` runs, if it is to. A request is
 * left to its caller, which has an option `retry` of its own.
 */
export function rerunDelayMs(
  parts: { readonly clock: Clock; readonly log: Log; random(): number },
  retry: RetryOptions,
  { replyTo, hops, deadline }: Envelope,
  error: KinoError,
  runs: number,
): number | undefined {
  const isRequest = replyTo !== undefined && hops === 0 && replyTo.callback.wants !== 'receipt';
  if (isRequest || runs >= retry.attempts) return undefined;
  if (!isWorthRetrying(retry, error, true, parts.log)) return undefined;
  const delayMs = retryDelayMs(retry, runs, parts.random);
  return parts.clock.now() + delayMs < deadline ? delayMs : undefined;
}
