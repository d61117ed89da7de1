import { AsyncResource } from 'node:async_hooks';
import type { Observable } from 'rxjs';
import { ContainedObservable } from './contained-observable.js';

const TYPE = 'nestjs-kino';

/** The parent of every fresh context. No user code runs in it, so its stores stay empty. */
const root = new AsyncResource(TYPE);

/** An async context: what `AsyncLocalStorage` calls the current store lives in one. */
export type AsyncContext = Pick<AsyncResource, 'runInAsyncScope'>;

/** A copy of the context that is current now, for continuing a caller's work later. */
export function currentContext(): AsyncContext {
  return new AsyncResource(TYPE);
}

/**
 * An empty context that nothing else uses. Sockets and batches serve many callers, so user code
 * that ran in theirs would see what an earlier `AsyncLocalStorage.enterWith` had left there.
 */
export function freshContext(): AsyncContext {
  return root.runInAsyncScope(currentContext);
}

/** Runs `task` in a fresh context. */
export function isolated<T>(task: () => T): T {
  return freshContext().runInAsyncScope(task);
}

/** Has each subscriber hear each notification of `source` in a fresh context. What one throws goes to `onThrow`. */
export function isolatedSubscribers<T>(
  source: Observable<T>,
  onThrow: (error: unknown) => void,
): Observable<T> {
  return new ContainedObservable(onThrow, (subscriber) =>
    source.subscribe({
      next: (value) => isolated(() => subscriber.next(value)),
      error: (error) => isolated(() => subscriber.error(error)),
      complete: () => isolated(() => subscriber.complete()),
    }),
  );
}
