import { checkCallOptions, type CallOptions } from '../message/call-options.js';
import type { Distribution } from '../message/envelope.js';
import { routeOfMessage } from '../message/message-class.js';
import type { KinoEvents } from '../observe/events.js';
import type { Listeners } from '../observe/monitor.js';
import type { Draft } from '../router/post.js';
import type { Calls } from './calls.js';
import { checkRequestOptions, observerFor, request, sendOneWay } from './sending.js';
import type { Expectation, Expected, RequestOptions } from './sending.js';
import { StreamReader } from './stream-reader.js';

/** Sends typed messages, with promises. `KinoModule` provides it. */
export class MessageHub {
  readonly #calls: Calls;
  readonly #listeners: Listeners;

  /** @internal */
  constructor(calls: Calls, listeners: Listeners) {
    this.#calls = calls;
    this.#listeners = listeners;
  }

  /**
   * Starts a flow, and resolves to the first message of an expected class that any step produces.
   * Rejects with a `KinoError`.
   */
  request<const E extends Expectation>(
    message: object,
    options: RequestOptions<E> & { expect: E },
  ): Promise<Expected<E>>;
  /** Resolves to what the handler returns. Rejects with a `KinoError`. */
  request<Result = unknown>(message: object, options?: CallOptions): Promise<Result>;
  async request(message: object, given?: RequestOptions): Promise<unknown> {
    const [wish, options] = checkRequestOptions(given);
    return await request(this.#calls, draftOf(message, options), wish);
  }

  /** The handler's values, which it produces only as fast as they are taken. */
  stream<Value = unknown>(message: object, options?: CallOptions): AsyncIterableIterator<Value> {
    return new StreamReader((sink) => {
      const draft = draftOf(message, checkCallOptions(options));
      const call = this.#calls.start(draft, 'stream', observerFor(sink));
      return () => call.cancel();
    });
  }

  /** To one handler. Resolves when the message has been given to its channel. */
  sendOneWay(message: object, options?: CallOptions): Promise<void> {
    return this.#send(message, 'unicast', options);
  }

  /** To one replica of each service that listens. Await it to go at their pace. */
  emit(message: object, options?: CallOptions): Promise<void> {
    return this.#send(message, 'emit', options);
  }

  /** To every handler on every node. Await it to go at their pace. */
  broadcast(message: object, options?: CallOptions): Promise<void> {
    return this.#send(message, 'broadcast', options);
  }

  /** Listens to this app's node. Returns a function that stops listening. */
  on<Name extends keyof KinoEvents>(event: Name, listener: KinoEvents[Name]): () => void {
    return this.#listeners.add(event, listener);
  }

  #send(message: object, distribution: Distribution, options?: CallOptions): Promise<void> {
    try {
      return sendOneWay(
        this.#calls.post,
        draftOf(message, checkCallOptions(options)),
        distribution,
      );
    } catch (misuse) {
      return Promise.reject(misuse);
    }
  }
}

function draftOf(message: object, options: CallOptions): Draft {
  return { route: routeOfMessage(message), value: message, options };
}
