import { ProtocolError } from '../link/bytes.js';
import type { Link } from '../link/link.js';
import { STREAM_WINDOW, type Reply } from '../message/envelope.js';
import { amend, KinoError, type KinoErrorCode } from '../message/kino-error.js';
import { classOfRoute, routeOfClass, type MessageClass } from '../message/message-class.js';
import { routeName } from '../message/route.js';
import type { Parcel, Watcher } from '../router/parcel.js';
import type { Calls } from './calls.js';

/** Hears how a request goes: any number of values, the last one marked; or a failure. */
export interface CallObserver {
  /** An observer of a stream owes `call.took(reply)` for each value that is not the last. */
  value(value: unknown, reply: Reply, call: PendingCall): void;
  failed(error: KinoError): void;
}

/** A request whose caller is waiting. */
export class PendingCall implements Watcher {
  /** For the first response. */
  deadline = Infinity;
  timeoutMs = Infinity;
  parcel: Parcel | undefined;
  /** The link that its stream comes on, once a value has. */
  streamsOn: Link | undefined;
  stopWatchingSignal: (() => void) | undefined;
  #isOver = false;
  /** Values that have come and are not pulled yet, and those among them that have been taken. */
  #valuesAhead = 0;
  #bytesAhead = 0;
  #valuesTaken = 0;
  #bytesTaken = 0;

  constructor(
    private readonly calls: Calls,
    readonly id: number,
    readonly route: string,
    private readonly expect: readonly MessageClass[],
    private readonly observer: CallObserver,
  ) {}

  given(): void {}

  failed(_: Parcel, error: KinoError): void {
    this.fail(error);
  }

  receive(link: Link, reply: Reply): void {
    const { payload, type, failure, isLast } = reply;
    if (!isLast) this.#countAhead(link, reply);
    let value: unknown;
    try {
      const expected = type && this.expect.find((candidate) => routeOfClass(candidate) === type);
      const messageClass = type ? expected || classOfRoute(type) : undefined;
      value = this.calls.post.codecs.decode(payload, type ?? this.route, messageClass);
    } catch (error) {
      const facts = { route: routeName(this.route), node: link.peer.id, mayHaveRun: true };
      return this.fail(amend(error as KinoError, facts));
    }
    if (failure) {
      const { code, message, route, node, mayHaveRun } = failure;
      const error = new KinoError(code, message, { route, node, mayHaveRun, details: value });
      return this.fail(error, false);
    }
    if (isLast) this.#end(false);
    this.observer.value(value, reply, this);
  }

  /** The reader has taken a value. Credit goes back half a window at a time. */
  took({ payload }: Reply): void {
    this.#valuesTaken++;
    this.#bytesTaken += payload.size;
    const isDue =
      this.#valuesTaken >= STREAM_WINDOW.values / 2 || this.#bytesTaken >= STREAM_WINDOW.bytes / 2;
    if (!isDue || this.#isOver) return;
    this.streamsOn!.pull(this.parcel!.id, this.#valuesTaken, this.#bytesTaken);
    this.#valuesAhead -= this.#valuesTaken;
    this.#bytesAhead -= this.#bytesTaken;
    this.#valuesTaken = this.#bytesTaken = 0;
  }

  /** Stops waiting, and tells the observer nothing. */
  cancel(): void {
    this.#end(true);
  }

  /** Fails for a reason that arose on this node. */
  giveUp(code: KinoErrorCode, message: string, cause?: unknown): void {
    const { parcel } = this;
    const node = (parcel?.id ? parcel.link?.peer.id : undefined) ?? this.calls.post.id;
    const mayHaveRun = parcel?.mayHaveRun ?? false;
    this.fail(
      new KinoError(code, message, { route: routeName(this.route), node, mayHaveRun, cause }),
    );
  }

  fail(error: KinoError, cancels = true): void {
    if (this.#isOver) return;
    this.#end(cancels);
    this.calls.post.monitor.counters.failedCalls++;
    this.observer.failed(error);
  }

  #countAhead(link: Link, { payload }: Reply): void {
    if (this.#valuesAhead >= STREAM_WINDOW.values || this.#bytesAhead >= STREAM_WINDOW.bytes) {
      throw new ProtocolError('a stream overran its window');
    }
    this.#valuesAhead++;
    this.#bytesAhead += payload.size;
    this.deadline = Infinity;
    this.streamsOn = link;
  }

  #end(cancels: boolean): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.calls.remove(this);
    this.stopWatchingSignal?.();
    const { parcel } = this;
    if (!parcel) return;
    const isRunning = this.streamsOn !== undefined || (parcel.state === 'given' && parcel.id > 0);
    if (cancels && isRunning) parcel.link!.cancel(parcel.id);
    this.calls.post.router.withdraw(parcel);
  }
}
