import { checkCallOptions, type CallOptions } from '../message/call-options.js';
import { declaredReplies } from '../message/declared-reply.js';
import type { Distribution, Message } from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import { routeOfMessage, type MessageClass } from '../message/message-class.js';
import { refuse } from '../runtime/checks.js';
import type { CallObserver } from './call.js';
import type { Calls, Wanted } from './calls.js';
import type { OneWaySender } from './one-way.js';
import { StreamReader } from './stream-reader.js';

/** The message class that ends a flow, or several that each would. */
export type Expectation<T extends object = object> = MessageClass<T> | readonly MessageClass<T>[];

/** The union of the instances of the classes in `E`. */
export type Expected<E> = E extends readonly (infer Each)[]
  ? Expected<Each>
  : E extends MessageClass<infer Instance>
    ? Instance
    : never;

export interface RequestOptions<E extends Expectation = Expectation> extends CallOptions {
  /** The messages that end the flow. The first one produced goes straight to the caller. */
  expect?: E;
}

/** The options of `emit`, `broadcast` and `sendOneWay`. */
export type OneWayOptions = CallOptions;

/** Makes the message for an instance of a message class. A client adds options of its own here. */
export type Compose = (instance: object, options: CallOptions) => Message;

export const compose: Compose = (value, options) => ({
  route: routeOfMessage(value),
  value,
  options,
});

/** The promise-based calls that `MessageHub` and `ClientKino` both offer, with their options checked. */
export class Hub {
  constructor(
    private readonly calls: Calls,
    private readonly oneWay: OneWaySender,
  ) {}

  /** Resolves to the first answer to a message that is ready to go. */
  ask(message: Message, wanted: Wanted): Promise<unknown> {
    return new Promise((resolve, reject) =>
      this.calls.start(message, wanted, new Settler(resolve, reject)),
    );
  }

  request(
    instance: object,
    given: RequestOptions | undefined,
    toMessage = compose,
  ): Promise<unknown> {
    try {
      const { expect, ...options } = given === undefined ? NO_REQUEST_OPTIONS : given;
      const wanted =
        expect === undefined
          ? (declaredReplies(instance) ?? 'value')
          : typeof expect === 'function'
            ? [expect]
            : expect;
      if (!wanted?.length) refuse('expect', 'a message class, or a list of them', expect);
      return this.ask(toMessage(instance, checkCallOptions(options)), wanted);
    } catch (misuse) {
      return Promise.reject(misuse);
    }
  }

  stream<Value>(instance: object, given: CallOptions | undefined): AsyncIterableIterator<Value> {
    return new StreamReader((sink) => {
      const wanted = declaredReplies(instance) ?? 'stream';
      const call = this.calls.start(compose(instance, checkCallOptions(given)), wanted, {
        value(value, reply) {
          if (!reply.isLast) return sink.next(value as Value, () => call.took(reply));
          if (value !== undefined) sink.next(value as Value);
          sink.complete();
        },
        failed: (error) => sink.error(error),
      });
      return () => call.cancel();
    });
  }

  /**
   * This is not an `async` function, because the promise of one would be an unhandled rejection for a
   * caller that does not await it.
   */
  send(
    instance: object,
    distribution: Distribution,
    given: CallOptions | undefined,
    toMessage = compose,
  ): Promise<void> {
    try {
      return this.oneWay.send(toMessage(instance, checkCallOptions(given)), distribution);
    } catch (misuse) {
      return Promise.reject(misuse);
    }
  }
}

const NO_REQUEST_OPTIONS: RequestOptions = {};

class Settler implements CallObserver {
  constructor(
    readonly value: (value: unknown) => void,
    readonly failed: (error: KinoError) => void,
  ) {}
}
