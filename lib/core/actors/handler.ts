import type { Link } from '../link/link.js';
import type { Delivery } from '../link/link-receiver.js';
import type { Envelope } from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import type { MessageClass } from '../message/message-class.js';
import type { Outcome } from '../message/outcome.js';
import type { PreviousStep } from '../router/encoder.js';
import type { Clock } from '../runtime/clock.js';
import type { Gate } from './gate.js';
import type { CoreHandlerOptions } from './handler-options.js';
import type { OutputKind, ReplyFormat, Responder } from './responder.js';

/*
 * The seam between the inbox and whatever handles messages. For each job, the inbox asks the
 * `Handler` for an `Execution`. The job tells that when to start and to stop, and the execution
 * reports back through `JobControl`.
 */

/** A method of a class. Instances of the class share it. */
export interface MethodIdentity {
  readonly type: object;
  /** `Class.method`, for people. */
  readonly name: string;
}

/** What a node must know of a handler in order to offer its route and to queue its jobs. */
export interface HandlerDescription {
  readonly route: string;
  /**
   * `message` is made for requests and `event` for events. `typed` takes both, and the messages that
   * it returns are the next steps of their flow.
   */
  readonly kind: 'message' | 'event' | 'typed';
  readonly options: CoreHandlerOptions;
  /** Each limits how many jobs run at a time. A job passes them in this order. */
  readonly gates: readonly Gate[];
  /** The code that it runs. Handlers that run different code are rivals for a route's unicasts. */
  readonly method?: MethodIdentity | undefined;
  /** Traits for its offer that its options cannot express. */
  readonly traits?: number;
  /** Whether its jobs start without waiting for their keys, which some later node will obey. */
  readonly ignoresKeys?: boolean;
  /** Whether the node option `context` applies to it. */
  readonly runsAppCode?: boolean;
}

export interface Handler extends HandlerDescription {
  prepare(job: JobControl): Execution;
}

/** A handler's side of one job. Each method is called in the job's async context, and may throw. */
export interface Execution extends ReplyFormat {
  /** It must see to it that the job is completed, failed or rejected, now or later. */
  start(): void;
  /** The job's signal has aborted, or its values have become unwanted. */
  interrupt?(): void;
  /** The app's code to run once the handler has ended, however it did. */
  readonly endHook?: (() => unknown) | undefined;
  /** Whether all that is left of it is a subscription to an Observable. */
  readonly isObserving?: boolean;
}

/**
 * `lost` is for a message that may have run, in a node that is closing. Its sender is told nothing, and when the
 * link closes, does what it would after a crash.
 */
export type Unfinished = 'unstarted' | 'lost';

/** What an execution may know of its job, and do with it. */
export interface JobControl {
  /** Whether its handler has started and not yet ended. */
  readonly isAtWork: boolean;
  readonly handler: HandlerDescription;
  readonly link: Link;
  readonly delivery: Delivery;
  readonly envelope: Envelope;
  readonly clock: Clock;
  readonly messageId: string;
  readonly correlationId: string;
  /** What its outputs carry, so that they continue its trace. */
  readonly trace: string | undefined;
  /** What the messages that follow from it take over. */
  readonly asStep: PreviousStep;
  /** The routes of its first outputs, if its message is traced. */
  readonly outputRoutes: readonly string[];
  readonly signal: AbortSignal;
  /** Counts deliveries, and runs at this node, from 1. */
  readonly attempt: number;
  /** How it stands so far. It counts as `succeeded` until something goes wrong. */
  readonly outcome: Outcome<Envelope>;
  /** What the inbox counts for its decoded payload. */
  readonly decodedBytes: number;
  /** Whether other jobs may have to wait for it, at a gate or for its key. */
  readonly isExclusive: boolean;
  /** Whether its values are of no more use. A flow wants its outputs even when its caller has gone. */
  readonly isUnwanted: boolean;
  /** Whether the handler's bare values are the reply. */
  readonly wantsValues: boolean;

  /** A fresh copy of the payload. Throws a `KinoError`, which is for `reject`. */
  decode(type?: MessageClass): unknown;
  /** Keeps the message unfinished until the returned function is called. */
  hold(): () => void;
  /** Gives a value of the handler's to the caller, or sends it on as the next steps of the flow. */
  output(value: unknown, kind: OutputKind): void;
  /** Resolves when the last output has gone on, and there is room for another. */
  room(): Promise<void> | undefined;
  /** Returns the message's credit although the handler goes on. */
  detach(): void;
  /** Leaves the message to its sender, by default as one that has not run. Returns false if that cannot be. */
  giveBack(error: KinoError, how?: Unfinished): boolean;
  /** Makes another node responsible for the message. Returns the way to pass its answers back. */
  handOver(): Pick<Responder, 'isOver' | 'forward' | 'report' | 'stop'>;
  /** What the caller is told of an error that no exception filter has seen. */
  explain(error: unknown): unknown;
  /** Fails the step with what the handler threw, as its filter left that, or has it run again. */
  threw(details: unknown): void;
  /** Fails the step with an error of this package's. As after `threw`, the job goes on until `complete`. */
  failed(error: KinoError): void;
  /** As `failed`, where nobody knows what the handler has done. */
  lost(error: KinoError): void;

  /** The handler has ended. `failure` is one that has been reported elsewhere already. */
  complete(failure?: KinoError): void;
  /** As `threw`, and then `complete`. */
  fail(details: unknown): void;
  /** Fails the step as one that has not started, and completes the job. */
  reject(error: KinoError): void;
}

/** A handler that only calls `run`, which must end the job. */
export function simpleHandler(
  description: Omit<HandlerDescription, 'gates'>,
  run: (job: JobControl) => void,
): Handler {
  return { ...description, gates: [], prepare: (job) => ({ start: () => run(job) }) };
}

/** What a plug-in's `substituteFor` returns: `run` ends the delivery, and waits for no key. */
export function substitute({ channel }: Delivery, run: (job: JobControl) => void): Handler {
  return simpleHandler({ route: channel.name, kind: 'event', options: {}, ignoresKeys: true }, run);
}
