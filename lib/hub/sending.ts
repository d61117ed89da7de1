import { checkCallOptions, type CallOptions } from '../message/call-options.js';
import type { Distribution, Envelope } from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import type { MessageClass } from '../message/message-class.js';
import { routeName } from '../message/route.js';
import type { Span } from '../observe/telemetry.js';
import type { MailingSender } from '../router/mailing.js';
import type { Draft, Post } from '../router/post.js';
import { flag, refuse } from '../runtime/checks.js';
import type { CallObserver, PendingCall } from './call.js';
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

export interface OneWayOptions extends CallOptions {
  /** Resolves only when a handler has finished the message, and rejects if none does. */
  receipt?: boolean;
}

export function checkOneWayOptions(given: OneWayOptions | undefined): [boolean, CallOptions] {
  if (given === undefined) return [false, checkCallOptions(given)];
  const { receipt = false, ...options } = given;
  return [flag(receipt, 'receipt'), checkCallOptions(options)];
}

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

const ignore = (): void => {};

/** What `sendOneWay` returns when the channels had room, as they mostly have. */
export const SENT = Promise.resolve();

/**
 * Resolves when the message has been given to its channels. A failure is a dead letter too, so a
 * caller may leave the promise alone: nothing is lost, and nothing is an unhandled rejection.
 */
export function sendOneWay(post: Post, draft: Draft, distribution: Distribution): Promise<void> {
  const { options, route } = draft;
  const sending = new Sending(post, post.tracer?.sending(routeName(route), distribution));
  const { span } = sending;
  let envelope: Envelope;
  try {
    envelope = post.seal(
      span ? { ...draft, trace: span.trace } : draft,
      post.deadlineIn(options.timeoutMs),
    );
  } catch (error) {
    post.monitor.deadLetter(error as KinoError, route, () => draft.value);
    post.clock.nextTurn(() => sending.sent(error as KinoError));
    return sending.outcome();
  }
  post.mail({ envelope, distribution, options, sender: sending });
  return sending.outcome();
}

/** Makes a promise only for a message that has to wait. One that fails always does, for a turn. */
class Sending implements MailingSender {
  #isSent = false;
  #settle: ((error: KinoError | undefined) => void) | undefined;

  constructor(
    private readonly post: Post,
    readonly span: Span | undefined,
  ) {}

  outcome(): Promise<void> {
    if (this.#isSent) return SENT;
    const outcome = new Promise<void>((resolve, reject) => {
      this.#settle = (error) => (error ? reject(error) : resolve());
    });
    outcome.catch(ignore);
    return outcome;
  }

  sent(error: KinoError | undefined): void {
    this.#isSent = true;
    this.span?.end(error);
    this.#settle?.(error);
  }

  failed(error: KinoError, envelope: Envelope): void {
    this.post.deadLetter(error, envelope);
  }
}

/** As `sendOneWay` to one handler, but resolves when that has finished the message. */
export function sendWithReceipt(calls: Calls, draft: Draft): Promise<void> {
  const { post } = calls;
  const sending = new Promise<void>((resolve, reject) => {
    let envelope: Envelope | undefined;
    const failed = (error: KinoError): void => {
      if (envelope) post.deadLetter(error, envelope);
      else post.monitor.deadLetter(error, draft.route, () => draft.value);
      reject(error);
    };
    const finished = (call: PendingCall): void => resolve(call.cancel());
    envelope = calls.start(draft, 'receipt', { value: ignore, failed, finished }).parcel?.envelope;
  });
  sending.catch(ignore);
  return sending;
}
