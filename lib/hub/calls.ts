import type { Link } from '../link/link.js';
import { WHOLE } from '../message/branch.js';
import { Call, type Callback, type Envelope, type Reply } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { routeOfClass, type MessageClass } from '../message/message-class.js';
import { inPartition, quoted, routeName } from '../message/route.js';
import type { Lane } from '../router/lane.js';
import type { Draft, Post } from '../router/post.js';
import type { Timer } from '../runtime/clock.js';
import { Ledger } from '../runtime/ledger.js';
import { PendingCall, type CallObserver } from './call.js';

/** What a caller waits for: the handler's values, its first, its end, or one of these messages. */
export type Wish = 'stream' | 'value' | 'receipt' | readonly MessageClass[];

const NO_CLASSES: readonly MessageClass[] = [];

const LONGEST_WAIT_MS = 1_000;

/** The requests that this node waits for. Each is settled exactly once. */
export class Calls {
  readonly #timeoutMs: number;
  readonly #pending = new Ledger<PendingCall>();
  /** By codec, then by wish. A link sends a callback only when it is not the one before. */
  readonly #callbacks = new Map<string, Map<string, Callback>>();
  #lastId = 0;
  /** One timer serves every deadline: a timer for each call costs a tenth of its time. */
  #timer: Timer | undefined;
  #timerDue = Infinity;

  constructor(
    readonly post: Post,
    timeoutMs: number,
  ) {
    this.#timeoutMs = timeoutMs;
  }

  get size(): number {
    return this.#pending.size;
  }

  /** The observer may hear of a failure before this returns. */
  start(draft: Draft, wish: Wish, observer: CallObserver): PendingCall {
    const { post } = this;
    const { options } = draft;
    const route = inPartition(draft.route, options.partition);
    const { timeoutMs = wish === 'receipt' ? Infinity : this.#timeoutMs, signal } = options;
    const expect = typeof wish === 'string' ? NO_CLASSES : wish;
    const callback = this.#callbackFor(post.codecs.forRoute(route), wish);
    const call = new PendingCall(this, this.nextId(), route, expect, observer);
    post.monitor.counters.calls++;
    const kind = wish === 'receipt' ? 'unicast' : 'request';
    const span = (call.span = post.tracer?.sending(routeName(route), kind));
    if (signal) {
      const cancel = (): void =>
        call.giveUp('CANCELLED', `The call of ${quoted(route)} was cancelled.`, signal.reason);
      if (signal.aborted) return (cancel(), call);
      call.stopWatchingSignal = post.signals.watch(signal, cancel);
    }
    let envelope: Envelope;
    try {
      const expiry = post.deadlineIn(timeoutMs);
      envelope = post.seal(
        span ? { ...draft, trace: span.trace } : draft,
        expiry,
        new Call({ callback, id: call.id, branch: WHOLE, expiry }),
      );
    } catch (error) {
      call.fail(error as KinoError);
      return call;
    }
    post.onSend?.(envelope, kind);
    call.timeoutMs = timeoutMs;
    call.parcel = post.router.parcel(
      envelope,
      post.router.routes.get(route).unicast(options.to, options.node),
      call,
    );
    return this.#send(call);
  }

  /** Waits on behalf of a caller beyond a relay. The envelope's call has an id from `nextId`. */
  forward(envelope: Envelope, lane: Lane, attempt: number, observer: CallObserver): PendingCall {
    const call = new PendingCall(this, envelope.call!.id, envelope.route, NO_CLASSES, observer);
    call.parcel = this.post.router.parcel(envelope, lane, call);
    call.parcel.attempt = attempt;
    return this.#send(call);
  }

  nextId(): number {
    return ++this.#lastId;
  }

  replied(link: Link, reply: Reply): void {
    const call = this.#pending.get(reply.callId);
    if (call) return call.receive(link, reply);
    const { monitor } = this.post;
    if (reply.ended === undefined) monitor.counters.lateReplies++;
    // A later step has failed, and the caller that would have heard of it has moved on.
    if (reply.failure && reply.failure.hops > 0) {
      const { code, message, about, ...facts } = reply.failure;
      const error = new KinoError(code, message, facts);
      monitor.deadLetter(error, facts.route, () => ({ ...about, message: undefined }));
    }
  }

  /** The router knows nothing of a stream that has returned its credit. */
  closed(link: Link, reason: string): void {
    for (const call of this.#pending.values()) {
      if (call.streamsOn !== link) continue;
      call.giveUp(
        'PEER_LOST',
        `Lost ${link.peer.id} while it streamed ${quoted(call.route)}: ${reason}.`,
      );
    }
  }

  remove(call: PendingCall): void {
    this.#pending.delete(call.id);
  }

  failAll({ code, message }: KinoError): void {
    for (const call of this.#pending.values()) call.giveUp(code, message);
    if (this.#pending.size === 0) this.#wakeAt(Infinity);
  }

  #send(call: PendingCall): PendingCall {
    const parcel = call.parcel!;
    call.deadline = parcel.envelope.call!.expiry;
    this.#pending.add(call);
    if (call.deadline < this.#timerDue) this.#wakeAt(call.deadline);
    this.post.router.send(parcel);
    return call;
  }

  #callbackFor(codec: string, wish: Wish): Callback {
    let callbacks = this.#callbacks.get(codec);
    if (!callbacks) this.#callbacks.set(codec, (callbacks = new Map()));
    const key = keyOf(wish);
    let callback = callbacks.get(key);
    if (!callback) {
      const { id: node, maxMessageBytes: maxBytes } = this.post;
      const expect = typeof wish === 'string' ? [] : wish.map(routeOfClass);
      callback = {
        node,
        address: '',
        expect,
        wants: typeof wish === 'string' ? wish : 'message',
        codec,
        maxBytes,
      };
      callbacks.set(key, callback);
    }
    return callback;
  }

  #wakeAt(due: number): void {
    const { clock } = this.post;
    this.#timer?.cancel();
    // An idle node's timer must not keep the process alive for long.
    if (due < Infinity) due = Math.min(due, clock.now() + LONGEST_WAIT_MS);
    this.#timerDue = due;
    // Replies that came in time, while this event loop was blocked, are read first.
    const expire = (): void => clock.nextTurn(this.#expire);
    this.#timer = due === Infinity ? undefined : clock.after(due - clock.now(), expire);
  }

  readonly #expire = (): void => {
    const now = this.post.clock.now();
    let next = Infinity;
    this.#wakeAt(Infinity);
    for (const call of this.#pending.values()) {
      if (call.deadline > now) next = Math.min(next, call.deadline);
      else call.expire();
    }
    // Each pass reads every call, so passes grow rarer as the calls grow in number.
    const due = Math.max(next, now + 1 + this.#pending.size / 1000);
    if (due < this.#timerDue && this.#pending.size > 0) this.#wakeAt(due);
  };
}

function keyOf(wish: Wish): string {
  if (typeof wish === 'string') return wish;
  return wish.length === 1 ? routeOfClass(wish[0]) : wish.map(routeOfClass).join();
}
