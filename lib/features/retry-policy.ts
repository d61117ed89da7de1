import type { KinoError } from '../core/message/kino-error.js';
import { milliseconds, options, refuse, satisfying, wholeNumber } from '../core/runtime/checks.js';
import type { Check } from '../core/runtime/checks.js';
import type { Runtime } from '../core/runtime/runtime.js';
import { backoffMs } from '../core/runtime/wait.js';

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

export interface FailedTry {
  /** How many have failed, this one included. */
  readonly failures: number;
  readonly error: KinoError;
  /** Whether to try again if there is no `when` to ask. */
  readonly isSafe: boolean;
}

/** The wait before the next try, if there is to be one. A `when` that throws says no, and so does a handler that fails with `{ park: true }`. */
export function retryDelayMs(
  retry: RetryOptions,
  { failures, error, isSafe }: FailedTry,
  { log, random }: Runtime,
  maxDelayMs = MAX_DELAY_MS,
): number | undefined {
  const { attempts, delayMs: firstMs = 100 } = retry;
  const ask = (): boolean => (retry.when ? retry.when(error) : isSafe);
  if (Object(error.details).park === true) return undefined;
  if (failures >= attempts || !log.contain('The "when" of a retry', ask)) return undefined;
  return backoffMs(failures - 1, { firstMs, maxMs: Math.max(firstMs, maxDelayMs) }, random);
}
