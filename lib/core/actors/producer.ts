import { Readable } from 'node:stream';
import { ReadableStream } from 'node:stream/web';
import { isObservable, Observable, of, type Subscriber, type Subscription } from 'rxjs';
import { currentContext, type AsyncContext } from '../runtime/async-context.js';
import type { JobControl } from './handler.js';
import type { OutputKind } from './responder.js';
import { contextOf, isAsyncIterable } from './stream-context.js';

/** A producer that never has to wait still lets I/O in after this many values. */
const VALUES_PER_TURN = 256;
const NO_VALUE = Symbol('no value');
const settled = Promise.resolve();

/**
 * A handler's method that runs behind an Observable, as it does behind an interceptor. Unsubscribing
 * does not stop such a method, so its job must keep its slot until the method has ended.
 */
export interface HiddenMethod {
  /** Emits once unsubscribing would stop all that is left of the handler. */
  readonly whenStoppable: Observable<unknown>;
  /** Set while the method is known to run. Resolves when it has ended. */
  readonly running?: Promise<unknown> | undefined;
  /** The async context in which it was called, with whatever its interceptors put there. */
  readonly context?: AsyncContext | undefined;
}

const NOTHING_HIDDEN: HiddenMethod = { whenStoppable: of(true) };

/** What to do with the errors of an `AsyncIterable`, which no exception filter has seen. */
export interface IterationErrors {
  /** Its iteration has thrown. This must end the job. */
  recover(error: unknown): void;
  /** It has thrown while it was being stopped, when nobody waits for it any more. */
  explain(error: unknown): unknown;
}

/** Feeds what a handler returned into its job: one value, an Observable, or an `AsyncIterable`. */
export class Producer {
  readonly #job: JobControl;
  readonly #errors: IterationErrors;
  /** Set once it has subscribed to an Observable. */
  #method: HiddenMethod | undefined;
  #subscriber: Subscriber<unknown> | undefined;
  /** Set while it waits for the moment at which it can unsubscribe. */
  #stopping: Subscription | undefined;
  #hasEmitted = false;
  #isFlushDue = false;
  /** The latest value of an Observable. It waits to see if it is the last, which saves a reply. */
  #latest: unknown = NO_VALUE;
  /** Resolves to false if an iterable has thrown. An interceptor passes one on as a value. */
  #pulling: Promise<boolean> | undefined;
  #stopPulling: (() => void) | undefined;

  constructor(job: JobControl, errors: IterationErrors) {
    this.#job = job;
    this.#errors = errors;
  }

  /** Whether all that is left of the handler is a subscription to an Observable. */
  get isObserving(): boolean {
    let isStoppable = this.#hasEmitted;
    this.#method?.whenStoppable.subscribe(() => (isStoppable = true)).unsubscribe();
    return isStoppable && !this.#pulling && !this.#method?.running;
  }

  follow(result: unknown, method = NOTHING_HIDDEN): void {
    if (isObservable(result)) return this.#subscribe(result, method);
    this.#take(result);
    this.#end();
  }

  /** Ends the Observable or the iterable, if its values are unwanted, as soon as that is possible. */
  interrupt(): void {
    if (!this.#job.isUnwanted) return;
    this.#stopPulling?.();
    const subscriber = this.#subscriber;
    if (!subscriber || subscriber.closed) return;
    this.#stopping?.unsubscribe();
    const whenStoppable = this.#hasEmitted ? of(true) : this.#method!.whenStoppable;
    const stop = (): void => {
      try {
        subscriber.complete();
      } catch (error) {
        // A teardown has thrown.
        this.#errors.explain(error);
      }
    };
    subscriber.add((this.#stopping = whenStoppable.subscribe(stop)));
  }

  #subscribe(source: Observable<unknown>, method: HiddenMethod): void {
    const job = this.#job;
    const subscribedIn = currentContext();
    // An Observable emits in the context of whoever feeds it, which may be another caller's handler.
    const inOwnContext =
      <T>(task: (value: T) => void) =>
      (value: T): void =>
        (method.context ?? subscribedIn).runInAsyncScope(task, undefined, value);
    const flush = inOwnContext<void>(() => this.#flush('more'));
    this.#method = method;
    // The subscriber is at hand before `source` runs, so that even a synchronous one can be stopped.
    new Observable((subscriber) => source.subscribe((this.#subscriber = subscriber))).subscribe({
      next: inOwnContext((value) => {
        this.#hasEmitted = true;
        try {
          this.#take(value);
        } catch (error) {
          // Even looking at a value runs the app's code, if the value is a proxy.
          job.threw(job.explain(error));
        }
        this.#flushSoon(flush);
      }),
      error: inOwnContext((details) => {
        this.#flush('more');
        job.threw(details);
        this.#complete();
      }),
      complete: inOwnContext<void>(() => this.#end()),
    });
    this.interrupt();
  }

  /** Most Observables end right after their one value. That shows a microtask later, which is cheaper than `soon`. */
  #flushSoon(flush: () => void): void {
    if (this.#isFlushDue) return;
    this.#isFlushDue = true;
    void settled.then(() => {
      this.#isFlushDue = this.#latest !== NO_VALUE;
      if (this.#isFlushDue) this.#job.clock.soon(() => ((this.#isFlushDue = false), flush()));
    });
  }

  #take(value: unknown): void {
    if (isAsyncIterable(value)) {
      const context = contextOf(value) ?? currentContext();
      const pull = (): Promise<boolean> => context.runInAsyncScope(this.#pull, this, value);
      this.#pulling = this.#pulling?.then((isOk) => isOk && pull()) ?? pull();
    } else {
      this.#flush('followed');
      this.#latest = value;
    }
  }

  #flush(kind: OutputKind): void {
    const value = this.#latest;
    this.#latest = NO_VALUE;
    if (value !== NO_VALUE) this.#job.output(value, kind);
  }

  #end(): void {
    if (this.#pulling) void this.#pulling.then((isOk) => isOk && this.#complete());
    else this.#complete();
  }

  /** The caller has its answer at once, but the job keeps its slot until the method has ended. */
  #complete(): void {
    this.#flush('last');
    const running = this.#method?.running;
    if (running) void running.then(() => this.#complete());
    else this.#job.complete();
  }

  /** Takes values only as fast as they can go on. Resolves to false if the iterable threw. */
  async #pull(given: AsyncIterable<unknown>): Promise<boolean> {
    const job = this.#job;
    try {
      // A web stream cannot be cancelled while its own iterator waits.
      const source =
        given instanceof ReadableStream
          ? Readable.fromWeb(given, { objectMode: true, highWaterMark: 1 })
          : given;
      const iterator = source[Symbol.asyncIterator]();
      for (let count = 1; !job.isUnwanted; count++) {
        const step = await new Promise<IteratorResult<unknown> | undefined>((resolve, reject) => {
          this.#stopPulling = () => resolve(undefined);
          Promise.resolve(iterator.next()).then(resolve, reject);
        });
        if (!step) break;
        if (step.done) return true;
        this.#flush('more');
        job.output(step.value, 'paced');
        await job.room();
        if (count % VALUES_PER_TURN === 0) await new Promise<void>((go) => job.clock.nextTurn(go));
      }
      // A Node stream's iterator would wait for data before it honoured `return`. One that was never
      // read has no listener for its errors.
      const stream = source as Partial<Readable>;
      if (stream.destroy) stream.on?.('error', () => {}).destroy();
      const returned = Promise.resolve(iterator.return?.()).catch((error) =>
        this.#errors.explain(error),
      );
      // A generator cannot be interrupted. The job goes on without it, unless that would free a slot.
      if (job.isExclusive) await returned;
      return true;
    } catch (error) {
      this.#errors.recover(error);
      return false;
    }
  }
}
