import { Observable } from 'rxjs';
import { ANSWERED } from '../../core/message/branch.js';
import { isNextStep } from '../../core/message/next-steps.js';
import { ActorResult } from '../../node/actor-result.js';
import { KinoContext, type Invocation } from './kino-context.js';
import { onErrorFiltered } from './nest-internals.js';

/*
 * An exception filter may turn an error into a value, or into nothing. For a request that is the
 * reply. Where no caller takes the value, the failure would pass for a success: no retry, no undo,
 * no dead letter, and a durable event would be deleted. This file keeps such a failure a failure.
 */

let isWatching = false;

/** Has every invocation learn of the errors that reach its filters, from now on. */
export function watchFilters(): void {
  if (isWatching) return;
  isWatching = true;
  onErrorFiltered((error, context) => {
    if (context instanceof KinoContext) KinoContext.invocationOf(context).caught ??= { error };
  });
}

/**
 * Passes on what a pipeline gives, until an error has reached its filters. It then ends with an error
 * of its own, which is their last value. Only a message for a flow's waiting caller still goes on, as
 * a rollback.
 */
export function failingOnceCaught(
  invocation: Invocation,
  results: Observable<unknown>,
): Observable<unknown> {
  const { job } = invocation;
  const { replyTo } = job.envelope;
  if (job.wantsValues) return results;
  const isAwaited = replyTo?.callback.wants === 'message' && replyTo.branch !== ANSWERED;
  return new Observable((subscriber) => {
    let details: unknown;
    let hasAnswered = false;
    return results.subscribe({
      next(value) {
        if (!invocation.caught) return subscriber.next(value);
        if (!isAwaited || !isNextStep(value, false)) return void (details = value);
        hasAnswered = true;
        try {
          subscriber.next(ActorResult.rollback(...[value as object].flat().filter(Boolean)));
        } catch (noMessage) {
          subscriber.error(job.explain(noMessage));
        }
      },
      error: (error) => subscriber.error(error),
      complete() {
        if (!invocation.caught || hasAnswered) subscriber.complete();
        else subscriber.error(details ?? job.explain(invocation.caught.error));
      },
    });
  });
}
