import type { ContextHooks } from '../message/context.js';
import type { KinoError } from '../message/kino-error.js';
import type { Basics } from '../monitoring/basics.js';
import type { HandlingSpan } from '../monitoring/telemetry.js';
import { freshContext } from '../runtime/async-context.js';
import type { Execution, Handler, JobControl } from './handler.js';

/** The seam for tracing and measuring runs. It hears of traced ones, and of others if it asks. */
export interface RunObserver {
  readonly observesAll: boolean;
  /** Returns the run's span, if anyone traces it. */
  starting(job: JobControl): HandlingSpan | undefined;
  ended(job: JobControl, error: KinoError | undefined, startedAt: number): void;
}

/**
 * One run of a job's handler. This is the boundary for user code on the receiving side: all of it runs
 * in the run's own async context, and whatever it throws fails this job alone.
 */
export class HandlerRun {
  execution: Execution | undefined;
  span: HandlingSpan | undefined;
  /** Set once it has thrown and another run is to follow. Nobody has heard of the error. */
  rerun: { readonly error: KinoError; readonly delayMs: number } | undefined;
  /** Set at its `timeoutMs`. Whatever it gives or throws from then on comes too late. */
  hasTimedOut = false;
  readonly #context = freshContext();
  readonly #startedAt: number;
  #leaveAppContext: (() => void) | undefined;

  /** `count` is 1 for the first run. With `isLast`, no other may follow it. */
  constructor(
    private readonly parts: Basics & { readonly observer: RunObserver },
    private readonly job: JobControl & { readonly handler: Handler },
    readonly count: number,
    readonly isLast: boolean,
  ) {
    this.#startedAt = parts.clock.now();
  }

  start(): void {
    this.#context.runInAsyncScope(this.#trace, this);
  }

  /** Aborts the signal, if there is one, and tells the execution that its values may be unwanted. */
  interrupt(abort?: () => void): void {
    this.#context.runInAsyncScope(() => {
      abort?.();
      this.parts.log.contain("A handler's teardown", () => this.execution?.interrupt?.());
    });
  }

  end(error: KinoError | undefined): void {
    const { observer, log } = this.parts;
    this.#leaveAppContext?.();
    const endHook = this.execution?.endHook;
    if (endHook) log.contain('A processing hook', endHook);
    this.span?.end(error);
    if (observer.observesAll) observer.ended(this.job, error, this.#startedAt);
  }

  #trace(): void {
    const { observer } = this.parts;
    if (observer.observesAll || this.job.envelope.trace !== undefined)
      this.span = observer.starting(this.job);
    if (this.span) this.span.within(() => this.#begin());
    else this.#begin();
  }

  #begin(): void {
    const { context } = this.parts.limits;
    if (context?.incoming && this.job.handler.runsAppCode) void this.#enter(context);
    else this.#execute();
  }

  /** Executes inside the app's `incoming`, which passes the message's metadata on to the app's own store. */
  async #enter(hooks: ContextHooks): Promise<void> {
    const { job } = this;
    let ended: Promise<void> | undefined;
    const execute = (onEnd: () => void): void => {
      // The hook may take its time, and the job may have been given up meanwhile.
      if (!job.isAtWork) return onEnd();
      this.#leaveAppContext = onEnd;
      this.#execute();
    };
    try {
      const metadata = JSON.parse(job.envelope.metadata ?? '{}');
      await hooks.incoming!(metadata, () => (ended ??= new Promise(execute)));
    } catch (error) {
      if (ended) this.parts.log.contained('The "incoming" of the option "context"', error);
      else job.fail(job.explain(error));
    }
  }

  #execute(): void {
    const { job } = this;
    try {
      (this.execution = job.handler.prepare(job)).start();
    } catch (error) {
      job.fail(job.explain(error));
    }
  }
}
