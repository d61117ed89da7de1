import { isObservable, map, tap, type Observable } from 'rxjs';
import { isAsyncIterable } from '../../core/actors/stream-context.js';
import { KinoError } from '../../core/message/kino-error.js';
import { isNextStep } from '../../core/message/next-steps.js';
import { quoted } from '../../core/message/route.js';
import { ActorResult } from '../../node/actor-result.js';
import { isShapeOf } from '../classes/serialized.js';
import type { Invocation } from './kino-context.js';

/*
 * Interceptors are written for responses. `ClassSerializerInterceptor` makes plain data of whatever
 * a handler returns, and many apps wrap it in `{ data }`. Either would end a flow without a word.
 * These two functions go inside and outside Nest's interceptors, so that neither does.
 */

/** Passes on what a typed handler's method returned, and notes its outputs. */
export function noted(invocation: Invocation, result: unknown): unknown {
  if (result instanceof Promise) return result.then((value) => noted(invocation, value));
  if (isObservable(result)) return result.pipe(tap((value) => note(invocation, value)));
  note(invocation, result);
  return result;
}

function note(invocation: Invocation, value: unknown): void {
  if (goesOn(value, invocation)) (invocation.returned ??= []).push(value);
}

/**
 * Puts back the next steps that interceptors only wrapped or made plain. If they replaced one, the
 * job fails.
 */
export function restored(
  invocation: Invocation,
  intercepted: Observable<unknown>,
): Observable<unknown> {
  let hasStranger = false;
  const restore = (value: unknown): unknown => {
    const { returned = [] } = invocation;
    if (goesOn(value, invocation)) {
      returned.splice(0, Math.max(1, returned.indexOf(value) + 1));
      return value;
    }
    const index = returned.findIndex((output) => isShapeOf(output, value));
    hasStranger ||= index < 0 && returned.some(hasMessages);
    return index < 0 ? value : returned.splice(index, 1)[0];
  };
  const complete = (): void => {
    if (!hasStranger || !invocation.returned?.some(hasMessages)) return;
    const message =
      `An interceptor or a filter replaced what the handler of ${quoted(invocation.job.envelope.route)} ` +
      'returned, so it was not sent on. Let messages and ActorResults pass as they are.';
    invocation.job.failed(new KinoError('FLOW_ENDED', message));
  };
  return intercepted.pipe(map(restore), tap({ complete }));
}

function goesOn(value: unknown, invocation: Invocation): boolean {
  return isNextStep(value, invocation.job.wantsValues) || isAsyncIterable(value);
}

function hasMessages(output: unknown): boolean {
  return !(output instanceof ActorResult) || output.outputs.length > 0;
}
