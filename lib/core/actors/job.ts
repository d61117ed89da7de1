import type { Link } from '../link/link.js';
import type { Delivery } from '../link/link-receiver.js';
import { ActorResult } from '../message/actor-result.js';
import type { Class } from '../../adapters/classes/class-shape.js';
import { enterContext, type ContextHooks } from '../message/context.js';
import { messageIdOf, type Envelope } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import type { Payload } from '../message/payload.js';
import { quoted } from '../message/route.js';
import type { HandlingSpan } from '../monitoring/telemetry.js';
import type { PreviousStep } from '../router/encoder.js';
import { freshContext, type AsyncContext } from '../runtime/async-context.js';
import type { Clock } from '../runtime/clock.js';
import { containListeners } from '../runtime/contained-signal.js';
import { heapBytesOf } from '../runtime/heap-bytes.js';
import { BodyReader } from '../../features/uploads/body-reader.js';
import { FlowStep, type FlowStepParts } from './flow-step.js';
import type { Admitter } from './gate.js';
import type { Execution, Handler, JobControl, OutputKind } from './handler.js';
import type { JobState } from './job-state.js';
import { JobTimers, type JobTimer } from './job-timers.js';
import { isNextStep } from './outputs.js';
import { Responder, type ReplyFormat, type ResponderParts } from './responder.js';
import { Reruns, type RerunParts } from '../../features/retries/handler-retries.js';
import type { Task } from './scheduler.js';
import { UndoStack, type UndoStackParts } from '../../features/undo/undo-stack.js';

/** What a job tells and asks the inbox that holds it. */
export interface JobOwner {
  /** Whether the node is draining, so that a retry must not wait. */
  readonly isHurried: boolean;
  /** It holds this many more bytes from now on, or fewer. */
  charge(bytes: number): void;
  /** It has become `forwarding`. */
  settled(job: Job): void;
  /** It may have stopped needing its credit, or be `done`. */
  progressed(job: Job): void;
  giveBack(job: Job, error: KinoError): boolean;
  holdsUpDeeperJob(job: Job): boolean;
}

/** The seam for tracing and measuring jobs. It hears of traced jobs, and of others if it asks. */
export interface JobObserver {
  readonly observesAll: boolean;
  /** Returns the job's span, if anyone traces it. */
  starting(job: Job): HandlingSpan | undefined;
  settled(job: Job, startedAt: number): void;
}

export interface JobParts extends ResponderParts, FlowStepParts, UndoStackParts, RerunParts {
  readonly limits: { readonly gracePeriodMs: number; readonly context?: ContextHooks | undefined };
  readonly inbox: JobOwner;
  readonly observer: JobObserver;
}

/** What a job is made of. */
export interface Assignment {
  readonly link: Link;
  readonly delivery: Delivery;
  readonly handler: Handler;
  /** What it must pass before it runs, in this order. */
  readonly gates: readonly Admitter[];
  /** All jobs of the delivery, this one included. */
  readonly siblings: readonly Job[];
}

/** What a handler at work takes up in the heap: mostly Nest's promises and closures. */
const RUNNING_BYTES = 2_048;
/** Up to this size a payload is not worth measuring once it is decoded. */
const SMALL_BYTES = 1_024;
const WITHOUT_CREDIT = new Set<JobState>(['detached', 'writtenOff', 'done']);
const PLAIN_FORMAT: ReplyFormat = {};

/**
 * One handler's work on one delivery: see `JobState`. This is the boundary for user code on the receiving side:
 * all of it runs in the job's own async context, and whatever it throws fails this job alone.
 */
export class Job implements JobControl, Task {
  readonly id: number;
  readonly link: Link;
  readonly delivery: Delivery;
  readonly handler: Handler;
  readonly siblings: readonly Job[];
  readonly envelope: Envelope;
  readonly responder: Responder;
  readonly #parts: JobParts;
  readonly #gates: readonly Admitter[];
  #state: JobState = 'queued';
  #gatesEntered = 0;
  #holds = 0;
  #startedAt = 0;
  #decodedBytes = 0;
  #failure: KinoError | undefined;
  #abortReason: KinoError | undefined;
  /** These come into being as they are needed. Most jobs need only the first two. */
  #execution: Execution | undefined;
  #asyncContext: AsyncContext | undefined;
  #span: HandlingSpan | undefined;
  #step: FlowStep | undefined;
  #reruns: Reruns | undefined;
  #undo: UndoStack | undefined;
  #body: BodyReader | undefined;
  #controller: AbortController | undefined;
  #timers: JobTimers | undefined;
  #onRoom: (() => void) | undefined;
  #onEnd: (() => void) | undefined;

  constructor(parts: JobParts, { link, delivery, handler, gates, siblings }: Assignment) {
    this.#parts = parts;
    this.#gates = gates;
    this.link = link;
    this.delivery = delivery;
    this.handler = handler;
    this.siblings = siblings;
    this.id = delivery.id;
    this.envelope = delivery.envelope;
    this.responder = new Responder(parts, this);
    if (this.envelope.undo) this.#undo = new UndoStack(parts, this);
    if (this.envelope.hasBody)
      this.#body = new BodyReader(parts.codecs, link, this.envelope, parts.inbox);
  }

  get state(): JobState {
    return this.#state;
  }

  get isAtWork(): boolean {
    return this.#state === 'running' || this.#state === 'detached' || this.#state === 'writtenOff';
  }

  get needsCredit(): boolean {
    return this.#holds > 0 || !WITHOUT_CREDIT.has(this.#state);
  }

  /** Why the handler did not succeed, once it has ended. */
  get failure(): KinoError | undefined {
    return this.#failure ?? this.#reruns?.setback?.error;
  }

  get decodedBytes(): number {
    return this.#decodedBytes;
  }

  get clock(): Clock {
    return this.#parts.clock;
  }

  get format(): ReplyFormat {
    return this.#execution ?? PLAIN_FORMAT;
  }

  get messageId(): string {
    return messageIdOf(this.delivery.origin);
  }

  get correlationId(): string {
    return this.envelope.correlationId ?? this.messageId;
  }

  /** A node without telemetry passes on the trace that it got. */
  get trace(): string | undefined {
    return this.#span?.trace ?? this.envelope.trace;
  }

  get attempt(): number {
    return this.delivery.attempt + (this.#reruns?.count ?? 0);
  }

  /** What the messages that follow from it take over. */
  get asStep(): PreviousStep {
    const { hops, metadata } = this.envelope;
    return { hops, metadata, correlationId: this.correlationId, trace: this.trace };
  }

  get undo(): UndoStack {
    return (this.#undo ??= new UndoStack(this.#parts, this));
  }

  get undoer(): JobParts['undoer'] {
    return this.#parts.undoer;
  }

  get body(): BodyReader | undefined {
    return this.#body;
  }

  get outputRoutes(): readonly string[] {
    return this.#step?.routes ?? [];
  }

  get isExclusive(): boolean {
    return this.handler.gates.length > 0 || this.envelope.key !== undefined;
  }

  get isObserving(): boolean {
    return this.#execution?.isObserving ?? false;
  }

  get isUnwanted(): boolean {
    const { isClosed, isOver, wantsValues, hasStreamed } = this.responder;
    return isClosed || (isOver && wantsValues && (!this.#step || hasStreamed));
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      containListeners(this.#controller.signal, (listener) =>
        this.#parts.log.contain('A listener on ctx.signal', listener),
      );
      if (this.#abortReason) this.#controller.abort(this.#abortReason);
      else if (this.#state === 'running') this.#watchDeadline();
    }
    return this.#controller.signal;
  }

  /** Called when its turn has come, and again by each gate as that lets it in. */
  start(): void {
    const gate = this.#gates[this.#gatesEntered++];
    if (gate) return gate.enter(this);
    this.#startedAt = this.#parts.clock.now();
    if (!this.#abortReason && this.#startedAt < this.envelope.deadline) return this.#begin();
    if (!this.#abortReason) this.responder.fail(this.#expiry(), false);
    this.#skip(this.#gates);
  }

  decode(type?: Class): unknown {
    const { payload, route } = this.envelope;
    const value = this.#parts.codecs.decode(payload, route, type);
    if (this.#decodedBytes === 0 && !this.delivery.isFinished) {
      this.#decodedBytes =
        RUNNING_BYTES + (payload.size > SMALL_BYTES ? heapBytesOf(value) : 4 * payload.size);
      this.#parts.inbox.charge(this.#decodedBytes);
    }
    return value;
  }

  hold(): () => void {
    if (this.#state === 'done') {
      const route = quoted(this.envelope.route);
      throw new Error(`Too late to hold ${route}: call ctx.hold() before the handler settles.`);
    }
    // Once its `timeoutMs` is up, nothing holds the message.
    if (!this.responder.isClosed) this.#holds++;
    let isHeld = true;
    return () => {
      if (!isHeld) return;
      isHeld = false;
      if (this.#holds > 0) this.#holds--;
      this.advance();
    };
  }

  output(value: unknown, kind: OutputKind): void {
    if (!this.isAtWork || this.responder.isClosed) return;
    const { responder, handler } = this;
    try {
      const goesOn =
        handler.kind === 'typed'
          ? isNextStep(value, responder.wantsValues)
          : value instanceof ActorResult;
      if (goesOn) (this.#step ??= new FlowStep(this.#parts, this)).send(value, kind === 'last');
      else responder.yield(value, kind === 'last', kind === 'paced');
    } catch (error) {
      // Even looking at a value runs the app's code, if the value is a proxy.
      responder.failWith(responder.explain(error));
    }
    if (kind !== 'last' && this.isUnwanted) this.#interrupt();
  }

  room(): Promise<void> | undefined {
    if (this.#hasRoom) return undefined;
    if (this.isExclusive)
      this.#step?.watchForDeadlock(() => this.#parts.inbox.holdsUpDeeperJob(this));
    return new Promise((resolve) => (this.#onRoom = resolve));
  }

  /** The first value of a stream also meets the deadline. */
  detach(): void {
    if (this.#state !== 'running') return;
    this.#state = 'detached';
    this.#timers?.cancelAll();
    this.#parts.inbox.progressed(this);
  }

  giveBack(error: KinoError): boolean {
    return this.#parts.inbox.giveBack(this, error);
  }

  complete(failure?: KinoError): void {
    if (!this.isAtWork) return;
    const { observer, log } = this.#parts;
    const setback = this.#reruns?.setback;
    this.#timers?.cancel('deadline', 'writeOff');
    // A hold is part of the handler's work, so `timeoutMs` goes on counting for it.
    if (this.#holds === 0 || setback) this.#timers?.cancel('timeout');
    if (setback) this.#state = 'resting';
    else this.#releaseSlots(this.#gates, failure ?? this.responder.failure);
    this.#onEnd?.();
    const endHook = this.#execution?.endHook;
    if (endHook) log.contain('A processing hook', endHook);
    this.#span?.end(this.failure);
    if (observer.observesAll) observer.settled(this, this.#startedAt);
    if (!setback) return this.advance();
    const mustNotWait = this.#parts.inbox.isHurried || this.#abortReason;
    this.#after('rest', mustNotWait ? 0 : setback.delayMs, () => this.wake());
  }

  willRetry(error: KinoError): boolean {
    const { retry } = this.handler.options;
    // A handler that has given outputs would give them twice.
    if (!retry || this.#state !== 'running' || this.#step || this.#abortReason) return false;
    return (this.#reruns ??= new Reruns(this.#parts, retry, this.envelope)).grants(error);
  }

  /** Ends its rest, if it is resting. In a node that drains, the run that follows is its last. */
  wake(): void {
    if (this.#state !== 'resting') return;
    const { clock, counters, inbox } = this.#parts;
    this.#timers?.cancel('rest');
    if (this.#abortReason) {
      this.responder.fail(this.#reruns!.setback!.error, true);
      this.#releaseSlots(this.#gates, this.responder.failure);
      return this.advance();
    }
    this.#reruns!.next(inbox.isHurried);
    counters.retries++;
    this.#startedAt = clock.now();
    this.#begin();
  }

  chunkArrived(chunk: Payload | undefined): void {
    this.#body?.arrived(chunk);
  }

  fail(details: unknown): void {
    if (this.isAtWork) this.responder.failWith(details);
    this.complete();
  }

  reject(error: KinoError): void {
    this.responder.fail(error, false);
    this.#undo?.send();
    this.complete();
  }

  /** The caller has gone. */
  cancel(reason: KinoError): void {
    const isLate = this.#parts.clock.now() >= this.envelope.deadline - 1;
    this.responder.stop();
    this.#abort(isLate && !this.delivery.isFinished ? this.#expiry() : reason);
    if (this.isAtWork && this.#state !== 'writtenOff') this.#writeOffLater();
    else if (this.#state === 'resting') this.wake();
    else if (this.#state === 'queued' && this.#gatesEntered > 0) {
      // What it waits for may never become free, and until then it would count against its channel.
      this.#gates[this.#gatesEntered - 1]!.withdraw(this);
      this.#skip(this.#gates.slice(0, this.#gatesEntered - 1));
    }
  }

  /** The node cannot wait for it any longer. */
  abandon(error: KinoError): void {
    const { responder } = this;
    const hasStarted = this.#state !== 'queued';
    // What was handed over is the next node's to report, unless a caller waits for this one.
    const isAnothers = this.handler.handsOver && hasStarted && responder.isOver;
    if (!isAnothers || responder.hasBacklog) responder.abandon(error, hasStarted);
    if (this.isAtWork && !this.handler.handsOver) this.#undo?.withhold(error);
    else if (!this.isAtWork) this.#undo?.send();
    this.#timers?.cancelAll();
    this.#abort(error);
  }

  /** The reader of its stream has taken this much. */
  pulled(values: number, bytes: number): void {
    this.responder.pulled(values, bytes);
    this.advance();
  }

  /** Moves on as far as it can. Called whenever something that it waits for may have happened. */
  advance(): void {
    if (this.#onRoom && this.#hasRoom) {
      this.#onRoom();
      this.#onRoom = undefined;
    }
    if (this.#state === 'forwarding' && !this.#step?.isWaiting) {
      this.#state = 'lingering';
      this.responder.end(this.#step ? this.#step.branch : this.envelope.replyTo?.branch);
    }
    if (this.#state === 'lingering' && this.#holds === 0 && !this.responder.hasBacklog) {
      this.#state = 'done';
      this.#timers?.cancelAll();
    }
    if (!this.needsCredit) this.#parts.inbox.progressed(this);
  }

  get #hasRoom(): boolean {
    return this.responder.hasRoom && (this.#step?.hasRoom ?? true);
  }

  #begin(): void {
    this.#state = 'running';
    const { timeoutMs = Infinity } = this.handler.options;
    if (timeoutMs < Infinity) this.#after('timeout', timeoutMs, () => this.#timeOut(timeoutMs));
    (this.#asyncContext = freshContext()).runInAsyncScope(this.#run, this);
  }

  #run(): void {
    const { observer } = this.#parts;
    if (observer.observesAll || this.envelope.trace !== undefined)
      this.#span = observer.starting(this);
    if (this.#span) this.#span.within(() => this.#enter());
    else this.#enter();
  }

  /** Passes the message's metadata on to the app's own store. */
  #enter(): void {
    const { context } = this.#parts.limits;
    const isApps = this.handler.method !== undefined && !this.handler.handsOver;
    if (!isApps || !context?.incoming) return this.#execute();
    void enterContext(context, {
      metadata: this.envelope.metadata,
      execute: (onEnd) => {
        // The hook may take its time, and the job may have been given up meanwhile.
        if (!this.isAtWork) return onEnd();
        this.#onEnd = onEnd;
        this.#execute();
      },
      fail: (error) => this.fail(this.responder.explain(error)),
      log: this.#parts.log,
    });
  }

  #execute(): void {
    try {
      (this.#execution = this.handler.prepare(this)).start();
    } catch (error) {
      this.fail(this.responder.explain(error));
    }
  }

  /** It will not run. `held` are the gates that it has passed. */
  #skip(held: readonly Admitter[]): void {
    this.#parts.counters.expired++;
    this.#releaseSlots(held, this.responder.failure);
    this.advance();
  }

  #releaseSlots(held: readonly Admitter[], failure: KinoError | undefined): void {
    this.#state = 'forwarding';
    this.#failure = failure;
    this.#body?.cut(new KinoError('CANCELLED', 'The handler has ended, and its body with it.'));
    // A handler that hands over has passed the undo messages on, unless it never ran.
    const hasHandedOver = this.handler.handsOver && this.#execution !== undefined;
    if (failure && !hasHandedOver) this.#undo?.send();
    else this.#undo?.drop();
    for (const gate of held) gate.leave();
    this.#parts.inbox.settled(this);
  }

  #abort(reason: KinoError): void {
    this.#abortReason ??= reason;
    this.#body?.cut(reason);
    this.#timers?.cancel('deadline');
    this.#asyncContext?.runInAsyncScope(() => this.#controller?.abort(reason));
    this.#interrupt();
    this.advance();
  }

  #interrupt(): void {
    const interrupt = (): void => this.#execution?.interrupt?.();
    this.#asyncContext?.runInAsyncScope(() =>
      this.#parts.log.contain("A handler's teardown", interrupt),
    );
  }

  /** The caller cancels at its deadline too, but it may be blocked, or cut off from this node. */
  #watchDeadline(): void {
    const { clock } = this.#parts;
    const { deadline, replyTo, hops } = this.envelope;
    if (deadline === Infinity) return;
    this.#after('deadline', deadline - clock.now(), () => {
      const error = this.#expiry();
      // The caller is told before the signal aborts, or the handler's own error could reach it first.
      if (replyTo && hops === 0) this.responder.abandon(error, true);
      this.#abort(error);
    });
  }

  #timeOut(timeoutMs: number): void {
    if (!this.isAtWork && this.#holds === 0) return;
    const message = `The handler of ${quoted(this.envelope.route)} took longer than its timeoutMs (${timeoutMs}).`;
    const error = new KinoError('TIMEOUT', message);
    this.responder.abandon(error, true);
    // The message has failed, so whatever the handler gives or throws from now on comes too late.
    this.responder.close();
    this.#undo?.withhold(error);
    this.#holds = 0;
    this.#failure = this.responder.failure;
    this.#abort(error);
    this.#writeOff(`at its timeoutMs (${timeoutMs})`);
  }

  #writeOffLater(): void {
    const { gracePeriodMs } = this.#parts.limits;
    this.#after('writeOff', gracePeriodMs, () => {
      // A generator that waits for its next steps to leave is held up, and not stuck.
      if (this.#step?.isWaiting || this.#holds > 0) this.#writeOffLater();
      else this.#writeOff(`gracePeriodMs (${gracePeriodMs}) after its caller went`);
    });
  }

  #writeOff(when: string): void {
    if (!this.isAtWork || this.#state === 'writtenOff') return;
    const { counters, log } = this.#parts;
    const route = quoted(this.envelope.route);
    const kept = this.isExclusive
      ? ', but it keeps its concurrency slot or key until it ends, and others wait for that'
      : '';
    log.warnSparingly(
      `stuck ${route}`,
      `The handler of ${route} is still running, ${when}. It no longer counts against its channel${kept}. Pass ctx.signal to slow work, so that it can end.`,
    );
    this.#state = 'writtenOff';
    this.#failure = this.responder.failure;
    counters.writtenOff++;
    this.advance();
  }

  #after(name: JobTimer, delayMs: number, task: () => void): void {
    (this.#timers ??= new JobTimers(this.#parts.clock)).set(name, delayMs, task);
  }

  #expiry(): KinoError {
    return new KinoError('TIMEOUT', `The deadline of ${quoted(this.envelope.route)} has passed.`);
  }
}
