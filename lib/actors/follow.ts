import { Readable } from 'node:stream';
import { ReadableStream } from 'node:stream/web';
import { concatMap, isObservable, of, Subject, takeUntil, type Observable } from 'rxjs';
import type { Job } from './job.js';

/** A producer that never has to wait still lets I/O in after this many values. */
const VALUES_PER_TURN = 256;

/**
 * Feeds what a handler returned into its job: one value, an Observable, or an `AsyncIterable`.
 *
 * Under an interceptor even a plain handler comes as an Observable. Unsubscribing from that would
 * stop nothing, and free the job's slot while the handler still ran. So it happens only once
 * `whenStoppable` has emitted.
 */
export function follow(job: Job, result: unknown, whenStoppable?: Observable<unknown>): void {
  if (isObservable(result)) subscribe(job, result, whenStoppable ?? of(true));
  else if (isAsyncIterable(result)) void pull(job, result).then((isOk) => isOk && job.complete());
  else {
    job.next(result);
    job.complete();
  }
}

export function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  return typeof value === 'object' && value !== null && Symbol.asyncIterator in value;
}

function subscribe(
  job: Job,
  source: Observable<unknown>,
  whenStoppable: Observable<unknown>,
): void {
  const { clock } = job.delivery.inbox.post;
  const unwanted = new Subject<void>();
  /** An interceptor passes a handler's `AsyncIterable` on as a value. */
  let pulling: Promise<boolean> | undefined;
  let hasEmitted = false;
  let isFlushDue = false;
  const flush = (): void => {
    isFlushDue = false;
    job.flush();
  };
  job.onUnwanted = () => unwanted.next();
  job.isObserving = () => {
    let isStoppable = hasEmitted;
    whenStoppable.subscribe(() => (isStoppable = true)).unsubscribe();
    return isStoppable && !pulling;
  };
  source
    .pipe(takeUntil(unwanted.pipe(concatMap(() => (hasEmitted ? of(true) : whenStoppable)))))
    .subscribe({
      next(value) {
        hasEmitted = true;
        if (isAsyncIterable(value)) {
          const before = pulling ?? Promise.resolve(true);
          pulling = before.then((isOk) => isOk && pull(job, value));
          return;
        }
        job.next(value);
        if (!isFlushDue) clock.soon(flush);
        isFlushDue = true;
      },
      error: (details) => job.fail(details),
      complete: () =>
        pulling ? void pulling.then((isOk) => isOk && job.complete()) : job.complete(),
    });
  if (job.isUnwanted) unwanted.next();
}

/** Takes values only as fast as they can go on. Resolves to false if the producer threw. */
async function pull(job: Job, given: AsyncIterable<unknown>): Promise<boolean> {
  const { clock } = job.delivery.inbox.post;
  let interrupt: (() => void) | undefined;
  const outer = job.onUnwanted;
  job.isPausable = true;
  job.onUnwanted = () => {
    interrupt?.();
    outer?.();
  };
  try {
    // A web stream cannot be cancelled while its own iterator waits.
    const source =
      given instanceof ReadableStream
        ? Readable.fromWeb(given, { objectMode: true, highWaterMark: 1 })
        : given;
    const iterator = source[Symbol.asyncIterator]();
    for (let count = 1; !job.isUnwanted; count++) {
      const step = await new Promise<IteratorResult<unknown> | undefined>((resolve, reject) => {
        interrupt = () => resolve(undefined);
        Promise.resolve(iterator.next()).then(resolve, reject);
      });
      if (!step) break;
      if (step.done) return true;
      job.next(step.value);
      job.flush();
      await job.room();
      if (count % VALUES_PER_TURN === 0) await new Promise<void>((go) => clock.nextTurn(go));
    }
    // A Node stream's iterator would wait for data before it honoured `return`. One that was never
    // read has no listener for its errors.
    const stream = source as Partial<Readable>;
    if (stream.destroy) stream.on?.('error', () => {}).destroy();
    const returned = Promise.resolve(iterator.return?.()).catch((error) =>
      job.handler.explain(error),
    );
    // A generator cannot be interrupted. The job goes on without it, unless that would free a slot.
    if (job.exclusions.length > 0) await returned;
    return true;
  } catch (error) {
    if (job.handler.recover) job.handler.recover(job, error);
    else job.fail(job.handler.explain(error));
    return false;
  }
}
