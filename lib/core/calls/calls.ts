import { signedCallback } from '../access/signatures.js';
import type { Link, ReplySink } from '../link/link.js';
import { WHOLE } from '../message/branch.js';
import {
  Envelope,
  FIRST_FLOW_ID,
  ReplyTo,
  type Callback,
  type Message,
  type Reply,
} from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { routeOfClass, type MessageClass } from '../message/message-class.js';
import { inPartition, quoted, routeName } from '../message/route.js';
import type { Span } from '../monitoring/telemetry.js';
import type { Destination } from '../router/destination.js';
import type { Timer } from '../runtime/clock.js';
import { IdTable } from '../runtime/id-table.js';
import { Call, type CallObserver, type CallParts } from './call.js';

/** What a caller waits for: the handler's values, its first, its end, or one of these messages. */
export type Wanted = 'stream' | 'value' | 'receipt' | readonly MessageClass[];

const NO_CLASSES: readonly MessageClass[] = [];
/** The timer for deadlines is never set further ahead, so that it cannot keep an idle process alive. */
const LONGEST_WAIT_MS = 1_000;

/** An encoded message that this node sends on behalf of the node that made it. */
export interface Forwarding {
  /** The call waits for what the caller in its `replyTo` wants, unless it is `stored`. */
  readonly envelope: Envelope;
  readonly destination: Destination;
  readonly attempt: number;
  /** For a stored message, the callback of its caller. `Calls.storedCallback` makes one. */
  readonly stored?: Callback;
  /** The job that has the message, if it came on a link. */
  readonly job?: object;
  readonly span?: Span | undefined;
}

/** The requests that this node waits for: it starts them, gives them their replies, and times them. */
export class Calls implements ReplySink {
  readonly #parts: CallParts;
  readonly #pending = new IdTable<Call>();
  /**
   * By codec, then by what is wanted. Calls of one kind share one object, because a link leaves out a
   * callback that is the same object as its channel's previous one.
   */
  readonly #callbacks = new Map<string, Map<string, Callback>>();
  /** This node's stand-in for the callback of each caller that it forwards for. */
  readonly #standIns = new WeakMap<Callback, Callback>();
  #lastId = 0;
  /** One timer serves every deadline: a timer for each call costs a tenth of its time. */
  #timer: Timer | undefined;
  #timerDue = Infinity;

  constructor(parts: Omit<CallParts, 'pending' | 'nextId'>) {
    this.#parts = {
      ...parts,
      pending: this.#pending,
      nextId: (callback) => this.#nextId(callback),
    };
  }

  get size(): number {
    return this.#pending.size;
  }

  get(id: number): Call | undefined {
    return this.#pending.get(id);
  }

  /** The observer may hear of a failure before this returns. */
  start(message: Message, wanted: Wanted, observer: CallObserver): Call {
    const { encoder, codecs, counters, router, tracer, sendObservers, limits, plugins } =
      this.#parts;
    const { partition, parent, signal, to, node } = message.options;
    const route = inPartition(message.route, partition);
    const expect = typeof wanted === 'string' ? NO_CLASSES : wanted;
    const callback = this.#callbackFor(codecs.forRoute(route), wanted);
    const kind = wanted === 'receipt' ? 'unicast' : 'request';
    const span = tracer.isOn ? tracer.sending(routeName(route), kind, parent) : undefined;
    const call = new Call(this.#parts, this.#nextId(callback), route, expect, observer, span);
    counters.calls++;
    for (const plugin of plugins)
      message = plugin.callStarting?.(call, message, callback) ?? message;
    if (signal && !call.isOver) call.obey(signal);
    if (call.isOver) return call;
    const { timeoutMs = wanted === 'receipt' ? Infinity : limits.timeoutMs } = message.options;
    const expiry = encoder.deadlineIn(timeoutMs);
    let envelope: Envelope;
    try {
      const replyTo = new ReplyTo({ callback, id: call.id, branch: WHOLE, expiry });
      const traced = span ? { ...message, trace: span.trace } : message;
      envelope = encoder.encode(traced, expiry, replyTo);
    } catch (error) {
      call.fail(error as KinoError);
      return call;
    }
    for (const observe of sendObservers) observe(envelope, kind);
    if (expiry < this.#timerDue) this.#wakeAt(expiry);
    call.send(envelope, router.routes.get(route).unicast(to, node), timeoutMs);
    return call;
  }

  /** The replies come to this node, since the first caller may be gone or out of their reach. */
  forward(forwarding: Forwarding, observer: CallObserver): Call {
    const { envelope, destination, attempt, stored, job, span } = forwarding;
    const { encoder, counters, plugins } = this.#parts;
    const { callback: callers, branch = WHOLE, expiry = Infinity } = envelope.replyTo ?? {};
    const callback = stored ?? this.#standInFor(callers!);
    const id = this.#nextId(callback);
    const call = new Call(this.#parts, id, envelope.route, NO_CLASSES, observer, span);
    if (!job) counters.calls++;
    else for (const plugin of plugins) plugin.callForwarding?.(call, job);
    if (expiry < this.#timerDue) this.#wakeAt(expiry);
    const replyTo = new ReplyTo({ callback, id, branch, expiry });
    const own = new Envelope(envelope, encoder.nextSerial(), replyTo);
    call.send(own, destination, Infinity, attempt);
    return call;
  }

  /** The callback of this node's calls that deliver stored messages, and wait for their receipts. */
  storedCallback(round: number): Callback {
    return { ...this.#callbackFor('json', 'receipt'), round };
  }

  /**
   * Any node may answer a flow, and only its number shows that the node was given a step of it. So
   * that number has 40 random bits, above 12 that count up for the sake of `IdTable`. Other calls only
   * count up, since only their own link can answer them.
   */
  #nextId({ wants }: Callback): number {
    const id = ++this.#lastId;
    if (wants !== 'message') return id;
    return FIRST_FLOW_ID + Math.floor(this.#parts.random() * 2 ** 40) * 2 ** 12 + (id & 0xfff);
  }

  replied(link: Link, reply: Reply): void {
    const call = this.#pending.get(reply.callId);
    if (call?.mayBeAnsweredOn(link)) return call.receive(link, reply);
    const { counters, deadLetters } = this.#parts;
    if (reply.ended === undefined) counters.lateReplies++;
    // A later step has failed, and the caller that would have heard of it has moved on.
    if (reply.failure && reply.failure.hops > 0) {
      const { code, message, about, ...facts } = reply.failure;
      const error = new KinoError(code, message, facts);
      deadLetters.reportFacts(error, facts.route, about ?? {});
    }
  }

  /**
   * Fails the streams on a closed link. The router cannot: it forgot their copies at their first
   * value.
   */
  closed(link: Link, reason: string): void {
    for (const call of this.#pending.values()) {
      if (call.streamsOn !== link) continue;
      call.giveUp(
        'PEER_LOST',
        `Lost ${link.peer.id} while it streamed ${quoted(call.route)}: ${reason}.`,
      );
    }
  }

  failAll({ code, message }: KinoError): void {
    for (const call of this.#pending.values()) call.giveUp(code, message);
    if (this.#pending.size === 0) this.#wakeAt(Infinity);
  }

  #callbackFor(codec: string, wanted: Wanted): Callback {
    let callbacks = this.#callbacks.get(codec);
    if (!callbacks) this.#callbacks.set(codec, (callbacks = new Map()));
    const key = keyOf(wanted);
    let callback = callbacks.get(key);
    if (!callback) {
      const { nodeId: node, limits, router } = this.#parts;
      const expect = typeof wanted === 'string' ? [] : wanted.map(routeOfClass);
      const fields: Callback = {
        node,
        address: '',
        expect,
        wants: typeof wanted === 'string' ? wanted : 'message',
        codec,
        maxBytes: limits.maxMessageBytes,
      };
      callbacks.set(key, (callback = signedCallback(fields, router.access.credential)));
    }
    return callback;
  }

  #standInFor(callers: Callback): Callback {
    const { nodeId: node, limits, router } = this.#parts;
    const maxBytes = Math.min(callers.maxBytes, limits.maxMessageBytes);
    const own =
      this.#standIns.get(callers) ??
      signedCallback({ ...callers, node, address: '', maxBytes }, router.access.credential);
    this.#standIns.set(callers, own);
    return own;
  }

  #wakeAt(due: number): void {
    const { clock } = this.#parts;
    this.#timer?.cancel();
    if (due < Infinity) due = Math.min(due, clock.now() + LONGEST_WAIT_MS);
    this.#timerDue = due;
    // Replies that came in time, while this event loop was blocked, are read first.
    const expire = (): void => clock.nextTurn(this.#expire);
    this.#timer = due === Infinity ? undefined : clock.after(due - clock.now(), expire);
  }

  readonly #expire = (): void => {
    const now = this.#parts.clock.now();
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

function keyOf(wanted: Wanted): string {
  if (typeof wanted === 'string') return wanted;
  return wanted.length === 1 ? routeOfClass(wanted[0]) : wanted.map(routeOfClass).join();
}
