import type { Distribution, Envelope } from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import { inPartition, routeName } from '../message/route.js';
import type { Span } from '../observe/telemetry.js';
import type { MailingSender, Milestone } from '../router/mailing.js';
import type { Draft, Post } from '../router/post.js';
import type { PendingCall } from './call.js';
import type { Calls } from './calls.js';

const ignore = (): void => {};

/** What `sendOneWay` returns when the message left at once, as it mostly does. */
export const SENT = Promise.resolve();

/**
 * Sends a message that has no reply, and resolves when it has come as far as its options ask. A
 * failure is a dead letter too, so a caller may leave the promise alone: nothing is lost, and
 * nothing is an unhandled rejection.
 */
export function sendOneWay(calls: Calls, draft: Draft, distribution: Distribution): Promise<void> {
  const { post } = calls;
  const { options, route } = draft;
  if (options.receipt && distribution === 'unicast') return sendWithReceipt(calls, draft);
  const sending = new Sending(post, post.tracer?.sending(routeName(route), distribution));
  const { span } = sending;
  let envelope: Envelope;
  try {
    envelope = post.seal(
      span ? { ...draft, trace: span.trace } : draft,
      post.deadlineIn(options.timeoutMs),
    );
  } catch (error) {
    refuseOneWay(post, draft, error as KinoError);
    post.clock.nextTurn(() => sending.sent(error as KinoError));
    return sending.outcome();
  }
  const until = milestoneOf(draft, distribution);
  post.mail({ envelope, distribution, options, until, sender: sending });
  return sending.outcome();
}

/** Reports a one-way message that could not even be encoded. */
export function refuseOneWay(post: Post, { route, value, options }: Draft, error: KinoError): void {
  const messageId = `${post.id}.${post.nextSerial()}`;
  post.monitor.deadLetter(error, inPartition(route, options.partition), () => ({
    message: value,
    messageId,
    correlationId: messageId,
    metadata: options.metadata,
    service: options.to,
  }));
}

function milestoneOf({ options }: Draft, distribution: Distribution): Milestone {
  if (options.receipt) return 'finished';
  if (distribution === 'unicast') return 'sent';
  const target = options.to ?? (distribution === 'emit' ? options.node : undefined);
  return target === undefined ? 'sent' : 'received';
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

  failed(error: KinoError, envelope: Envelope, service: string | undefined): void {
    this.post.deadLetter(error, envelope, service);
  }
}

/** A unicast with a receipt travels as a call, so that a handler's failure comes back in full. */
function sendWithReceipt(calls: Calls, draft: Draft): Promise<void> {
  const { post } = calls;
  const sending = new Promise<void>((resolve, reject) => {
    let call: PendingCall | undefined;
    const failed = (error: KinoError): void => {
      const parcel = call?.parcel;
      if (parcel) post.deadLetter(error, parcel.envelope, parcel.service);
      else refuseOneWay(post, draft, error);
      reject(error);
    };
    const finished = (): void => resolve(call!.cancel());
    call = calls.start(draft, 'receipt', { value: ignore, failed, finished });
  });
  sending.catch(ignore);
  return sending;
}
