import type { Link } from '../link/link.js';
import type { Delivery } from '../link/link-receiver.js';
import { messageIdOf, type Envelope } from '../message/envelope.js';
import { amend, type KinoError } from '../message/kino-error.js';
import type { MessageClass } from '../message/message-class.js';
import { isNextStep, NextSteps } from '../message/next-steps.js';
import type { Outcome, Setback } from '../message/outcome.js';
import { quoted, routeName } from '../message/route.js';
import type { PreviousStep } from '../router/encoder.js';
import type { Clock, Timer } from '../runtime/clock.js';
import { containListeners } from '../runtime/contained-signal.js';
import { heapBytesOf } from '../runtime/heap-bytes.js';
import { describeError } from '../runtime/log.js';
import { FlowStep, type FlowStepParts } from './flow-step.js';
import type { Admitter } from './gate.js';
import type { Handler, JobControl, Unfinished } from './handler.js';
import { HandlerRun, type RunObserver } from './handler-run.js';
import { expired, handlerFailed, stuckWarning, timedOut } from './job-errors.js';
import { TRANSITIONS, type JobEvent, type JobState } from './job-state.js';
import { Responder, type OutputKind, type ReplyFormat } from './responder.js';
import type { Task } from './scheduler.js';
import type { StreamParts } from './stream-writer.js';

/** What a job tells and asks the inbox that holds it. */
export interface JobOwner {
  /** Whether the node is draining, so that a job must not rest. */
  readonly isHurried: boolean;
  /** It holds this many more bytes from now on, or fewer. */
  charge(bytes: number): void;
  /** It has become `forwarding` or `writtenOff`. */
  settled(job: Job): void;
  /** It may have stopped needing its credit, or be `done`. */
  progressed(job: Job): void;
  giveBack(job: Job, error: KinoError, how?: Unfinished): boolean;
  holdsUpDeeperJob(job: Job): boolean;
}

export interface JobParts extends FlowStepParts, StreamParts {
  readonly inbox: JobOwner;
  readonly observer: RunObserver;
}

/** Its caller stops waiting; its `timeoutMs` is up; its caller has long gone; its next run is due. */
type JobTimer = 'deadline' | 'timeout' | 'writeOff' | 'rest';

/** What a handler at work takes up in the heap: mostly Nest's promises and closures. */
const RUNNING_BYTES = 2_048;
/** Up to this size a payload is not worth measuring once it is decoded. */
const SMALL_BYTES = 1_024;
const WITHOUT_CREDIT = new Set<JobState>(['detached', 'writtenOff', 'done']);

/** One handler's work on one delivery. Only `#step` changes its state, and it ends in one `outcome`. */
export class Job implements JobControl, Task {
  readonly id: number;
  readonly envelope: Envelope;
  readonly responder: Responder;
  decodedBytes = 0;
  /** Set on the first job of a delivery, while that holds its key for all its jobs. */
  holdsKey = false;
  #state: JobState = 'queued';
  #outcome: Outcome<Envelope> | undefined;
  #hasEnded = false;
  /** How often `start` has been called. It holds a slot at one gate fewer than that. */
  #starts = 0;
  #holds = 0;
  #run: HandlerRun | undefined;
  #outputs: FlowStep | undefined;
  #abortReason: KinoError | undefined;
  #controller: AbortController | undefined;
  #timers: Map<JobTimer, Timer> | undefined;
  #onRoom: (() => void) | undefined;

  /** It must pass `gates` in their order. `siblings` are all jobs of the delivery, this one included. */
  constructor(
    private readonly parts: JobParts,
    readonly link: Link,
    readonly delivery: Delivery,
    readonly handler: Handler,
    private readonly gates: readonly Admitter[],
    readonly siblings: readonly Job[],
  ) {
    this.id = delivery.id;
    this.envelope = delivery.envelope;
    this.responder = new Responder(parts, this);
    for (const plugin of parts.plugins) plugin.jobQueued?.(this);
  }

  get state(): JobState {
    return this.#state;
  }

  get outcome(): Outcome<Envelope> {
    return this.#outcome ?? { kind: 'succeeded', step: this.envelope };
  }

  get isAtWork(): boolean {
    return this.#state === 'running' || this.#state === 'detached' || this.#state === 'writtenOff';
  }

  get needsCredit(): boolean {
    return this.#holds > 0 || !WITHOUT_CREDIT.has(this.#state);
  }

  get clock(): Clock {
    return this.parts.clock;
  }

  get serializer(): ReplyFormat['serializer'] {
    return this.#run?.execution?.serializer;
  }

  get wantsValues(): boolean {
    return this.responder.wantsValues;
  }

  get messageId(): string {
    return messageIdOf(this.delivery.origin);
  }

  get correlationId(): string {
    return this.envelope.correlationId ?? this.messageId;
  }

  /** A node without telemetry passes on the trace that it got. */
  get trace(): string | undefined {
    return this.#run?.span?.trace ?? this.envelope.trace;
  }

  get attempt(): number {
    return this.delivery.attempt + (this.#run?.count ?? 1) - 1;
  }

  get asStep(): PreviousStep {
    const { hops, metadata } = this.envelope;
    return { hops, metadata, correlationId: this.correlationId, trace: this.trace };
  }

  get outputRoutes(): readonly string[] {
    return this.#outputs?.routes ?? [];
  }

  get isExclusive(): boolean {
    return this.handler.gates.length > 0 || this.envelope.key !== undefined;
  }

  get isObserving(): boolean {
    return this.#run?.execution?.isObserving ?? false;
  }

  get isUnwanted(): boolean {
    const { isOver, wantsValues, hasStreamed } = this.responder;
    return this.#hasTimedOut || (isOver && wantsValues && (!this.#outputs || hasStreamed));
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      containListeners(this.#controller.signal, (listener) =>
        this.parts.log.contain('A listener on ctx.signal', listener),
      );
      if (this.#abortReason) this.#controller.abort(this.#abortReason);
      else if (this.#state === 'running') this.#watchDeadline();
    }
    return this.#controller.signal;
  }

  /** Called when its turn has come, and again by each gate as that lets it in. */
  start(): void {
    const gate = this.gates[this.#starts++];
    if (gate) return gate.enter(this);
    if (this.#abortReason) return this.#skip();
    const { deadline } = this.envelope;
    if (deadline === Infinity || this.clock.now() < deadline) return void this.#step('start');
    this.#report('notStarted', expired(this.envelope));
    this.#skip();
  }

  decode(type?: MessageClass): unknown {
    const { payload, route } = this.envelope;
    const value = this.parts.codecs.decode(payload, route, type);
    if (this.decodedBytes === 0 && !this.delivery.isFinished) {
      this.decodedBytes =
        RUNNING_BYTES + (payload.size > SMALL_BYTES ? heapBytesOf(value) : 4 * payload.size);
      this.parts.inbox.charge(this.decodedBytes);
    }
    return value;
  }

  hold(): () => void {
    if (this.#state === 'done') {
      const route = quoted(this.envelope.route);
      throw new Error(`Too late to hold ${route}: call ctx.hold() before the handler settles.`);
    }
    // Once its `timeoutMs` is up, nothing holds the message.
    if (!this.#hasTimedOut) this.#holds++;
    let isHeld = true;
    return () => {
      if (!isHeld) return;
      isHeld = false;
      if (this.#holds > 0) this.#holds--;
      this.advance();
    };
  }

  output(value: unknown, kind: OutputKind): void {
    if (!this.isAtWork || this.#hasTimedOut) return;
    const { responder, handler } = this;
    try {
      const goesOn =
        handler.kind === 'typed' ? isNextStep(value, this.wantsValues) : value instanceof NextSteps;
      if (goesOn) {
        responder.endBatch();
        (this.#outputs ??= new FlowStep(this.parts, this)).send(value, kind === 'last');
      } else responder.yield(value, kind);
    } catch (error) {
      // Even looking at a value runs the app's code, if the value is a proxy.
      this.threw(this.explain(error));
    }
    if (kind !== 'last' && this.isUnwanted) this.#run!.interrupt();
  }

  room(): Promise<void> | undefined {
    if (this.#hasRoom) return undefined;
    if (this.isExclusive)
      this.#outputs?.watchForDeadlock(() => this.parts.inbox.holdsUpDeeperJob(this));
    return new Promise((resolve) => (this.#onRoom = resolve));
  }

  detach(): void {
    this.#step('detach');
  }

  giveBack(error: KinoError, how?: Unfinished): boolean {
    return this.parts.inbox.giveBack(this, error, how);
  }

  handOver(): Responder {
    this.#outcome = { kind: 'handedOver', step: this.envelope };
    return this.responder;
  }

  explain(error: unknown): unknown {
    try {
      return this.#run?.execution?.explain?.(error) ?? describeError(error);
    } catch {
      return describeError(error);
    }
  }

  threw(details: unknown): void {
    const { envelope: step, parts } = this;
    const error = handlerFailed(parts, step, details);
    const run = this.#run!;
    if (run.rerun) return;
    let delayMs: number | undefined;
    // A handler that has given outputs would give them twice.
    if (this.#state === 'running' && !run.isLast && !this.#outputs && !this.#abortReason) {
      for (const plugin of parts.plugins)
        delayMs ??= plugin.rerunAfter?.(this, { kind: 'failed', step, error });
    }
    if (delayMs === undefined) this.failed(error);
    else run.rerun = { error, delayMs };
  }

  /** `step` is another than its own if one of its outputs could not even be encoded. */
  failed(error: KinoError, step = this.envelope): void {
    if (step === this.envelope) return this.#report('failed', error);
    this.#note({ kind: 'failed', step, error });
    this.responder.report({ kind: 'failed', step, error });
  }

  lost(error: KinoError): void {
    this.#report('unknown', error);
  }

  complete(failure?: KinoError): void {
    if (!this.isAtWork) return;
    const run = this.#run!;
    if (failure) this.#note({ kind: 'failed', step: this.envelope, error: failure });
    this.#timers?.get('deadline')?.cancel();
    this.#timers?.get('writeOff')?.cancel();
    // A hold is part of the handler's work, so `timeoutMs` goes on counting for it.
    if (this.#holds === 0 || run.rerun) this.#timers?.get('timeout')?.cancel();
    if (!run.rerun || this.#abortReason || !this.#step('rest')) this.#step('end');
    run.end(this.#outcome?.error ?? run.rerun?.error);
    this.advance();
  }

  fail(details: unknown): void {
    if (this.isAtWork) this.threw(details);
    this.complete();
  }

  reject(error: KinoError): void {
    this.#report('notStarted', error);
    this.complete();
  }

  /** Ends its rest, if it is resting. */
  wake(): void {
    if (this.#state === 'resting') this.#step('start');
  }

  /** The caller has gone. */
  cancel(reason: KinoError): void {
    const isLate = this.clock.now() >= this.envelope.deadline - 1 && !this.delivery.isFinished;
    const error = isLate ? expired(this.envelope) : reason;
    this.responder.stop();
    this.#abort(error);
    if (this.#state === 'running' || this.#state === 'detached') this.#writeOffLater();
    else if (this.#state === 'resting') {
      this.#step('end');
      this.advance();
    } else if (this.#state === 'queued') {
      this.#note({ kind: 'notStarted', step: this.envelope, error });
      if (this.#starts === 0) return;
      // What it waits for may never become free, and until then it would count against its channel.
      this.gates[this.#starts - 1]!.withdraw(this);
      this.#skip();
    }
  }

  /** The node cannot wait for it any longer. */
  abandon(error: KinoError): void {
    const { isOver, hasBacklog } = this.responder;
    const isBusy = this.isAtWork || this.#holds > 0;
    const kind = isBusy ? 'unknown' : this.#state === 'queued' ? 'notStarted' : 'failed';
    // What was handed over is the next node's to report, unless a caller waits for this one.
    const isAnothers = this.outcome.kind === 'handedOver' && isOver && !hasBacklog;
    this.responder.dropBacklog();
    if (!isAnothers) this.#report(kind, error);
    this.#timers?.forEach((timer) => timer.cancel());
    this.#abort(error);
    this.#end();
  }

  /** Moves on as far as it can. Called whenever something that it waits for may have happened. */
  advance(): void {
    if (this.#onRoom && this.#hasRoom) {
      this.#onRoom();
      this.#onRoom = undefined;
    }
    // A hold is part of the handler's work, so a success is certain only when none is left.
    const hasSettled = this.#state === 'forwarding' || this.#state === 'lingering';
    if (hasSettled && (this.#holds === 0 || this.#outcome?.error)) this.#end();
    if (this.#state === 'forwarding' && !this.#outputs?.isWaiting) this.#step('forwarded');
    if (this.#state === 'lingering' && this.#holds === 0 && !this.responder.hasBacklog)
      this.#step('released');
    if (!this.needsCredit) this.parts.inbox.progressed(this);
  }

  /** Changes the state, and does what belongs to the new one. Returns false if the event does not apply. */
  #step(event: JobEvent): boolean {
    const exits: Partial<Record<JobEvent, JobState>> = TRANSITIONS[this.#state];
    const state = exits[event];
    if (!state) return false;
    const { inbox, counters } = this.parts;
    const run = this.#run;
    switch ((this.#state = state)) {
      case 'running': {
        const { timeoutMs = Infinity } = this.handler.options;
        this.#timers?.get('rest')?.cancel();
        if (run) counters.retries++;
        if (timeoutMs < Infinity) this.#after('timeout', timeoutMs, () => this.#timeOut(timeoutMs));
        // A node that drains allows one further run, and no more.
        const isLast = run !== undefined && inbox.isHurried;
        (this.#run = new HandlerRun(this.parts, this, (run?.count ?? 0) + 1, isLast)).start();
        break;
      }
      case 'resting':
        this.#after('rest', inbox.isHurried ? 0 : run!.rerun!.delayMs, () => this.wake());
        break;
      case 'detached':
        // The first value of a stream meets the deadline and the handler's `timeoutMs`.
        this.#timers?.forEach((timer) => timer.cancel());
        inbox.progressed(this);
        break;
      case 'writtenOff':
        counters.writtenOff++;
        inbox.settled(this);
        this.advance();
        break;
      case 'forwarding':
        if (run?.rerun) this.failed(run.rerun.error);
        for (const plugin of this.parts.plugins) plugin.handlerEnded?.(this);
        for (let index = 0; index < this.#starts - 1; index++) this.gates[index]!.leave();
        inbox.settled(this);
        break;
      case 'lingering':
        this.responder.end(this.#outputs ? this.#outputs.branch : this.envelope.replyTo?.branch);
        break;
      case 'done':
        this.#timers?.forEach((timer) => timer.cancel());
    }
    return true;
  }

  /** The first setback stands, unless the job is given up while its handler may still do anything. */
  #note(setback: Setback<Envelope>): void {
    const { kind, error } = this.outcome;
    if (this.#hasEnded || (error && setback.kind !== 'unknown')) return;
    this.#outcome = kind === 'handedOver' ? { ...setback, kind } : setback;
  }

  /** Its own step has not succeeded. The caller hears of that, or else it is a dead letter. */
  #report(kind: Setback['kind'], cause: KinoError): void {
    if (this.#hasTimedOut) return;
    const { envelope: step, delivery } = this;
    const { nodeId: node, service } = this.parts;
    const mayHaveRun = kind !== 'notStarted' || step.hops > 0 || delivery.attempt > 1;
    const error = amend(cause, { route: routeName(step.route), node, mayHaveRun });
    this.#note({ kind, step, error });
    this.responder.report({ kind, step, error }, service, delivery.origin);
  }

  #end(): void {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    const { outcome } = this;
    for (const plugin of this.parts.plugins) plugin.jobEnded?.(this, outcome);
  }

  #skip(): void {
    this.parts.counters.expired++;
    this.#step('end');
    this.advance();
  }

  #abort(reason: KinoError): void {
    this.#abortReason ??= reason;
    this.#timers?.get('deadline')?.cancel();
    for (const plugin of this.parts.plugins) plugin.jobAborted?.(this, reason);
    this.#run?.interrupt(() => this.#controller?.abort(reason));
    this.advance();
  }

  /** The caller cancels at its deadline too, but it may be blocked, or cut off from this node. */
  #watchDeadline(): void {
    const { deadline, replyTo, hops } = this.envelope;
    if (deadline === Infinity) return;
    this.#after('deadline', deadline - this.clock.now(), () => {
      const error = expired(this.envelope);
      // The caller is told before the signal aborts, or the handler's own error could reach it first.
      if (replyTo && hops === 0) this.failed(error);
      this.#abort(error);
    });
  }

  #timeOut(timeoutMs: number): void {
    if (!this.isAtWork && this.#holds === 0) return;
    const error = timedOut(this.envelope, timeoutMs);
    this.responder.dropBacklog();
    this.#report('unknown', error);
    this.#run!.hasTimedOut = true;
    this.#holds = 0;
    this.#abort(error);
    this.#end();
    this.#writeOff(`at its timeoutMs (${timeoutMs})`);
  }

  #writeOffLater(): void {
    const { gracePeriodMs } = this.parts.limits;
    this.#after('writeOff', gracePeriodMs, () => {
      // A generator that waits for its next steps to leave is held up, and not stuck.
      if (this.#outputs?.isWaiting || this.#holds > 0) this.#writeOffLater();
      else this.#writeOff(`gracePeriodMs (${gracePeriodMs}) after its caller went`);
    });
  }

  #writeOff(when: string): void {
    if (!this.#step('writeOff')) return;
    const warning = stuckWarning(this.envelope, when, this.isExclusive);
    this.parts.log.warnSparingly(`stuck ${this.envelope.route}`, warning);
  }

  #after(name: JobTimer, delayMs: number, task: () => void): void {
    this.#timers?.get(name)?.cancel();
    (this.#timers ??= new Map()).set(name, this.clock.after(delayMs, task));
  }

  get #hasRoom(): boolean {
    return this.responder.hasRoom && (this.#outputs?.hasRoom ?? true);
  }

  get #hasTimedOut(): boolean {
    return this.#run?.hasTimedOut ?? false;
  }
}
