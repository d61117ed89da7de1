import { AsyncLocalStorage } from 'node:async_hooks';
import { defer, isObservable, of, ReplaySubject } from 'rxjs';
import type { JobControl } from '../../core/actors/handler.js';
import type { HiddenMethod } from '../../core/actors/producer.js';
import { madeHere } from '../../core/actors/stream-context.js';
import { KinoError } from '../../core/message/kino-error.js';
import { currentContext, type AsyncContext } from '../../core/runtime/async-context.js';
import { inheritMetadata, type Method } from './inherit-metadata.js';
import { addExtras, extrasOf } from './nest-internals.js';

/*
 * Behind an interceptor, Nest gives a server only an Observable, and calls the handler's method when
 * that is subscribed. The Observable can end while the method still runs: the caller has cancelled,
 * say, or the interceptor has a timeout. So the method is wrapped, and reports to its job directly.
 */

/** The key in a handler's `extras` of the wrapper that `watchable` made. */
const WRAPPER = Symbol('watchable method');

/** A method need not take a `@Ctx()`, so its wrapper finds the watch in the async context. */
const current = new AsyncLocalStorage<MethodWatch | undefined>();
/**
 * An interceptor with a queue of its own may lose the async context. The watch is then found by
 * `@Ctx()`.
 */
const byContext = new WeakMap<object, MethodWatch>();

/** Wraps a handler's method so that a `MethodWatch` can follow it. A direct call is unchanged. */
export function watchable(method: Method): Method {
  const wrapper: Method = inheritMetadata(method, function (...args) {
    const inScope = current.getStore();
    let named: MethodWatch | undefined;
    for (const arg of args) named ??= byContext.get(arg as object);
    const watch = named ?? inScope;
    if (watch?.wrapper !== wrapper) return noteStream(method.apply(this, args));
    // What the method itself calls is part of its run, and must not be taken for another.
    const call = (): unknown => current.run(undefined, () => method.apply(this, args));
    return watch === inScope ? watch.inTurn(call) : watch.atOnce(call);
  });
  addExtras(wrapper, { [WRAPPER]: wrapper });
  return wrapper;
}

export function isWatchable(method: Method): boolean {
  return wrapperOf(extrasOf(method)) === method;
}

/** The wrapper that `watchable` made for the handler with these `extras`, if there is one. */
export function wrapperOf(extras: object): Method | undefined {
  return Reflect.get(extras, WRAPPER);
}

/** Follows the calls that Nest makes to a handler's method for one job. */
export class MethodWatch implements HiddenMethod {
  running: Promise<unknown> | undefined;
  context: AsyncContext | undefined;
  /**
   * If the method has not been called through this watch, unsubscribing is safe at once. Either it
   * has no interceptors and the Observable is its own, or it has yet to start, and `inTurn` will not
   * let it overlap another job.
   */
  readonly whenStoppable = defer(() => (this.#hasStarted ? this.#returnedObservable : of(true)));
  readonly #job: JobControl;
  readonly #returnedObservable = new ReplaySubject<void>(1);
  #hasStarted = false;

  constructor(
    job: JobControl,
    context: object,
    readonly wrapper: Method,
  ) {
    this.#job = job;
    byContext.set(context, this);
  }

  /** Runs the code that subscribes to the interceptors' Observable. */
  during(subscribe: () => void): void {
    current.run(this, subscribe);
  }

  /** Makes a call that is this job's own, unless that would let two run at a time. */
  inTurn(call: () => unknown): unknown {
    if (!this.#job.isExclusive) return this.atOnce(call);
    // A slow pipe can bring Nest here after the job has given its slot to the next message.
    if (!this.#hasStarted && this.#isCalledOff) {
      throw new KinoError('CANCELLED', 'The call ended before its handler could start.');
    }
    // An interceptor that times out and retries makes a second call while the first still runs.
    const { running } = this;
    return this.atOnce(running ? () => running.then(call) : call);
  }

  /** Makes a call now, and keeps the job's slot until it has ended. */
  atOnce(call: () => unknown): unknown {
    this.#hasStarted = true;
    this.context = currentContext();
    const result = call();
    if (!isThenable(result)) return this.#note(result);
    // A lazy query runs at each `then`, so Nest gets this promise in place of the thenable.
    const promise = Promise.resolve(result).then((value) => this.#note(value));
    const running = Promise.allSettled([this.running, promise]).then(() => {
      if (this.running === running) this.running = undefined;
    });
    this.running = running;
    return promise;
  }

  /**
   * Whether the job has failed or its caller has gone. An interceptor that has only answered in the
   * method's place, as a cache does, may still want the method to run.
   */
  get #isCalledOff(): boolean {
    const job = this.#job;
    return job.outcome.error !== undefined || (job.isUnwanted && job.signal.aborted);
  }

  #note(result: unknown): unknown {
    if (isObservable(result)) this.#returnedObservable.next();
    return result;
  }
}

/** A promise of another class, or one with properties of its own, cannot be replaced by another. */
function noteStream(result: unknown): unknown {
  const isPlainPromise =
    result instanceof Promise && result.constructor === Promise && Object.keys(result).length === 0;
  return isPlainPromise ? result.then(madeHere) : madeHere(result);
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as Partial<PromiseLike<unknown>> | undefined)?.then === 'function';
}
