import type { Link } from '../link/link.js';
import { ANSWERED, UNTRACKED, WHOLE } from '../message/branch.js';
import type { Call, Envelope, MessageIdentity, Reply } from '../message/envelope.js';
import { amend, KinoError } from '../message/kino-error.js';
import { isMessage, routeOfMessage } from '../message/message-class.js';
import { NOTHING, type Payload } from '../message/payload.js';
import { isTypedRoute, quoted, routeName } from '../message/route.js';
import type { Post } from '../router/post.js';
import type { ReplyPacket } from './handler.js';
import type { Job } from './job.js';
import { Outflow } from './outflow.js';

/** Tells a job's caller how it went. Where no caller waits, a failure becomes a dead letter. */
export class Responder {
  /** Whether the caller has had its last reply, has gone, or never was. */
  isOver: boolean;
  /** Whether the handler's bare values are the reply. */
  readonly wantsValues: boolean;
  /** The first failure that it reported or relayed. */
  failure: KinoError | undefined;
  readonly #job: Job;
  readonly #post: Post;
  readonly #call: Call | undefined;
  #outflow: Outflow | undefined;

  constructor(job: Job) {
    const call = (this.#call = job.envelope.call);
    this.#job = job;
    this.#post = job.delivery.inbox.post;
    this.isOver = call === undefined || call.branch === ANSWERED;
    this.wantsValues = call?.callback.wants === 'stream' || call?.callback.wants === 'value';
  }

  get hasRoom(): boolean {
    return this.#outflow?.hasRoom ?? true;
  }

  get hasBacklog(): boolean {
    return this.#outflow?.hasBacklog ?? false;
  }

  /** A bare value of the handler's. */
  yield(value: unknown, isLast: boolean): void {
    if (this.wantsValues) this.answer(value, isLast || this.#call!.callback.wants === 'value');
  }

  answer(value: unknown, isLast: boolean): void {
    if (this.isOver) return;
    const { handler, envelope } = this.#job;
    const isTyped = isTypedRoute(envelope.route) || !this.wantsValues;
    const type = isTyped && isMessage(value) ? routeOfMessage(value) : undefined;
    try {
      const payload = handler.serialize
        ? this.#serialize({ response: value, ...(isLast && { isDisposed: true }) })
        : this.#encode(value, type ?? envelope.route, false);
      this.#send({ callId: this.#call!.id, isLast, payload, type });
    } catch (error) {
      this.abandon(
        error instanceof KinoError ? error : this.#job.failureOf(handler.explain(error)),
        true,
      );
    }
  }

  /** A reply from beyond a bridge, as it came. */
  relay(reply: Reply): void {
    if (reply.failure) this.failure ??= new KinoError(reply.failure.code, reply.failure.message);
    try {
      if (!this.isOver) this.#send({ ...reply, callId: this.#call!.id });
    } catch (refusal) {
      this.abandon(refusal as KinoError, true);
    }
  }

  /** The handler has settled and its outputs have left. `branch` is what it did not pass on. */
  end(branch: string | undefined): void {
    if (this.isOver) return;
    const { id: callId, callback } = this.#call!;
    if (this.wantsValues) return this.answer(undefined, true);
    if (callback.wants === 'receipt' || branch === undefined || branch === UNTRACKED) return;
    if (branch === WHOLE) {
      const ended = `The flow ended at ${quoted(this.#job.envelope.route)} on ${this.#post.id}`;
      const message = `${ended} without producing ${callback.expect.map(quoted).join(' or ')}.`;
      return this.fail(new KinoError('FLOW_ENDED', message), true);
    }
    const link = this.#link();
    if (link) this.#post.reply(link, { callId, isLast: true, payload: NOTHING, ended: branch }, '');
  }

  /** This step failed. The caller hears of it after the values that are on their way. */
  fail(error: KinoError, hasRun: boolean): void {
    const { envelope, delivery } = this.#job;
    const { route, hops } = envelope;
    const mayHaveRun = hasRun || hops > 0 || delivery.arrival.attempt > 1;
    this.report(
      amend(error, { route: routeName(route), node: this.#post.id, mayHaveRun }),
      this.#job.ownEnvelope,
      this.#post.service,
    );
  }

  /** As `fail`, but at once: values that have not left are dropped, so the caller sees a prefix. */
  abandon(error: KinoError, hasRun: boolean): void {
    if (this.hasBacklog) this.isOver = false;
    this.#closeOutflow();
    this.fail(error, hasRun);
  }

  /** A step of the flow failed in `service`: this one, or one that it tried to send. */
  report(error: KinoError, lost: Envelope, service: string | undefined): void {
    const { hops } = lost;
    const call = this.#call;
    this.failure ??= error;
    // A receipt is for the first step alone. After that its flow is one-way.
    const concernsCaller = call !== undefined && (hops === 0 || call.callback.wants !== 'receipt');
    const isAwaited =
      concernsCaller && !this.isOver && (hops === 0 || this.#post.clock.now() < call.expiry);
    if (isAwaited && this.#link()) {
      this.#sendFailure(error, hops, hops > 0 ? this.#post.identify(lost, service) : undefined);
    } else if (!call || hops > 0) this.#post.deadLetter(error, lost, service);
  }

  pulled(values: number, bytes: number): void {
    this.#outflow?.pulled(values, bytes);
  }

  /** The caller has gone. */
  stop(): void {
    this.isOver = true;
    this.#closeOutflow();
  }

  #sendFailure(error: KinoError, hops: number, about: MessageIdentity | undefined): void {
    const { code, message, route = '', node = '', mayHaveRun, details } = error;
    const { handler, envelope } = this.#job;
    const failure = { code, message, route, node, mayHaveRun, hops, about };
    const last = { callId: this.#call!.id, isLast: true };
    try {
      if (code === 'HANDLER_FAILED' && handler.serialize) {
        this.#send({ ...last, payload: this.#serialize({ err: details, isDisposed: true }) });
      } else
        this.#send({ ...last, payload: this.#encode(details, envelope.route, false), failure });
    } catch (refusal) {
      this.#closeOutflow();
      // The details are what cannot be sent, and the caller is told that instead.
      const isOurs = refusal instanceof KinoError;
      const because = isOurs ? refusal.message : 'The serializer threw.';
      const instead = {
        ...failure,
        code: isOurs ? refusal.code : code,
        message: `${message} ${because}`,
      };
      const payload = isOurs
        ? NOTHING
        : this.#encode(handler.explain(refusal), envelope.route, false);
      this.#post.router.peers.reply(this.#link()!, { ...last, payload, failure: instead });
      this.isOver = true;
    }
  }

  #send(reply: Reply): void {
    const link = this.#link();
    const { route } = this.#job.envelope;
    if (link && !reply.isLast) this.#outflow ??= new Outflow(this.#job, link);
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
