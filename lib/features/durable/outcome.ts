import { inspect } from 'node:util';
import type { Call, CallObserver } from '../../core/calls/call.js';
import { KinoError, type KinoErrorCode } from '../../core/message/kino-error.js';
import { isWorthRetrying, retryDelayMs, type RetryOptions } from '../../core/message/retry.js';
import { quoted } from '../../core/message/route.js';
import type { KinoNode } from '../../node/kino-node.js';
import type { ClaimedDelivery, FailedDelivery } from './store.js';

const MAX_ERROR_LENGTH = 2_000;

/** Failures that say nothing about the message: its listener is absent, has died, or has no room. */
const NO_ATTEMPT: readonly KinoErrorCode[] = [
  'NO_ROUTE',
  'UNAVAILABLE',
  'PEER_LOST',
  'CLOSED',
  'CANCELLED',
  'OVERLOADED',
];

/** Hears once how a call for a receipt ends. */
export class ReceiptObserver implements CallObserver {
  constructor(private readonly onEnd: (error: KinoError | undefined) => void) {}

  failed(error: KinoError): void {
    this.onEnd(error);
  }

  /** Success has no reply. This is a handler's failure, in a packet of the listener's own serializer. */
  value(details: unknown): void {
    const message = `The handler failed: ${inspect(details, { breakLength: Infinity })}`;
    this.onEnd(new KinoError('HANDLER_FAILED', message, { details, mayHaveRun: true }));
  }

  finished(call: Call, failure: KinoErrorCode | undefined): void {
    call.cancel();
    this.onEnd(failure && new KinoError(failure, 'It failed at its listener.'));
  }
}

export function countsAsAttempt({ code }: KinoError): boolean {
  return !NO_ATTEMPT.includes(code);
}

/** Decides whether a delivery that has failed is retried or parked, and logs that without the handler's words. */
export function failureOf(
  { id, route, attempts }: ClaimedDelivery,
  error: KinoError,
  service: string,
  { retry, node }: { readonly retry: RetryOptions; readonly node: KinoNode },
): FailedDelivery {
  const { log, random } = node.runtime;
  const failures = attempts + 1;
  const goesOn = failures < retry.attempts && isWorthRetrying(retry, error, true, log);
  const what = `a message of ${quoted(route)} for "${service}"`;
  const line = goesOn
    ? `Will retry ${what}, which failed at attempt ${failures} (${error.code}).`
    : `Parked ${what} at attempt ${failures} (${error.code}). "kino durable parked" lists it.`;
  log.warnSparingly(`${goesOn} ${what}`, line);
  const text = `${error.code}: ${error.message}`.slice(0, MAX_ERROR_LENGTH);
  return {
    id,
    attempts: failures,
    error: text.toWellFormed().replaceAll('\0', ' '),
    delayMs: goesOn ? retryDelayMs(retry, failures, random) : undefined,
  };
}
