import type { Metadata } from '../message/call-options.js';
import type { KinoError } from '../message/kino-error.js';
import { checkThreshold, type Threshold } from '../message/threshold.js';
import type { HandlingSpan } from '../observe/telemetry.js';
import { flag, label, oneOf, wholeNumber } from '../runtime/checks.js';
import type { Gate } from './gate.js';
import type { Job } from './job.js';

/** Options of `@MessageHandler`, and of the `extras` of `@MessagePattern` and `@EventPattern`. */
export interface HandlerOptions {
  /** Never announced, and never reachable from another node. Needs `KinoModule`. */
  local?: boolean;
  /** The partition that this handler serves. It gets only messages sent to that partition. */
  partition?: string;
  /** Gets emitted events on every replica, as a cache that invalidates must. */
  everyReplica?: boolean;
  /** This route's own limit on unfinished input, over the node's. */
  threshold?: Threshold;
  /**
   * When an event finds this subscriber blocked: `'wait'` (the default) slows the producer, and
   * `'drop'` makes that copy a dead letter.
   */
  overflow?: 'wait' | 'drop';
  /** At most this many run at a time in this node, over all senders. */
  concurrency?: number;
  /**
   * Declares a second run harmless: if its node is lost, the message is delivered again elsewhere,
   * three attempts at most.
   */
  idempotent?: boolean;
  /** Hears events and broadcasts, and never takes a request or any other message for one handler. */
  eventsOnly?: boolean;
  /**
   * Interchangeable with the route's other handlers, as while a route moves between services. It
   * shares their unicasts, where it would otherwise make them ambiguous.
   */
  shared?: boolean;
}

export const HANDLER_OPTION_CHECKS = {
  local: flag,
  partition: label,
  everyReplica: flag,
  threshold: checkThreshold,
  overflow: oneOf('wait', 'drop'),
  concurrency: wholeNumber(1),
  idempotent: flag,
  eventsOnly: flag,
  shared: flag,
};

/** A message in the terms of Nest's packets. A custom deserializer may supply any of it. */
export class ReceivedPacket {
  readonly id: unknown;
  readonly data: unknown;
  /** An untouched copy of `data`, where pipes may change that. */
  readonly original: unknown;
  readonly metadata: Metadata | undefined;

  constructor({ id, data, metadata }: Partial<ReceivedPacket>, original?: unknown) {
    this.id = id;
    this.data = data;
    this.original = original;
    this.metadata = metadata;
  }
}

/** A reply in the terms of Nest's packets, which a custom serializer takes. */
export interface ReplyPacket {
  readonly response?: unknown;
  readonly err?: unknown;
  readonly isDisposed?: boolean;
}

/** A method of a class. Instances of the class share it. */
export interface MethodIdentity {
  readonly type: object;
  /** `Class.method`, for people. */
  readonly name: string;
}

export interface Handler {
  readonly route: string;
  /**
   * `message` is a `@MessagePattern`, `event` an `@EventPattern`, and `typed` a `@MessageHandler`,
   * which is both. An `observer` feeds a subscription.
   */
  readonly kind: 'message' | 'event' | 'typed' | 'observer';
  /** Whether it has the work done elsewhere: beyond a bridge, or in a thread. */
  readonly isRelay?: boolean;
  readonly options: HandlerOptions;
  /** The code that it runs. Handlers that run different code are rivals for a route's unicasts. */
  readonly method?: MethodIdentity | undefined;
  /** Whether it stands for handlers elsewhere that are rivals of each other. */
  readonly hasRivals?: boolean;
  /** Each limits how many jobs run at a time. A job passes them in this order. */
  readonly gates: readonly Gate[];
  /** Starts the job, and sees to it that the job completes or fails. */
  run(job: Job): void;
  /** Called once for each job that was started, when it has completed or failed. */
  settled?(job: Job): void;
  /** What the caller is told of an error that no exception filter has seen. */
  explain(error: unknown): unknown;
  /** Takes over a job whose `AsyncIterable` threw, in place of failing it with `explain`. */
  recover?(job: Job, error: unknown): void;
  readonly serialize?: ((packet: ReplyPacket, job: Job) => unknown) | undefined;
}

/** Follows every job of a node. */
export interface JobWatcher {
  /** Returns the job's span, if anyone traces it. */
  starting(job: Job): HandlingSpan | undefined;
  settled(job: Job, startedAt: number, error: KinoError | undefined): void;
}
