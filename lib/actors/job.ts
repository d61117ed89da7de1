import { messageIdOf, Envelope, type Origin } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { quoted } from '../message/route.js';
import type { HandlingSpan } from '../observe/telemetry.js';
import { freshContext, type AsyncContext } from '../runtime/async-context.js';
import type { Timer } from '../runtime/clock.js';
import type { Delivery } from './delivery.js';
import { FlowStep } from './flow-step.js';
import type { Gate } from './gate.js';
import type { Handler, ReceivedPacket } from './handler.js';
import { isOutput } from './outputs.js';
import { Responder } from './responder.js';
import type { Task } from './scheduler.js';

const NONE = Symbol('no value');

/**
 * One handler's run on one message. Whoever runs the handler passes each value that it yields to
 * `next`, and ends with `complete` or `fail`.
 *
 * - `waiting`: for its turn. It does not start if its deadline passes or its caller goes first.
 * - `running`: it has a slot at its handler's gate.
 * - `settled`: the slot is free. Its outputs may still wait for their channels.
 * - `concluded`: its outputs have left, and its caller has had all that it is owed.
 */
export class Job implements Task {
  readonly envelope: Envelope;
  readonly responder: Responder;
  /** What the handler's adapter keeps with the job. */
  context: unknown;
  /** The request as the handler's adapter decoded it, before any pipe. */
  received: ReceivedPacket | undefined;
  /** The outputs that a typed handler's method has given, and its interceptors not yet. */
  returned: unknown[] | undefined;
  /** Tells whether all that is left of its handler is an Observable. */
  isObserving: (() => boolean) | undefined;
  /** Set by whoever follows a stream of values: ends its producer. */
  onUnwanted: (() => void) | undefined;
  /** Set by a relay, which has no use for a signal. */
  onAbort: (() => void) | undefined;
  /** Whether its producer waits for `room` before each value. */
  isPausable = false;

  #state: 'waiting' | 'running' | 'settled' | 'concluded' = 'waiting';
  #step: FlowStep | undefined;
  /** The latest value. It waits to see if it is the last, which makes a reply one record. */
  #held: unknown = NONE;
  #abortReason: KinoError | undefined;
  #controller: AbortController | undefined;
  #deadlineTimer: Timer | undefined;
  #onRoom: (() => void) | undefined;
  #hasStreamed = false;
  #hasCredit = true;
  #gatesEntered = 0;
  #hasEnded = false;
  #startedAt = 0;
  #span: HandlingSpan | undefined;
  /** Where all of its user code runs, from when it starts. */
  #asyncContext: AsyncContext | undefined;

  constructor(
    readonly delivery: Delivery,
    readonly handler: Handler,
  ) {
    this.envelope = delivery.arrival.envelope;
    this.responder = new Responder(this);
  }

  get origin(): Origin {
    const { id, service } = this.delivery.link.peer;
    return this.envelope.origin ?? { id, service, serial: this.envelope.serial };
  }

  get messageId(): string {
    return messageIdOf(this.origin);
  }

  get correlationId(): string {
    return this.envelope.correlationId ?? this.messageId;
  }

  /** What its outputs carry. A node without telemetry passes on what it got. */
  get trace(): string | undefined {
    return this.#span?.trace ?? this.envelope.trace;
  }

  /** The routes of its first outputs, if its message is traced. */
  get outputRoutes(): readonly string[] {
    return this.#step?.routes ?? [];
  }

  get isWaiting(): boolean {
    return this.#state === 'waiting';
  }

  /** The gates and the key at which other jobs may have to wait for this one to settle. */
  get exclusions(): readonly (Gate | string)[] {
    return [this.handler.gates, this.envelope.key ?? []].flat();
  }

  get isConcluded(): boolean {
    return this.#state === 'concluded';
  }

  /** Whether values are of no more use. A flow wants its outputs even when its caller has gone. */
  get isUnwanted(): boolean {
    return (
      this.responder.isOver && this.responder.wantsValues && (!this.#step || this.#hasStreamed)
    );
  }

  /** Made on first use, since most handlers never look. */
  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      if (this.#abortReason) this.#controller.abort(this.#abortReason);
      else if (this.#state === 'running' && this.#hasCredit) this.#watchDeadline();
    }
    return this.#controller.signal;
  }

  /** A fresh copy of the payload. Throws a `KinoError`, which is for `reject`. */
  decode(): unknown {
    return this.delivery.inbox.post.codecs.decode(this.envelope.payload, this.envelope.route);
  }

  /** Its envelope with the origin filled in, as a dead letter needs it. */
  get ownEnvelope(): Envelope {
    return new Envelope({ ...this.envelope, origin: this.origin });
  }

  /** Called to begin with, and again by each gate as it lets the job in. */
  start(): void {
    const gate = this.handler.gates[this.#gatesEntered++];
    if (gate) return gate.enter(this);
    const { clock, monitor } = this.delivery.inbox.post;
    this.#startedAt = clock.now();
    if (!this.#abortReason && this.#startedAt < this.envelope.deadline) {
      this.#state = 'running';
      // A handler holds a decoded copy beside the encoded one.
      if (!this.handler.isRelay)
        this.delivery.inbox.charge(this.delivery, this.envelope.payload.size);
      return (this.#asyncContext = freshContext()).runInAsyncScope(this.#run, this);
    }
    monitor.counters.expired++;
    if (!this.#abortReason) this.responder.fail(this.#expiry(), false);
    this.#giveUpSlots();
    this.advance();
  }

  next(value: unknown): void {
    this.flush();
    if (this.#state === 'running') this.#held = value;
  }

  /** Sends the latest value on as one that is not the last. */
  flush(isLast = false): void {
    const value = this.#held;
    if (value === NONE) return;
    this.#held = NONE;
    if (isOutput(value, this)) (this.#step ??= new FlowStep(this)).send(value, isLast);
    else {
      this.#hasStreamed = this.envelope.call?.callback.wants === 'stream';
      this.responder.yield(value, isLast);
    }
    if (!isLast && this.isUnwanted) this.onUnwanted?.();
  }

  /** Resolves when the last value has gone on, and its reader or its channel can take another. */
  room(): Promise<void> | undefined {
    if (this.#hasRoom) return undefined;
    if (this.exclusions.length > 0) this.#step?.watchForDeadlock();
    return new Promise((resolve) => (this.#onRoom = resolve));
  }

  complete(): void {
    this.flush(true);
    this.#settle();
  }

  /** The handler failed. `details` is what its exception filter produced. */
  fail(details: unknown): void {
    if (this.#state !== 'running') return;
    this.flush();
    this.responder.fail(this.failureOf(details), true);
    this.#settle();
  }

  failureOf(details: unknown): KinoError {
    const { monitor, id } = this.delivery.inbox.post;
    monitor.counters.handlerFailures++;
    const said = (details as { message?: unknown } | undefined)?.message ?? details;
    const why = typeof said === 'string' ? `: ${said}` : '; see "details".';
    const message = `The handler of ${quoted(this.envelope.route)} on ${id} failed${why}`;
    return new KinoError('HANDLER_FAILED', message, { details });
  }

  /** The handler cannot be run. */
  reject(error: KinoError): void {
    this.responder.fail(error, false);
    this.#settle();
  }

  /** The caller has gone. */
  cancel(reason: KinoError): void {
    const isLate = this.delivery.inbox.post.clock.now() >= this.envelope.deadline - 1;
    this.responder.stop();
    this.#abort(isLate && this.#hasCredit ? this.#expiry() : reason);
  }

  /** The node cannot wait for it any longer. */
  abandon(error: KinoError): void {
    // What a relay has passed on is the next node's to report, unless a caller waits here.
    const isPassedOn = this.handler.isRelay && !this.isWaiting && this.responder.isOver;
    if (!isPassedOn || this.responder.hasBacklog) this.responder.abandon(error, !this.isWaiting);
    this.#abort(error);
  }

  pulled(values: number, bytes: number): void {
    this.responder.pulled(values, bytes);
    this.advance();
  }

  /** A stream returns its message's credit at its first value, which also meets the deadline. */
  releaseCredit(): void {
    if (!this.#hasCredit) return;
    this.#hasCredit = false;
    this.#deadlineTimer?.cancel();
    this.delivery.releaseCredit();
  }

  /** Called whenever something that it waits for may have happened. */
  advance(): void {
    if (this.#onRoom && this.#hasRoom) {
      this.#onRoom();
      this.#onRoom = undefined;
    }
    if (this.#state !== 'settled' || this.#step?.isWaiting) return;
    if (!this.#hasEnded)
      this.responder.end(this.#step ? this.#step.branch : this.envelope.call?.branch);
    this.#hasEnded = true;
    if (this.responder.hasBacklog) return;
    this.#state = 'concluded';
    this.releaseCredit();
    this.delivery.release();
  }

  #run(): void {
    this.#span = this.delivery.inbox.watcher.starting(this);
    if (this.#span) this.#span.within(() => this.handler.run(this));
    else this.handler.run(this);
  }

  get #hasRoom(): boolean {
    return this.responder.hasRoom && (this.#step?.hasRoom ?? true);
  }

  #settle(): void {
    if (this.#state !== 'running') return;
    this.#giveUpSlots();
    this.handler.settled?.(this);
    const { failure } = this.responder;
    this.#span?.end(failure);
    this.delivery.inbox.watcher.settled(this, this.#startedAt, failure);
    this.advance();
  }

  #giveUpSlots(): void {
    this.#state = 'settled';
    for (const gate of this.handler.gates) gate.leave();
    this.delivery.jobSettled(this.responder.failure);
  }

  #abort(reason: KinoError): void {
    this.#abortReason ??= reason;
    this.#deadlineTimer?.cancel();
    this.#asyncContext?.runInAsyncScope(() => {
      this.#controller?.abort(reason);
      this.onAbort?.();
      if (this.isUnwanted) this.onUnwanted?.();
    });
    this.advance();
  }

  /** The caller cancels at its deadline too, but it may be blocked, or cut off from this node. */
  #watchDeadline(): void {
    const { clock } = this.delivery.inbox.post;
    const { deadline, call, hops } = this.envelope;
    if (deadline === Infinity) return;
    const expire = (): void => {
      const error = this.#expiry();
      // Said first, or the handler's reaction to the signal could reach the caller in its place.
      if (call && hops === 0) this.responder.abandon(error, true);
      this.#abort(error);
    };
    this.#deadlineTimer = clock.after(deadline - clock.now(), expire);
  }

  #expiry(): KinoError {
    return new KinoError('TIMEOUT', `The deadline of ${quoted(this.envelope.route)} has passed.`);
  }
}
