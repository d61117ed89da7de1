import { milliseconds, options, refuse, satisfying, wholeNumber } from '../runtime/checks.js';
import type { Check } from '../runtime/checks.js';
import type { Log } from '../runtime/log.js';
import { backoffMs } from '../runtime/wait.js';
import type { KinoError } from './kino-error.js';

/** The option `retry`, of a handler or of a call. */
export interface RetryOptions {
  /** The most tries in all, the first included. */
  attempts: number;
  /** The longest wait before the second try. Each later one doubles, up to 30 s. Default: 100. */
  delayMs?: number;
  /** Whether this failure is worth another try. */
  when?(error: KinoError): boolean;
}

const MAX_DELAY_MS = 30_000;

const checkFields = options({
  attempts: wholeNumber(1, 1_000),
  delayMs: milliseconds(0),
  when: satisfying<RetryOptions['when']>('a function', (value) => typeof value === 'function'),
});

export const checkRetry: Check<RetryOptions> = (value, name) => {
  const { attempts = refuse(`${name}.attempts`, 'given', undefined), ...rest } = checkFields(
    value,
    name,
  );
  return { attempts, ...rest };
};

/** What `when` says of the error, or `byDefault` without it. One that throws says no. */
export function isWorthRetrying(
  retry: RetryOptions,
  error: KinoError,
  byDefault: boolean,
  log: Log,
): boolean {
  if (!retry.when) return byDefault;
  return Boolean(log.contain('The "when" of a retry', () => retry.when!(error)));
}

/** The wait after this many tries have failed. */
export function retryDelayMs(
  { delayMs = 100 }: RetryOptions,
  failed: number,
  random: () => number,
): number {
  return backoffMs(
    failed - 1,
    { firstMs: delayMs, maxMs: Math.max(delayMs, MAX_DELAY_MS) },
    random,
  );
}
