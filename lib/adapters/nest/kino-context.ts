import { BaseRpcContext } from '@nestjs/microservices';
import type { JobControl } from '../../core/actors/handler.js';
import type { Metadata } from '../../core/message/call-options.js';
import { routeName } from '../../core/message/route.js';
import { bodyOf } from '../../features/uploads/uploads.js';
import type { PipePlan } from '../classes/around-pipes.js';

/** The node that sent a message: in a flow, the step before. */
export interface Sender {
  readonly id: string;
  readonly service: string | undefined;
}

/** @internal One call of a handler's method by Nest. */
export interface Invocation {
  readonly job: JobControl;
  /** The request as it was decoded, and an untouched copy of that where pipes may change it. */
  readonly data: unknown;
  readonly original?: unknown;
  readonly pipePlan?: PipePlan | undefined;
  /** The metadata of a packet that a custom serializer or deserializer made. */
  readonly metadata?: Metadata | undefined;
  /** The next steps that a typed handler's method has returned, and its interceptors not yet. */
  returned?: unknown[] | undefined;
  /** Set once an error has reached the exception filters. What the pipeline gives from then on is theirs. */
  caught?: { readonly error: unknown } | undefined;
}

/** What `@Ctx()` gives a handler. */
export class KinoContext extends BaseRpcContext<[pattern: string]> {
  readonly #invocation: Invocation;
  readonly #job: JobControl;
  #metadata: Metadata | undefined;

  /** @internal */
  constructor(invocation: Invocation, args: [pattern: string]) {
    super(args);
    this.#invocation = invocation;
    this.#job = invocation.job;
  }

  /** @internal */
  static invocationOf(context: KinoContext): Invocation {
    return context.#invocation;
  }

  /** The pattern, as Nest normalises it; or a typed message's identity. */
  getPattern(): string {
    return this.args[0];
  }

  /** The string pairs that follow the flow, or `undefined` if it has none. */
  getMetadata(): Metadata | undefined {
    if (this.#invocation.metadata) return this.#invocation.metadata;
    const { metadata } = this.#job.envelope;
    return (this.#metadata ??= metadata === undefined ? undefined : JSON.parse(metadata));
  }

  /** The pattern, or `identity@version`, as errors and `nodes()` name it. */
  get route(): string {
    return routeName(this.#job.envelope.route);
  }

  /** The same for every message of a flow. */
  get correlationId(): string {
    return this.#job.correlationId;
  }

  /** @internal What a call with this context as its `parent` carries, to continue the trace. */
  get trace(): string | undefined {
    return this.#job.trace;
  }

  /** The same on every attempt, and for every subscriber of an event. */
  get messageId(): string {
    return this.#job.messageId;
  }

  /** Counts from 1: each `retry`, and each delivery again to an `idempotent` handler. */
  get attempt(): number {
    return this.#job.attempt;
  }

  /** The caller's `body`, if it gave one. It can be read once, and throws if it is cut short. */
  get body(): AsyncIterable<Buffer> | undefined {
    return bodyOf(this.#job) as AsyncIterable<Buffer> | undefined;
  }

  get sender(): Sender {
    const { id, service } = this.#job.delivery.origin;
    return { id, service: service || undefined };
  }

  /** When the caller stops waiting, on the scale of `Date.now()`. Later steps of a flow have none. */
  get deadline(): number | undefined {
    const { envelope, clock } = this.#job;
    if (envelope.deadline === Infinity) return undefined;
    return Math.round(Date.now() + envelope.deadline - clock.now());
  }

  /** Aborts, with a `KinoError`, when the caller times out, cancels or is lost, or at shutdown. */
  get signal(): AbortSignal {
    return this.#job.signal;
  }

  /**
   * Keeps the message unfinished after the handler returns, until the returned function is called.
   * Its channel stays charged, and shutdown waits for it.
   */
  hold(): () => void {
    return this.#job.hold();
  }
}
