import { ProtocolError } from '../link/bytes.js';
import type { Link } from '../link/link.js';
import { EndedBranches } from '../message/branch.js';
import {
  Envelope,
  ReplyTo,
  STREAM_WINDOW,
  type Callback,
  type Reply,
} from '../message/envelope.js';
import { amend, KinoError, type KinoErrorCode } from '../message/kino-error.js';
import { classOfRoute, routeOfClass, type MessageClass } from '../message/message-class.js';
import type { Codecs } from '../message/payload.js';
import { quoted, routeName } from '../message/route.js';
import type { DeadLetters } from '../monitoring/dead-letters.js';
import type { KinoCounters } from '../monitoring/events.js';
import type { Span } from '../monitoring/telemetry.js';
import type { Destination } from '../router/destination.js';
import { RoutedCopy, type CopyOwner } from '../router/routed-copy.js';
import type { Router } from '../router/router.js';
import { whatItWaitedFor } from '../router/routing-errors.js';
import type { IdTable } from '../runtime/id-table.js';
import type { Timer } from '../runtime/clock.js';
import type { Signals } from '../runtime/signals.js';
import { BodyWriter, type BodyWriterParts } from '../../features/uploads/body-writer.js';
import type { CallRetry, RetryParts } from '../../features/retries/call-retries.js';

/** Hears how a request goes: any number of values, the last one marked; or a failure. */
export interface CallObserver {
  /** An observer of a stream owes `call.took(reply)` for each value that is not the last. */
  value(value: unknown, reply: Reply, call: Call): void;
  failed(error: KinoError, hasExpired?: boolean): void;
  /** Whether `value` is to get every reply undecoded, failures too. */
  readonly isRaw?: boolean;
  /** The receiver has finished the message. It has reported any `failure` already. */
  finished?(call: Call, failure: KinoErrorCode | undefined): void;
  /** The message could not be delivered, or was lost. This comes even when the call is over. */
  lost?(copy: RoutedCopy, error: KinoError): void;
  /** Every branch of the flow has ended without an answer. Without this method, that is a failure. */
  ended?(): void;
}

export interface CallParts extends RetryParts, BodyWriterParts {
  readonly nodeId: string;
  readonly codecs: Codecs;
  readonly router: Router;
  readonly signals: Signals;
  readonly counters: KinoCounters;
  readonly deadLetters: DeadLetters;
  /** The calls that wait for replies. A call is in it from when it is sent until it is over. */
  readonly pending: IdTable<Call>;
  nextId(callback: Callback): number;
}

/** What a stream's reader has been sent and not given credit for, and how much of that it has taken. */
class StreamWindow {
  valuesAhead = 0;
  bytesAhead = 0;
  valuesTaken = 0;
  bytesTaken = 0;

  constructor(readonly link: Link) {}
}

/**
 * A request whose caller is waiting. It ends exactly once. This is the boundary for user code on the
 * calling side: whatever its observer throws ends this call alone.
 */
export class Call implements CopyOwner {
  readonly needsAcknowledgement = false;
  /** Set if the call may be tried again. */
  retry: CallRetry | undefined;
  #copy: RoutedCopy | undefined;
  #nextTry: Timer | undefined;
  #upload: { readonly writer: BodyWriter; readonly patienceMs: number } | undefined;
  #timeoutMs = Infinity;
  #isOver = false;
  #stream: StreamWindow | undefined;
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

  /** Its message, once that has been sent. */
  get copy(): RoutedCopy | undefined {
    return this.#copy;
  }

  /** When the first response is due. */
  get deadline(): number {
    if (this.#stream) return Infinity;
    const { expiry } = this.#copy!.envelope.replyTo!;
    const upload = this.#upload;
    return upload ? Math.min(expiry, upload.writer.activeAt + upload.patienceMs) : expiry;
  }

  get isUploading(): boolean {
    return this.#upload !== undefined;
  }

  /** The link that its stream comes on, once a value has. */
  get streamsOn(): Link | undefined {
    return this.#stream?.link;
  }

  /** Has the call fail when `signal` aborts. Returns false if it has aborted already. */
  obey(signal: AbortSignal): boolean {
    const cancel = (): void =>
      this.giveUp('CANCELLED', `The call of ${quoted(this.route)} was cancelled.`, signal.reason);
    if (signal.aborted) cancel();
    else this.#stopWatchingSignal = this.parts.signals.watch(signal, cancel);
    return !signal.aborted;
  }

  /** Gives it a body, which may pause for `patienceMs`. Returns false if that has failed the call. */
  upload(body: AsyncIterable<unknown>, patienceMs: number): boolean {
    const fail = ({ code, message, cause }: KinoError): void => this.giveUp(code, message, cause);
    try {
      this.#upload = { writer: new BodyWriter(this.parts, this.route, body, fail), patienceMs };
    } catch (refusal) {
      fail(refusal as KinoError);
    }
    return !this.#isOver;
  }

  chunksWanted(link: Link, values: number, bytes: number): void {
    if (link === this.#copy?.link) this.#upload?.writer.wanted(this.#copy, link, values, bytes);
  }

  send(envelope: Envelope, destination: Destination, timeoutMs: number, attempt = 1): void {
    this.#timeoutMs = timeoutMs;
    this.#copy = new RoutedCopy(envelope, destination, this, attempt);
    this.parts.pending.add(this);
    this.parts.router.send(this.#copy);
  }

  finished(_: RoutedCopy, failure: KinoErrorCode | undefined): void {
    if (!this.#isOver) this.observer.finished?.(this, failure);
  }

  failed(copy: RoutedCopy, error: KinoError): void {
    if (this.#isOver) this.parts.deadLetters.report(error, copy.envelope, copy.service);
    else this.#tryFailed(error, 0, true);
    this.observer.lost?.(copy, error);
  }

  /** A flow is answered by whichever node has its last step, and any other call by the node that it went to. */
  mayBeAnsweredOn(link: Link): boolean {
    const copy = this.#copy!;
    return (
      (link === copy.link && copy.id > 0) || copy.envelope.replyTo!.callback.wants === 'message'
    );
  }

  receive(link: Link, reply: Reply): void {
    const { payload, type, failure, isLast, ended } = reply;
    if (ended !== undefined) return this.#branchEnded(ended);
    if (!isLast) this.#countAhead(link, reply);
    let value: unknown;
    if (!this.observer.isRaw) {
      try {
        value = this.parts.codecs.decode(payload, type ?? this.route, this.#classOf(type));
      } catch (error) {
        const facts = { route: routeName(this.route), node: link.peer.id, mayHaveRun: true };
        return this.fail(amend(error as KinoError, facts));
      }
      if (failure) {
        const { code, message, route, node, mayHaveRun } = failure;
        const error = new KinoError(code, message, { route, node, mayHaveRun, details: value });
        return this.#tryFailed(error, failure.hops, false);
      }
    }
    this.span?.answered?.();
    if (isLast) this.#end(false);
    try {
      this.observer.value(value, reply, this);
    } catch (error) {
      this.parts.log.contained(`The receiver of a reply to ${quoted(this.route)}`, error);
      this.cancel();
    }
  }

  /** The reader has taken a value. Credit goes back half a window at a time. */
  took({ payload }: Reply): void {
    const stream = this.#stream!;
    stream.valuesTaken++;
    stream.bytesTaken += payload.size;
    const isDue =
      stream.valuesTaken >= STREAM_WINDOW.values / 2 ||
      stream.bytesTaken >= STREAM_WINDOW.bytes / 2;
    if (!isDue || this.#isOver) return;
    stream.link.pull(this.#copy!.id, stream.valuesTaken, stream.bytesTaken);
    stream.valuesAhead -= stream.valuesTaken;
    stream.bytesAhead -= stream.bytesTaken;
    stream.valuesTaken = stream.bytesTaken = 0;
  }

  /** Stops waiting, and tells the observer nothing. */
  cancel(): void {
    this.#end(true);
  }

  expire(): void {
    const message = `No response to ${quoted(this.route)} within timeoutMs (${this.#timeoutMs}).`;
    this.fail(
      this.#explain('TIMEOUT', message + whatItWaitedFor(this.#copy!), undefined),
      true,
      true,
    );
  }

  /** Fails for a reason that arose on this node. */
  giveUp(code: KinoErrorCode, message: string, cause?: unknown): void {
    this.fail(this.#explain(code, message, cause));
  }

  fail(error: KinoError, cancels = true, hasExpired = false): void {
    if (this.#isOver) return;
    const { counters, log } = this.parts;
    if (this.retry?.mayHaveRun) error = amend(error, { mayHaveRun: true });
    this.#end(cancels, error);
    counters.failedCalls++;
    log.contain('The receiver of a failure', () => this.observer.failed(error, hasExpired));
  }

  /** Step `hops` of the flow has failed. A stream that has begun is never tried again. */
  #tryFailed(error: KinoError, hops: number, cancels: boolean): void {
    const { clock, counters, pending, router } = this.parts;
    const last = this.#copy!;
    const mayRetry = this.retry && !this.#stream && !router.closure;
    const delayMs = mayRetry ? this.retry!.delayAfter(error, last, hops) : undefined;
    if (delayMs === undefined || this.#isOver) return this.fail(error, cancels);
    router.withdraw(last);
    pending.delete(this.id);
    this.id = this.parts.nextId(last.envelope.replyTo!.callback);
    pending.add(this);
    this.#ended = undefined;
    const replyTo = new ReplyTo({ ...last.envelope.replyTo!, id: this.id });
    const { service, node } = last.addressedTo;
    const tryAgain = (): void => {
      const destination = router.routes.get(this.route).unicast(service, node);
      const copy = new RoutedCopy(
        new Envelope({ ...last.envelope, replyTo }),
        destination,
        this,
        last.attempt + 1,
      );
      copy.wasLost = false;
      copy.avoids = this.retry!.tried;
      counters.retries++;
      router.send((this.#copy = copy));
    };
    this.#nextTry = clock.after(delayMs, tryAgain);
  }

  #explain(code: KinoErrorCode, message: string, cause: unknown): KinoError {
    const copy = this.#copy;
    const node = (copy?.id ? copy.link?.peer.id : undefined) ?? this.parts.nodeId;
    const mayHaveRun = copy?.mayHaveRun ?? false;
    return new KinoError(code, message, { route: routeName(this.route), node, mayHaveRun, cause });
  }

  #classOf(type: string | undefined): MessageClass | undefined {
    if (type === undefined) return undefined;
    return this.expect.find((candidate) => routeOfClass(candidate) === type) ?? classOfRoute(type);
  }

  #branchEnded(branch: string): void {
    const { branch: root, callback } = this.#copy!.envelope.replyTo!;
    if (!(this.#ended ??= new EndedBranches(root)).add(branch)) return;
    if (this.observer.ended) {
      this.#end(false);
      return this.observer.ended();
    }
    const expected = callback.expect.map(quoted).join(' or ');
    const message = `Every branch of the flow from ${quoted(this.route)} ended without producing ${expected}.`;
    this.fail(this.#explain('FLOW_ENDED', message, undefined), false);
  }

  #countAhead(link: Link, { payload }: Reply): void {
    const stream = (this.#stream ??= new StreamWindow(link));
    // Its replica is judged by how the stream ends, and not by its first value.
    this.#copy!.isJudged = true;
    if (stream.valuesAhead >= STREAM_WINDOW.values || stream.bytesAhead >= STREAM_WINDOW.bytes) {
      throw new ProtocolError('a stream overran its window');
    }
    stream.valuesAhead++;
    stream.bytesAhead += payload.size;
  }

  #end(cancels: boolean, error?: KinoError): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.span?.end(error, this.#copy?.service, Boolean(this.#copy?.id));
    this.parts.pending.delete(this.id);
    this.#stopWatchingSignal?.();
    this.#nextTry?.cancel();
    this.#upload?.writer.stop();
    const copy = this.#copy;
    // A gateway may wait on a later step of a flow, which runs to its end whoever waits.
    if (!copy || copy.envelope.hops > 0) return;
    const isRunning = this.#stream !== undefined || (copy.state === 'linked' && copy.id > 0);
    if (cancels && isRunning) copy.link!.cancel(copy.id);
    const { balancer } = this.parts.router;
    if (this.#stream) {
      copy.isJudged = false;
      balancer.judge(copy, error?.code === 'CANCELLED' ? undefined : error?.code);
    } else if (cancels && isRunning) {
      // A caller that gives up unanswered may have a timeout of its own, such as RxJS's.
      balancer.judge(copy, error?.code ?? 'CANCELLED');
    }
    this.parts.router.withdraw(copy);
  }
}
