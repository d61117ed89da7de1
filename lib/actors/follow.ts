import { Readable } from 'node:stream';
import { ReadableStream } from 'node:stream/web';
import { isObservable, of, Subject, switchMap, takeUntil, type Observable } from 'rxjs';
import type { Job } from './job.js';

/** A producer that never has to wait still lets I/O in after this many values. */
const VALUES_PER_TURN = 256;

/**
 * A handler's method that runs behind an Observable, as it does behind an interceptor. Unsubscribing
 * does not stop such a method, so its job must keep its slot until the method has ended.
 */
export interface HiddenMethod {
  /** Emits once unsubscribing would stop all that is left of the handler. */
  readonly whenStoppable: Observable<unknown>;
  /** Set while the method is known to run. Resolves when it has ended. */
  readonly running?: Promise<unknown> | undefined;
}

const NOTHING_HIDDEN: HiddenMethod = { whenStoppable: of(true) };

/** Feeds what a handler returned into its job: one value, an Observable, or an `AsyncIterable`. */
export function follow(job: Job, result: unknown, method = NOTHING_HIDDEN): void {
  if (isObservable(result)) subscribe(job, result, method);
  else if (isAsyncIterable(result)) void pull(job, result).then((isOk) => isOk && job.complete());
  else {
    job.next(result);
    job.complete();
  }
}

export function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  return typeof value === 'object' && value !== null && Symbol.asyncIterator in value;
}

function subscribe(job: Job, source: Observable<unknown>, method: HiddenMethod): void {
  const { whenStoppable } = method;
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
    return isStoppable && !pulling && !method.running;
  };
  source
    .pipe(takeUntil(unwanted.pipe(switchMap(() => (hasEmitted ? of(true) : whenStoppable)))))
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
      error: (details) => fail(job, method, details),
      complete: () =>
        pulling
          ? void pulling.then((isOk) => isOk && complete(job, method))
          : complete(job, method),
    });
  if (job.isUnwanted) unwanted.next();
}

/** The caller has its answer at once, but the job keeps its slot until the method has ended. */
function complete(job: Job, method: HiddenMethod): void {
  if (!method.running) return job.complete();
  job.flush(true);
  void method.running.then(() => complete(job, method));
}

function fail(job: Job, method: HiddenMethod, details: unknown): void {
  if (!method.running) return job.fail(details);
  job.flush();
  job.responder.fail(job.failureOf(details), true);
  complete(job, method);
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
