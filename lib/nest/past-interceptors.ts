import { isDeepStrictEqual } from 'node:util';
import { instanceToPlain } from 'class-transformer';
import { isObservable, map, tap, type Observable } from 'rxjs';
import { isAsyncIterable } from '../actors/follow.js';
import type { Job } from '../actors/job.js';
import { isOutput } from '../actors/outputs.js';
import { KinoError } from '../message/kino-error.js';
import { isRecord } from '../message/revive.js';
import { quoted } from '../message/route.js';

/*
 * Interceptors are written for responses. `ClassSerializerInterceptor` makes plain data of whatever
 * a handler returns, and many apps wrap it in `{ data }`. Either would end a flow without a word.
 * These two functions go inside and outside Nest's interceptors, so that neither does.
 */

const MAX_WRAPPERS = 3;

/** Passes on what a typed handler's method returned, and notes each value of it on the job. */
export function noted(job: Job, result: unknown): unknown {
  if (result instanceof Promise) return result.then((value) => noted(job, value));
  if (isObservable(result)) return result.pipe(tap((value) => (job.returned = value)));
  return (job.returned = result);
}

/** Puts back the messages that were only reshaped. If they were replaced, the step fails. */
export function restored(job: Job, intercepted: Observable<unknown>): Observable<unknown> {
  const goesOn = (value: unknown): boolean => isOutput(value, job) || isAsyncIterable(value);
  return intercepted.pipe(
    map((value) => {
      const { returned } = job;
      job.returned = undefined;
      if (!goesOn(returned) || goesOn(value)) return value;
      const inside = unwrapped(value, MAX_WRAPPERS);
      if (inside.includes(returned)) return returned;
      const plain = instanceToPlain(returned);
      if (inside.some((part) => isDeepStrictEqual(part, plain))) return returned;
      const message =
        `An interceptor or a filter replaced what the handler of ${quoted(job.envelope.route)} ` +
        'returned, so no message was sent on. Let it pass messages and ActorResults through.';
      return job.responder.fail(new KinoError('FLOW_ENDED', message), true);
    }),
  );
}

function unwrapped(value: unknown, depth: number): unknown[] {
  const parts = depth > 0 && isRecord(value) ? Object.values(value) : [];
  return [value, ...parts.flatMap((part) => unwrapped(part, depth - 1))];
}
