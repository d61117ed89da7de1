import type { Link } from '../link/link.js';
import type { Call, Envelope, Reply } from '../message/envelope.js';
import { amend, KinoError } from '../message/kino-error.js';
import { isMessage, routeOfMessage } from '../message/message-class.js';
import { NOTHING, type Payload } from '../message/payload.js';
import { isTypedRoute, quoted, routeName } from '../message/route.js';
import type { Post } from '../router/post.js';
import type { ReplyPacket } from './handler.js';
import type { Job } from './job.js';
import { Outflow } from './outflow.js';

/** Tells a job's caller how it went. Where there is no caller, a failure becomes a dead letter. */
export class Responder {
  /** Whether the caller has had its last reply, or has gone. */
  isOver = false;
  readonly #job: Job;
  readonly #post: Post;
  readonly #call: Call | undefined;
  #outflow: Outflow | undefined;

  constructor(job: Job) {
    this.#job = job;
    this.#post = job.delivery.inbox.post;
    this.#call = job.envelope.call;
  }

  get hasRoom(): boolean {
    return this.#outflow?.hasRoom ?? true;
  }

  get hasBacklog(): boolean {
    return this.#outflow?.hasBacklog ?? false;
  }

  /** A bare value of the handler's. It is a reply only for a caller that expects no message. */
  yield(value: unknown, isLast: boolean): void {
    const callback = this.#call?.callback;
    if (callback?.expect.length === 0) this.answer(value, isLast || !callback.streams);
  }

  answer(value: unknown, isLast: boolean): void {
    if (this.isOver) return;
    const { handler, envelope } = this.#job;
    const callId = this.#call!.id;
    const isTyped = isTypedRoute(envelope.route) || this.#call!.callback.expect.length > 0;
    const type = isTyped && isMessage(value) ? routeOfMessage(value) : undefined;
    try {
      const payload = handler.serialize
        ? this.#serialize({ response: value, ...(isLast && { isDisposed: true }) })
        : this.#encode(value, type ?? envelope.route, false);
      this.#send({ callId, isLast, payload, type });
    } catch (error) {
      if (error instanceof KinoError) this.abandon(error, true);
      else this.abandon(this.#job.failureOf(handler.explain(error)), true);
    }
  }

  /** The handler has settled and its outputs have left. Says what has not been said yet. */
  end(hasPassedCallOn: boolean): void {
    const call = this.#call;
    if (!call || this.isOver) return;
    const { expect } = call.callback;
    if (expect.length === 0) this.answer(undefined, true);
    else if (!hasPassedCallOn && !call.forked) {
      const ended = `The flow ended at ${quoted(this.#job.envelope.route)} on ${this.#post.id}`;
      const message = `${ended} without producing ${expect.map(quoted).join(' or ')}.`;
      this.fail(new KinoError('FLOW_ENDED', message), true);
    }
  }

  /** This step failed. The caller hears of it after the values that are on their way. */
  fail(error: KinoError, hasRun: boolean): void {
    const { envelope, delivery } = this.#job;
    const { route, hops, call } = envelope;
    const mayHaveRun = hasRun || hops > 0 || delivery.arrival.attempt > 1;
    const placed = amend(error, { route: routeName(route), node: this.#post.id, mayHaveRun });
    if (!call) this.#post.deadLetter(placed, envelope);
    else if (!this.isOver || hops > 0) this.report(placed, hops, envelope);
  }

  /** As `fail`, but at once: values that have not left are dropped, so the caller sees a prefix. */
  abandon(error: KinoError, hasRun: boolean): void {
    if (this.hasBacklog) this.isOver = false;
    this.#closeOutflow();
    this.fail(error, hasRun);
  }

  /** A step of the flow failed: this one, or one that it tried to send. */
  report(error: KinoError, hops: number, lost: Envelope | undefined): void {
    const link = this.#link();
    if (link && !this.isOver) this.#sendFailure(error, hops);
    else if (lost && hops > 0) this.#post.deadLetter(error, lost);
    else if (hops > 0) this.#post.monitor.deadLetter(error, error.route!);
    this.isOver = true;
  }

  pulled(values: number, bytes: number): void {
    this.#outflow?.pulled(values, bytes);
  }

  /** The caller has gone. */
  stop(): void {
    this.isOver = true;
    this.#closeOutflow();
  }

  #sendFailure(error: KinoError, hops: number): void {
    const { code, message, route = '', node = '', mayHaveRun, details } = error;
    const failure = { code, message, route, node, mayHaveRun, hops };
    const callId = this.#call!.id;
    try {
      if (code === 'HANDLER_FAILED' && this.#job.handler.serialize) {
        const payload = this.#serialize({ err: details, isDisposed: true });
        return this.#send({ callId, isLast: true, payload });
      }
      const payload = this.#encode(details, this.#job.envelope.route, false);
      this.#send({ callId, isLast: true, payload, failure });
    } catch (refusal) {
      // The details are what cannot be sent, and the caller is told that instead.
      const instead =
        refusal instanceof KinoError
          ? { ...failure, code: refusal.code, message: `${message} ${refusal.message}` }
          : failure;
      const payload =
        instead === failure
          ? this.#encode(this.#job.handler.explain(refusal), route, false)
          : NOTHING;
      this.#closeOutflow();
      this.#send({ callId, isLast: true, payload, failure: instead });
    }
  }

  #send(reply: Reply): void {
    const link = this.#link();
    const { route } = this.#job.envelope;
    if (link && !reply.isLast) this.#outflow ??= new Outflow(this.#job.delivery.inbox, link, route);
    const refusal = this.#outflow
      ? this.#outflow.push(reply)
      : link && this.#post.reply(link, reply, route);
    if (refusal) throw refusal;
    if (reply.isLast) this.isOver = true;
    else this.#job.releaseCredit();
  }

  #link(): Link | undefined {
    return this.#post.linkToCaller(this.#call!.callback, this.#job.delivery.link);
  }

  #closeOutflow(): void {
    this.#outflow?.close();
    this.#outflow = undefined;
  }

  #serialize(packet: ReplyPacket): Payload {
    const { handler, envelope } = this.#job;
    return this.#encode(handler.serialize!(packet, this.#job), envelope.route, true);
  }

  #encode(value: unknown, route: string, isPacket: boolean): Payload {
    const { codecs, maxMessageBytes } = this.#post;
    const { callback } = this.#call!;
    const codec = codecs.forReply(callback.codec);
    const maxBytes = Math.min(maxMessageBytes, callback.maxBytes);
    return codecs.encode(value, { route, codec, maxBytes, isPacket });
  }
}
