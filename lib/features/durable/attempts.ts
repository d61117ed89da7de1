import { inspect } from 'node:util';
import type { Call, CallObserver } from '../../core/calls/call.js';
import type { Reply } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import type { Outcome, Setback } from '../../core/message/outcome.js';
import { quoted } from '../../core/message/route.js';
import type { NodeApi } from '../../node/node-api.js';
import { retryDelayMs, type RetryOptions } from '../retry-policy.js';
import type { ClaimedCopy, FailedCopy } from './store.js';

const MAX_ERROR_LENGTH = 2_000;

/** Hears once how a call for a receipt ends. */
export class ReceiptObserver implements CallObserver {
  constructor(private readonly onEnd: (outcome: Outcome) => void) {}

  failed(_: KinoError, setback: Setback): void {
    this.onEnd(setback);
  }

  /** Success has no reply. This is a handler's failure, in a packet of the listener's own serializer. */
  value(details: unknown, _: Reply, { copy }: Call): void {
    const message = `The handler failed: ${inspect(details, { breakLength: Infinity })}`;
    const error = new KinoError('HANDLER_FAILED', message, { details, mayHaveRun: true });
    this.onEnd({ kind: 'failed', step: copy!.envelope, error });
  }

  finished(call: Call, outcome: Outcome): void {
    call.succeed();
    this.onEnd(outcome);
  }
}

/**
 * A listener that is absent, has died or has no room says nothing about the message. A handler that has
 * used up its `timeoutMs` does, although nobody knows what it will still do.
 */
export function countsAsAttempt({ kind, error }: Outcome): boolean {
  return kind === 'failed' || error?.code === 'TIMEOUT';
}

/** Decides whether a copy that has failed is retried or parked, and logs that without the handler's words. */
export function failureOf(
  { id, route, attempts }: ClaimedCopy,
  error: KinoError,
  service: string,
  { retry, node }: { readonly retry: RetryOptions; readonly node: NodeApi },
): FailedCopy {
  const { log } = node.runtime;
  const failures = attempts + 1;
  const delayMs = retryDelayMs(retry, { failures, error, isSafe: true }, node.runtime);
  const goesOn = delayMs !== undefined;
  const what = `a message of ${quoted(route)} for "${service}"`;
  const line = goesOn
    ? `Will retry ${what}, which failed at attempt ${failures} (${error.code}).`
    : `Parked ${what} at attempt ${failures} (${error.code}). "kino durable parked" lists it.`;
  log.warnSparingly(`${goesOn} ${what}`, line);
  const text = `${error.code}: ${error.message}`.slice(0, MAX_ERROR_LENGTH);
  return { id, attempts: failures, error: text.toWellFormed().replaceAll('\0', ' '), delayMs };
}
