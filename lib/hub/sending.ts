import { checkCallOptions, type CallOptions } from '../message/call-options.js';
import type { KinoError } from '../message/kino-error.js';
import type { MessageClass } from '../message/message-class.js';
import type { Draft } from '../router/post.js';
import { refuse } from '../runtime/checks.js';
import type { CallObserver } from './call.js';
import type { Calls, Wish } from './calls.js';
import type { StreamSink } from './stream-reader.js';

/** One message class or several: kino's callback points. */
export type Expectation = MessageClass | readonly MessageClass[];

/** The union of the instances of the classes in `E`. */
export type Expected<E> = E extends readonly (infer Each)[]
  ? Expected<Each>
  : E extends MessageClass<infer Message>
    ? Message
    : never;

export interface RequestOptions<E extends Expectation = Expectation> extends CallOptions {
  /** The messages that end the flow. The first one produced goes straight to the caller. */
  expect?: E;
}

/** The options of `emit`, `broadcast` and `sendOneWay`. */
export type OneWayOptions = CallOptions;

export function checkRequestOptions(given: RequestOptions | undefined): [Wish, CallOptions] {
  if (given === undefined) return ['value', checkCallOptions(given)];
  const { expect, ...options } = given;
  const wish = expect === undefined ? 'value' : typeof expect === 'function' ? [expect] : expect;
  if (!wish?.length) refuse('expect', 'a message class, or a list of them', expect);
  return [wish, checkCallOptions(options)];
}

export function request(calls: Calls, draft: Draft, wish: Wish): Promise<unknown> {
  return new Promise((resolve, reject) => calls.start(draft, wish, new Promised(resolve, reject)));
}

class Promised implements CallObserver {
  constructor(
    readonly value: (value: unknown) => void,
    readonly failed: (error: KinoError) => void,
  ) {}
}

export function observerFor<T>(sink: StreamSink<T>): CallObserver {
  return {
    value(value, reply, call) {
      if (!reply.isLast) return sink.next(value as T, () => call.took(reply));
      if (value !== undefined) sink.next(value as T);
      sink.complete();
    },
    failed: (error) => sink.error(error),
  };
}

/** Turns misuse into a rejection. An `async` function would also undo `sendOneWay`'s own `catch`. */
export function rejecting(send: () => Promise<void>): Promise<void> {
  try {
    return send();
  } catch (misuse) {
    return Promise.reject(misuse);
  }
}
