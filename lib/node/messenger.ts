import { Call, type CallObserver } from '../core/calls/call.js';
import type { Forwarding, Wanted } from '../core/calls/calls.js';
import { StreamReader } from '../core/calls/stream-reader.js';
import { declaredReplies } from '../core/message/declared-reply.js';
import {
  Envelope,
  type Callback,
  type Distribution,
  type Message,
} from '../core/message/envelope.js';
import type { KinoError } from '../core/message/kino-error.js';
import { routeOfMessage, type MessageClass } from '../core/message/message-class.js';
import type { Setback } from '../core/message/outcome.js';
import type { SendKind } from '../core/monitoring/telemetry.js';
import type { Core } from '../core/plugin.js';
import type { Publication } from '../core/router/fan-out.js';
import { refuse } from '../core/runtime/checks.js';
import { checkCallOptions, type CallOptions } from './message-options.js';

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

/** How all that stands on a node sends through it: `MessageHub`, `ClientKino`, features and tools. */
export class Messenger {
  constructor(private readonly core: Core) {}

  /** Throws a `KinoError` if the message cannot be sent. */
  encode(message: Message): Envelope {
    return this.core.encoder.encode(message, Infinity);
  }

  call(message: Message, wanted: Wanted, observer: CallObserver): Call {
    return this.core.calls.start(message, wanted, observer);
  }

  /** Resolves when the message has come as far as its options ask. */
  tell(message: Message, distribution: Distribution): Promise<void> {
    return this.core.oneWay.send(message, distribution);
  }

  /** Sends an encoded message as a call of this node's. */
  forward(forwarding: Forwarding, observer: CallObserver): Call {
    return this.core.calls.forward(forwarding, observer);
  }

  nextSerial(): number {
    return this.core.encoder.nextSerial();
  }

  storedCallback(round: number): Callback {
    return this.core.calls.storedCallback(round);
  }

  /** Whether telemetry or a test wants to hear of each message that is sent. */
  get isRecording(): boolean {
    return this.core.sendObservers.length > 0;
  }

  /** Sends an encoded message one way. It takes its place in this node's order, whoever encoded it. */
  publish(publication: Publication): void {
    const { encoder, publisher } = this.core;
    const envelope = new Envelope(publication.envelope, encoder.nextSerial());
    publisher.publish({ ...publication, envelope });
  }

  /** Tells the plug-ins of a step that another node in this process has failed to pass on. */
  stepLost(setback: Setback<Envelope>): void {
    for (const plugin of this.core.plugins) plugin.stepLost?.(setback);
  }

  /** Tells telemetry of a message that leaves in another way than `call` or `publish`. */
  recordSent(envelope: Envelope, kind: SendKind): void {
    for (const observe of this.core.sendObservers) observe(envelope, kind);
  }

  /** Resolves to the first answer to a message that is ready to go. */
  ask(message: Message, wanted: Wanted): Promise<unknown> {
    return new Promise((resolve, reject) =>
      this.call(message, wanted, new Settler(resolve, reject)),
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
      const call = this.call(compose(instance, checkCallOptions(given)), wanted, {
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
      return this.tell(toMessage(instance, checkCallOptions(given)), distribution);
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
