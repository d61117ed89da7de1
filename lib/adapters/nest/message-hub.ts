import type { Observable } from 'rxjs';
import type { ScheduleHandle, ScheduleOptions } from '../../core/calls/schedules.js';
import { checkParent, DELIVERY_OPTION_CHECKS } from '../../core/message/call-options.js';
import type {
  DeclaresReply,
  ReplyOf,
  UndeclaredMessage,
} from '../../core/message/declared-reply.js';
import type { MessageClass } from '../../core/message/message-class.js';
import { inPartition } from '../../core/message/route.js';
import type { KinoEvents } from '../../core/monitoring/events.js';
import { label, milliseconds, oneOf, options as checkOptions } from '../../core/runtime/checks.js';
import type { KinoNode } from '../../node/kino-node.js';
import { type CallOptions } from '../../node/message-options.js';
import { compose } from '../../node/messenger.js';
import { type Expectation } from '../../node/messenger.js';
import { type Expected } from '../../node/messenger.js';
import { type OneWayOptions } from '../../node/messenger.js';
import { type RequestOptions } from '../../node/messenger.js';
import { MayGoUnawaited } from './behind-proxies.js';
import { routeOf } from './patterns.js';

export interface ObserveOptions {
  /** Hears only what is sent to this partition. */
  partition?: string;
}

const checkObserveOptions = checkOptions({ partition: label });
const checkScheduleOptions = checkOptions({
  delayMs: milliseconds(0),
  everyMs: milliseconds(1),
  distribution: oneOf('unicast', 'emit', 'broadcast'),
  parent: checkParent,
  ...DELIVERY_OPTION_CHECKS,
});

/** Sends typed messages, with promises. `KinoModule` provides it. */
export class MessageHub {
  readonly #node: KinoNode;

  /** @internal */
  constructor(node: KinoNode) {
    this.#node = node;
  }

  /**
   * Resolves to the reply that the message's class declares with `Expects` or `Returns`. Rejects with
   * a `KinoError`.
   */
  request<Reply>(
    message: DeclaresReply<Reply>,
    options?: CallOptions & { expect?: never },
  ): Promise<Reply>;
  /** For a union of messages that declare different replies. */
  request<M extends DeclaresReply>(
    message: M,
    options?: CallOptions & { expect?: never },
  ): Promise<ReplyOf<M>>;
  /** Waits for only some of the messages that the class `Expects`. */
  request<
    M extends DeclaresReply<object, 'flow'>,
    const E extends Expectation<ReplyOf<M> & object>,
  >(message: M, options: RequestOptions<E> & { expect: E }): Promise<Expected<E>>;
  /**
   * Starts a flow, and resolves to the first message of an expected class that any step produces.
   * Rejects with a `KinoError`.
   */
  request<const E extends Expectation>(
    message: UndeclaredMessage,
    options: RequestOptions<E> & { expect: E },
  ): Promise<Expected<E>>;
  /** Resolves to what the handler returns. Rejects with a `KinoError`. */
  request<Result = unknown>(message: UndeclaredMessage, options?: CallOptions): Promise<Result>;
  request(message: object, given?: RequestOptions): Promise<unknown> {
    return this.#node.messenger.request(message, given);
  }

  /** The handler's values, which it produces only as fast as they are taken. */
  stream<Value>(message: DeclaresReply<Value>, options?: CallOptions): AsyncIterableIterator<Value>;
  stream<M extends DeclaresReply>(
    message: M,
    options?: CallOptions,
  ): AsyncIterableIterator<ReplyOf<M>>;
  stream<Value = unknown>(
    message: UndeclaredMessage,
    options?: CallOptions,
  ): AsyncIterableIterator<Value>;
  stream(message: object, options?: CallOptions): AsyncIterableIterator<unknown> {
    return this.#node.messenger.stream(message, options);
  }

  /** To one handler. Resolves when the message has left, or with `receipt` when it is finished. */
  @MayGoUnawaited
  sendOneWay(message: object, given?: OneWayOptions): Promise<void> {
    return this.#node.messenger.send(message, 'unicast', given);
  }

  /** To one replica of each service that listens. Await it to go at their pace. */
  @MayGoUnawaited
  emit(message: object, options?: OneWayOptions): Promise<void> {
    return this.#node.messenger.send(message, 'emit', options);
  }

  /** To every handler on every node. Await it to go at their pace. */
  @MayGoUnawaited
  broadcast(message: object, options?: OneWayOptions): Promise<void> {
    return this.#node.messenger.send(message, 'broadcast', options);
  }

  /**
   * The events and broadcasts of a message class, or of a pattern, which may have wildcards. Every
   * replica that observes gets them. The route is announced only while the Observable is subscribed.
   */
  observe<T extends object>(type: MessageClass<T>, options?: ObserveOptions): Observable<T>;
  observe<T = unknown>(pattern: unknown, options?: ObserveOptions): Observable<T>;
  observe(what: unknown, options: ObserveOptions = {}): Observable<unknown> {
    const route = inPartition(
      routeOf(what),
      checkObserveOptions(options, 'observe options').partition,
    );
    return this.#node.subscriptions.observe(
      route,
      typeof what === 'function' ? (what as MessageClass) : undefined,
    );
  }

  /** Sends a message later, once or again and again. Throws if it cannot be encoded or held. */
  schedule(message: object, given: ScheduleOptions): ScheduleHandle {
    const { delayMs, everyMs, distribution, ...options } = checkScheduleOptions(
      given,
      'schedule options',
    );
    if ((delayMs ?? everyMs) === undefined)
      throw new TypeError('schedule needs "delayMs", "everyMs" or both.');
    return this.#node.core.schedules.add(compose(message, options), {
      delayMs,
      everyMs,
      distribution,
    });
  }

  /** Listens to this app's node. Returns a function that stops listening. */
  on<Name extends keyof KinoEvents>(event: Name, listener: KinoEvents[Name]): () => void {
    return this.#node.listeners.add(event, listener);
  }
}
