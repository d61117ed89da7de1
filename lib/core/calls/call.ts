import { refusalOfReply } from '../access/rights.js';
import { CreditWindow, STREAM_WINDOW } from '../link/credit-window.js';
import type { Link } from '../link/link.js';
import { EndedBranches } from '../message/branch.js';
import { Envelope, ReplyTo, type Callback, type Message, type Reply } from '../message/envelope.js';
import { amend, KinoError, type KinoErrorCode } from '../message/kino-error.js';
import { classOfRoute, routeOfClass, type MessageClass } from '../message/message-class.js';
import { setbackOf, type Outcome, type Setback } from '../message/outcome.js';
import { quoted, routeName } from '../message/route.js';
import type { Span } from '../monitoring/telemetry.js';
import type { Destination } from '../router/destination.js';
import type { SendingParts } from '../router/publisher.js';
import { RoutedCopy, type CopyOwner } from '../router/routed-copy.js';
import { whatItWaitedFor } from '../router/routing-errors.js';
import type { Timer } from '../runtime/clock.js';
import type { IdTable } from '../runtime/id-table.js';

/** Hears how a request goes: any number of values, the last one marked; or a failure. */
export interface CallObserver {
  /** An observer of a stream owes `call.took(reply)` for each value that is not the last. */
  value(value: unknown, reply: Reply, call: Call): void;
  failed(error: KinoError, setback: Setback): void;
  /** Whether `value` is to get every reply undecoded, failures too. */
  readonly isRaw?: boolean;
  /** The receiver has finished the message. It has reported any failure already. */
  finished?(call: Call, outcome: Outcome): void;
  /** The message could not be delivered, or was lost. This comes even when the call is over. */
  lost?(setback: Setback<Envelope>): void;
  /** Every branch of the flow has ended without an answer. Without this method, that is a failure. */
  ended?(): void;
}

/** How a feature takes part in calls. */
export interface CallPlugin {
  /** Sees each one-way message before it is encoded, and may throw for a misuse. */
  oneWayStarting?(message: Message): void;
  /** Sees each call before it is encoded. It may fail the call, or return another message to send. */
  callStarting?(call: Call, message: Message, callback: Callback): Message | undefined;
  /** Sees each call that passes on the message of a job, before it is sent. */
  callForwarding?(call: Call, job: object): void;
  /** A try of the call has failed. Returns the wait before another, if there is to be one. */
  resendAfter?(call: Call, setback: Setback): number | undefined;
  callEnded?(call: Call, outcome: Outcome): void;
}

export interface CallParts extends SendingParts {
  readonly plugins: readonly CallPlugin[];
  /** The calls that wait for replies. A call is in it from when it is sent until it is over. */
  readonly pending: IdTable<Call>;
  nextId(callback: Callback): number;
}

/** One error serves every call that is cancelled, since no caller sees it and each would cost a stack trace. */
const LEFT = new KinoError('CANCELLED', 'The caller stopped waiting.');

/**
 * A request whose caller is waiting. It ends exactly once. This is the boundary for user code on the
 * calling side: whatever its observer throws ends this call alone.
 */
export class Call implements CopyOwner {
  readonly needsAcknowledgement = false;
  isOver = false;
  /** Its latest try, once it has been sent. */
  copy: RoutedCopy | undefined;
  #nextTry: Timer | undefined;
  #mayHaveRunBefore = false;
  #timeoutMs = Infinity;
  #stream: CreditWindow | undefined;
  #ended: EndedBranches | undefined;
  #stopWatchingSignal: (() => void) | undefined;

  constructor(
    private readonly parts: CallParts,
    /** Each try has its own, so that a late reply to one cannot be taken for another's. */
    public id: number,
    readonly route: string,
    private readonly expect: readonly MessageClass[],
    private readonly observer: CallObserver,
    private readonly span?: Span,
  ) {}

  /** When the first response is due. */
  get deadline(): number {
    return this.#stream ? Infinity : this.copy!.envelope.replyTo!.expiry;
  }

  /** The link that its stream comes on, once a value has. */
  get streamsOn(): Link | undefined {
    return this.#stream && this.copy!.link;
  }

  /** Has the call fail when `signal` aborts. */
  obey(signal: AbortSignal): void {
    const cancel = (): void =>
      this.giveUp('CANCELLED', `The call of ${quoted(this.route)} was cancelled.`, signal.reason);
    if (signal.aborted) cancel();
    else this.#stopWatchingSignal = this.parts.signals.watch(signal, cancel);
  }

  send(envelope: Envelope, destination: Destination, timeoutMs: number, attempt = 1): void {
    this.#timeoutMs = timeoutMs;
    this.copy = new RoutedCopy(envelope, destination, this, attempt);
    this.parts.pending.add(this);
    this.parts.router.send(this.copy);
  }

  finished(_: RoutedCopy, outcome: Outcome): void {
    if (!this.isOver) this.observer.finished?.(this, outcome);
  }

  failed(copy: RoutedCopy, setback: Setback<Envelope>): void {
    if (this.isOver) this.parts.deadLetters.report(setback.error, copy.envelope, copy.service);
    else this.#tryFailed(setback, true);
    this.observer.lost?.(setback);
  }

  /** A flow is answered by whichever node has its last step, and any other call by the node that it went to. */
  mayBeAnsweredOn(link: Link): boolean {
    const copy = this.copy!;
    return (
      (link === copy.link && copy.id > 0) || copy.envelope.replyTo!.callback.wants === 'message'
    );
  }

  receive(link: Link, reply: Reply): void {
    const { payload, type, failure, isLast, ended } = reply;
    if (ended !== undefined) return this.#branchEnded(ended);
    const { access } = this.parts.router;
    const refusal =
      access.policy && refusalOfReply(access, this.copy!.envelope, reply, link.peer.service);
    if (refusal) return this.#refuseReply(refusal, link);
    if (!isLast) {
      (this.#stream ??= new CreditWindow(STREAM_WINDOW)).arrived(payload.size, 'a stream');
      // Its target finishes the copy at the first value, long before the stream's outcome is known.
      this.copy!.endsWithCall = true;
    }
    let value: unknown;
    if (!this.observer.isRaw) {
      const { codecs } = this.parts;
      const [route, ofClass] = [type ?? this.route, this.#classOf(type)];
      try {
        if (reply.isBatch)
          return this.#passBatch(codecs.decodeBatch(payload, route, ofClass), reply);
        value = codecs.decode(payload, route, ofClass);
      } catch (error) {
        return this.#refuseReply(error as KinoError, link);
      }
    }
    if (failure) {
      const error = new KinoError(failure.code, failure.message, { ...failure, details: value });
      const setback = setbackOf(failure, error, failure.mayHaveRun);
      if (!this.observer.isRaw) return this.#tryFailed(setback, false);
      this.#end(setback, false);
    } else {
      this.span?.answered?.();
      if (isLast) this.succeed();
    }
    this.#pass(value, reply);
  }

  /** The reader has taken a value of its stream. */
  took({ payload, isBatch }: Reply): void {
    if (isBatch && !this.observer.isRaw) return;
    const credit = this.#stream!.took(payload.size);
    if (credit && !this.isOver) this.streamsOn!.pull(this.copy!.id, credit.values, credit.bytes);
  }

  /** It has had all that it waited for. The observer is told nothing more. */
  succeed(): void {
    this.#end({ kind: 'succeeded', step: this.copy!.envelope }, false);
  }

  /** Stops waiting, and tells the observer nothing. */
  cancel(reason = LEFT): void {
    if (!this.isOver) this.#end(this.#setbackOf(reason), true);
  }

  expire(timeoutMs = this.#timeoutMs): void {
    const message = `No response to ${quoted(this.route)} within timeoutMs (${timeoutMs}).`;
    this.giveUp('TIMEOUT', message + whatItWaitedFor(this.copy!));
  }

  /** Fails for a reason that arose on this node. */
  giveUp(code: KinoErrorCode, message: string, cause?: unknown): void {
    this.fail(this.#explain(code, message, cause));
  }

  fail(error: KinoError): void {
    this.#fail(this.#setbackOf(error), true);
  }

  #pass(value: unknown, reply: Reply): void {
    try {
      this.observer.value(value, reply, this);
    } catch (error) {
      this.parts.log.contained(`The receiver of a reply to ${quoted(this.route)}`, error);
      this.cancel();
    }
  }

  /** The last value comes as if the reply had been its own, so that the credit goes back when that is taken. */
  #passBatch(values: readonly unknown[], reply: Reply): void {
    const last = values.length - 1;
    for (let index = 0; index <= last && !this.isOver; index++)
      this.#pass(values[index], index < last ? reply : { ...reply, isBatch: false });
  }

  #refuseReply(error: KinoError, { peer }: Link): void {
    this.fail(amend(error, { route: routeName(this.route), node: peer.id, mayHaveRun: true }));
  }

  #setbackOf(error: KinoError): Setback {
    const step = this.copy?.envelope ?? { route: this.route, hops: 0 };
    return setbackOf(step, error, this.copy?.isUnstarted === false);
  }

  #fail(setback: Setback, cancels: boolean): void {
    if (this.isOver) return;
    const { counters, log } = this.parts;
    const error = this.#mayHaveRunBefore
      ? amend(setback.error, { mayHaveRun: true })
      : setback.error;
    this.#end({ ...setback, error }, cancels);
    counters.failedCalls++;
    log.contain('The receiver of a failure', () => this.observer.failed(error, setback));
  }

  /** A stream that has begun is never sent again. */
  #tryFailed(setback: Setback, cancels: boolean): void {
    const { plugins, router } = this.parts;
    let delayMs: number | undefined;
    if (!this.#stream && !router.closure)
      for (const plugin of plugins) delayMs ??= plugin.resendAfter?.(this, setback);
    if (delayMs === undefined || this.isOver) return this.#fail(setback, cancels);
    this.#mayHaveRunBefore ||= setback.error.mayHaveRun;
    this.#resend(delayMs);
  }

  /** The next try avoids the nodes that have had one. */
  #resend(delayMs: number): void {
    const { clock, counters, pending, router, nextId } = this.parts;
    const { envelope, addressedTo: to, attempt, target, avoids = new Set() } = this.copy!;
    if (target) avoids.add(target.peer.identity.id);
    router.withdraw(this.copy!);
    pending.delete(this.id);
    this.id = nextId(envelope.replyTo!.callback);
    pending.add(this);
    this.#ended = undefined;
    const replyTo = new ReplyTo({ ...envelope.replyTo!, id: this.id });
    const again = new Envelope(envelope, envelope.serial, replyTo);
    this.#nextTry = clock.after(delayMs, () => {
      const destination = router.routes.get(this.route).unicast(to.service, to.node);
      const copy = new RoutedCopy(again, destination, this, attempt + 1);
      copy.wasLost = false;
      copy.avoids = avoids;
      counters.retries++;
      router.send((this.copy = copy));
    });
  }

  #explain(code: KinoErrorCode, message: string, cause?: unknown): KinoError {
    const copy = this.copy;
    const node = (copy?.id ? copy.link?.peer.id : undefined) ?? this.parts.nodeId;
    const mayHaveRun = copy?.mayHaveRun ?? false;
    return new KinoError(code, message, { route: routeName(this.route), node, mayHaveRun, cause });
  }

  #classOf(type: string | undefined): MessageClass | undefined {
    if (type === undefined) return undefined;
    return this.expect.find((candidate) => routeOfClass(candidate) === type) ?? classOfRoute(type);
  }

  #branchEnded(branch: string): void {
    const { branch: root, callback } = this.copy!.envelope.replyTo!;
    if (!(this.#ended ??= new EndedBranches(root)).add(branch)) return;
    const expected = callback.expect.map(quoted).join(' or ');
    const message = `Every branch of the flow from ${quoted(this.route)} ended without producing ${expected}.`;
    const setback = this.#setbackOf(this.#explain('FLOW_ENDED', message));
    if (!this.observer.ended) return this.#fail(setback, false);
    this.#end(setback, false);
    this.observer.ended();
  }

  /** The one way in which a call ends. With `cancels`, a handler that is still at work is told. */
  #end(outcome: Outcome, cancels: boolean): void {
    if (this.isOver) return;
    const { pending, plugins, router } = this.parts;
    const { copy } = this;
    const error = outcome.error === LEFT ? undefined : outcome.error;
    this.isOver = true;
    this.span?.end(error, copy?.service, Boolean(copy?.id));
    pending.delete(this.id);
    this.#stopWatchingSignal?.();
    this.#nextTry?.cancel();
    for (const plugin of plugins) plugin.callEnded?.(this, outcome);
    // A gateway may wait on a later step of a flow, which runs to its end whoever waits.
    if (!copy || copy.envelope.hops > 0) return;
    if (cancels && (this.#stream || (copy.state === 'linked' && copy.id > 0))) {
      copy.link!.cancel(copy.id);
      copy.endsWithCall = true;
    }
    // A reader that leaves a stream has had what it wanted. A caller that leaves unanswered has not.
    const isContent = this.#stream && outcome.error?.code === 'CANCELLED';
    if (copy.endsWithCall)
      router.balancer.ended(copy, isContent ? { kind: 'succeeded', step: outcome.step } : outcome);
    router.withdraw(copy);
  }
}
