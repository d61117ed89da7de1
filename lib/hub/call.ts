import { ProtocolError } from '../link/bytes.js';
import type { Link } from '../link/link.js';
import { EndedBranches } from '../message/branch.js';
import { STREAM_WINDOW, type Reply } from '../message/envelope.js';
import { amend, KinoError, type KinoErrorCode } from '../message/kino-error.js';
import { classOfRoute, routeOfClass, type MessageClass } from '../message/message-class.js';
import { quoted, routeName } from '../message/route.js';
import type { Span } from '../observe/telemetry.js';
import type { Parcel, Watcher } from '../router/parcel.js';
import type { Calls } from './calls.js';

/** Hears how a request goes: any number of values, the last one marked; or a failure. */
export interface CallObserver {
  /** An observer of a stream owes `call.took(reply)` for each value that is not the last. */
  value(value: unknown, reply: Reply, call: PendingCall): void;
  failed(error: KinoError, hasExpired?: boolean): void;
  /** Whether `value` is to get every reply undecoded, failures too. */
  readonly isRaw?: boolean;
  /** The receiver has finished the message. */
  finished?(call: PendingCall): void;
  /** Every branch of the flow has ended without an answer. Without this method, that is a failure. */
  ended?(): void;
}

/** What a stream's reader has been sent and not given credit for, and how much of that it has taken. */
class StreamWindow {
  valuesAhead = 0;
  bytesAhead = 0;
  valuesTaken = 0;
  bytesTaken = 0;

  constructor(readonly link: Link) {}
}

/** A request whose caller is waiting. */
export class PendingCall implements Watcher {
  /** For the first response. */
  deadline = Infinity;
  timeoutMs = Infinity;
  parcel: Parcel | undefined;
  span: Span | undefined;
  stopWatchingSignal: (() => void) | undefined;
  #isOver = false;
  #stream: StreamWindow | undefined;
  #ended: EndedBranches | undefined;

  constructor(
    private readonly calls: Calls,
    readonly id: number,
    readonly route: string,
    private readonly expect: readonly MessageClass[],
    private readonly observer: CallObserver,
  ) {}

  /** The link that its stream comes on, once a value has. */
  get streamsOn(): Link | undefined {
    return this.#stream?.link;
  }

  readonly needsAcknowledgement = false;

  progressed(): void {}

  finished(): void {
    if (!this.#isOver) this.observer.finished?.(this);
  }

  failed(parcel: Parcel, error: KinoError): void {
    if (this.#isOver) this.calls.post.deadLetter(error, parcel.envelope, parcel.service);
    else this.fail(error);
  }

  receive(link: Link, reply: Reply): void {
    const { payload, type, failure, isLast, ended } = reply;
    if (ended !== undefined) return this.#branchEnded(ended);
    if (!isLast) this.#countAhead(link, reply);
    let value: unknown;
    if (!this.observer.isRaw) {
      try {
        value = this.calls.post.codecs.decode(payload, type ?? this.route, this.#classOf(type));
      } catch (error) {
        const facts = { route: routeName(this.route), node: link.peer.id, mayHaveRun: true };
        return this.fail(amend(error as KinoError, facts));
      }
      if (failure) {
        const { code, message, route, node, mayHaveRun } = failure;
        return this.fail(
          new KinoError(code, message, { route, node, mayHaveRun, details: value }),
          false,
        );
      }
    }
    if (isLast) this.#end(false);
    this.observer.value(value, reply, this);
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
    stream.link.pull(this.parcel!.id, stream.valuesTaken, stream.bytesTaken);
    stream.valuesAhead -= stream.valuesTaken;
    stream.bytesAhead -= stream.bytesTaken;
    stream.valuesTaken = stream.bytesTaken = 0;
  }

  /** Stops waiting, and tells the observer nothing. */
  cancel(): void {
    this.#end(true);
  }

  expire(): void {
    const message = `No response to ${quoted(this.route)} within timeoutMs (${this.timeoutMs}).`;
    this.fail(this.#explain('TIMEOUT', message, undefined), true, true);
  }

  /** Fails for a reason that arose on this node. */
  giveUp(code: KinoErrorCode, message: string, cause?: unknown): void {
    this.fail(this.#explain(code, message, cause));
  }

  fail(error: KinoError, cancels = true, hasExpired = false): void {
    if (this.#isOver) return;
    this.#end(cancels, error);
    this.calls.post.monitor.counters.failedCalls++;
    this.observer.failed(error, hasExpired);
  }

  #explain(code: KinoErrorCode, message: string, cause: unknown): KinoError {
    const { parcel } = this;
    const node = (parcel?.id ? parcel.link?.peer.id : undefined) ?? this.calls.post.id;
    const mayHaveRun = parcel?.mayHaveRun ?? false;
    return new KinoError(code, message, { route: routeName(this.route), node, mayHaveRun, cause });
  }

  #classOf(type: string | undefined): MessageClass | undefined {
    if (type === undefined) return undefined;
    return this.expect.find((candidate) => routeOfClass(candidate) === type) ?? classOfRoute(type);
  }

  #branchEnded(branch: string): void {
    const { branch: root, callback } = this.parcel!.envelope.call!;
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
    if (stream.valuesAhead >= STREAM_WINDOW.values || stream.bytesAhead >= STREAM_WINDOW.bytes) {
      throw new ProtocolError('a stream overran its window');
    }
    stream.valuesAhead++;
    stream.bytesAhead += payload.size;
    this.deadline = Infinity;
  }

  #end(cancels: boolean, error?: KinoError): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.span?.end(error);
    this.calls.remove(this);
    this.stopWatchingSignal?.();
    const { parcel } = this;
    // A relay may wait on a later step of a flow, which runs to its end whoever waits.
    if (!parcel || parcel.envelope.hops > 0) return;
    const isRunning = this.#stream !== undefined || (parcel.state === 'given' && parcel.id > 0);
    if (cancels && isRunning) parcel.link!.cancel(parcel.id);
    this.calls.post.router.withdraw(parcel);
  }
}
