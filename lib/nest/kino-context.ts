import { BaseRpcContext } from '@nestjs/microservices';
import type { Job } from '../actors/job.js';
import type { Metadata } from '../message/call-options.js';
import { routeName } from '../message/route.js';

/** The node that sent a message: in a flow, the step before. */
export interface Sender {
  readonly id: string;
  readonly service: string | undefined;
}

/** What `@Ctx()` gives a handler. */
export class KinoContext extends BaseRpcContext<[pattern: string]> {
  readonly #job: Job;
  #metadata: Metadata | undefined;

  /** @internal */
  constructor(job: Job, args: [pattern: string]) {
    super(args);
    this.#job = job;
  }

  /** @internal */
  static jobOf(context: KinoContext): Job {
    return context.#job;
  }

  /** The pattern, as Nest normalises it; or a typed message's identity. */
  getPattern(): string {
    return this.args[0];
  }

  /** The string pairs that follow the flow, or `undefined` if it has none. */
  getMetadata(): Metadata | undefined {
    const {
      envelope: { metadata },
      received,
    } = this.#job;
    if (received?.metadata) return received.metadata;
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

  /** The same on every attempt, and for every subscriber of an event. */
  get messageId(): string {
    return this.#job.messageId;
  }

  /** 1, unless the handler is `idempotent` and a node was lost with the message. */
  get attempt(): number {
    return this.#job.delivery.arrival.attempt;
  }

  get sender(): Sender {
    const { id, service } = this.#job.origin;
    return { id, service: service || undefined };
  }

  /** When the caller stops waiting, on the scale of `Date.now()`. Later steps of a flow have none. */
  get deadline(): number | undefined {
    const { envelope, delivery } = this.#job;
    if (envelope.deadline === Infinity) return undefined;
    return Math.round(Date.now() + envelope.deadline - delivery.inbox.post.clock.now());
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
    return this.#job.delivery.hold();
  }
}
