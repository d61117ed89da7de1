import { refusalToReply } from '../access/rights.js';
import type { Link } from '../link/link.js';
import { batchLengthFor, batchOf, valuesOfBatch } from '../message/batch.js';
import { ANSWERED, UNTRACKED, WHOLE } from '../message/branch.js';
import { isBuiltIn } from '../message/codecs.js';
import type { Envelope, Failure, Origin, Reply, ReplyTo } from '../message/envelope.js';
import { ERROR_CODES, KinoError } from '../message/kino-error.js';
import { isMessage, routeOfMessage } from '../message/message-class.js';
import type { Setback } from '../message/outcome.js';
import { NOTHING, type Payload } from '../message/payload.js';
import { isTypedRoute, quoted } from '../message/route.js';
import { handlerFailed } from './job-errors.js';
import { StreamWriter, type StreamParts } from './stream-writer.js';

/** A reply in the terms of Nest's packets, which a custom serializer takes. */
export interface ReplyPacket {
  readonly response?: unknown;
  readonly err?: unknown;
  readonly isDisposed?: boolean;
}

/** How a handler wants its replies shaped. */
export interface ReplyFormat {
  /** What the caller is told of an error that no exception filter has seen. Default: its message. */
  explain?(error: unknown): unknown;
  readonly serializer?: { serialize(packet: ReplyPacket): unknown } | undefined;
}

/** The job that a responder speaks for. */
export interface ResponderOwner extends ReplyFormat {
  readonly link: Link;
  readonly envelope: Envelope;
  explain(error: unknown): unknown;
  /** Its step has failed. The job notes that, and has this responder `report` it. */
  failed(error: KinoError): void;
  /** The first value of a stream has left. */
  detach(): void;
  /** Something that the job waits for may have happened. */
  advance(): void;
}

/** Tells a job's caller how it went. Where no caller waits, a failure becomes a dead letter. */
export class Responder {
  /** Whether the handler's bare values are the reply. */
  readonly wantsValues: boolean;
  /** Whether the handler has given a bare value to a caller that reads a stream. */
  hasStreamed = false;
  /** Whether the caller has had its last reply, or has gone, or the message is one-way. */
  isOver: boolean;
  /** How many values its next batch should have. A stream's first value goes alone, and shows their size. */
  batchLength = 1;
  readonly #replyTo: ReplyTo | undefined;
  #hasReported = false;
  #stream: StreamWriter | undefined;

  constructor(
    private readonly parts: StreamParts,
    private readonly job: ResponderOwner,
  ) {
    const replyTo = (this.#replyTo = job.envelope.replyTo);
    this.isOver = replyTo === undefined || replyTo.branch === ANSWERED;
    this.wantsValues = replyTo?.callback.wants === 'stream' || replyTo?.callback.wants === 'value';
  }

  get hasRoom(): boolean {
    return this.#stream?.hasRoom ?? true;
  }

  get hasBacklog(): boolean {
    return this.#stream?.hasBacklog ?? false;
  }

  /** Takes a bare value of the handler's. A caller that wants only one gets the first. */
  yield(value: unknown, isLast: boolean, isPaced: boolean): void {
    if (!this.wantsValues) return;
    this.hasStreamed = this.#replyTo!.callback.wants === 'stream';
    this.answer(value, isLast || !this.hasStreamed, isPaced);
  }

  /** Sends a value to the caller, unless that has had its last. */
  answer(value: unknown, isLast: boolean, isPaced = false): void {
    if (this.isOver) return;
    const { route } = this.job.envelope;
    const { serializer } = this.job;
    try {
      const type = this.#typeOf(value);
      const payload = serializer
        ? this.#encode(
            serializer.serialize({ response: value, ...(isLast && { isDisposed: true }) }),
            route,
            true,
          )
        : this.#encode(value, type ?? route, false);
      this.#send({ callId: this.#replyTo!.id, isLast, payload, type }, isPaced);
      if (!isLast && !isPaced) this.#planBatches(payload.size);
    } catch (error) {
      this.dropBacklog();
      if (hasKnownCode(error)) return this.job.failed(error);
      this.job.failed(handlerFailed(this.parts, this.job.envelope, this.job.explain(error)));
    }
  }

  /**
   * Sends values of a stream as one batch, if each `isBare` and all are of one type. Returns false if it has
   * not, for whatever reason. Sent one by one, they then get as far as they can, and fail with the right error.
   */
  yieldBatch(values: readonly unknown[], isBare: (value: unknown) => boolean): boolean {
    if (this.isOver) return false;
    try {
      const type = this.#typeOf(values[0]);
      if (!values.every((value) => isBare(value) && this.#typeOf(value) === type)) return false;
      const payload = this.#encode(batchOf(values), type ?? this.job.envelope.route, false);
      this.#send({ callId: this.#replyTo!.id, isLast: false, payload, type, isBatch: true }, false);
      this.#planBatches(payload.size / values.length);
      return true;
    } catch {
      return false;
    }
  }

  /** Passes on a reply of another node's, as it came. */
  forward(reply: Reply): void {
    try {
      if (this.isOver) return;
      const { codecs } = this.parts;
      const { route } = this.job.envelope;
      const { id: callId, callback } = this.#replyTo!;
      const link = this.#link();
      if (reply.isBatch && !link?.readsBatches) {
        for (const value of valuesOfBatch(codecs, reply.payload, route))
          this.#send(
            { ...reply, callId, payload: this.#encode(value, route, false), isBatch: false },
            true,
          );
      } else {
        const payload = link?.readsPacked
          ? reply.payload
          : codecs.unpack(reply.payload, route, callback.maxBytes);
        this.#send({ ...reply, callId, payload }, true);
      }
    } catch (refusal) {
      this.dropBacklog();
      this.job.failed(refusal as KinoError);
    }
  }

  /** The handler has ended and its outputs have left. `branch` is what it did not pass on. */
  end(branch: string | undefined): void {
    if (this.isOver) return;
    const { id: callId, callback } = this.#replyTo!;
    if (this.wantsValues) return this.answer(undefined, true);
    // A failure that its caller no longer waited for is a dead letter already.
    if (this.#hasReported) return;
    if (callback.wants === 'receipt' || branch === undefined || branch === UNTRACKED) return;
    if (branch !== WHOLE)
      return this.#link()?.reply({ callId, isLast: true, payload: NOTHING, ended: branch });
    const ended = `The flow ended at ${quoted(this.job.envelope.route)} on ${this.parts.nodeId}`;
    const message = `${ended} without producing ${callback.expect.map(quoted).join(' or ')}.`;
    this.job.failed(new KinoError('FLOW_ENDED', message));
  }

  /** Drops the values that have not left, so that a failure goes at once and the caller sees a prefix. */
  dropBacklog(): void {
    // Its last reply may be among those that are dropped.
    if (this.hasBacklog) this.isOver = false;
    this.#closeStream();
  }

  /**
   * A step has not succeeded in `service`: the job's own, or one that it tried to send. A caller that
   * waits hears of it after the values that are on their way. Otherwise it is a dead letter.
   */
  report({ step, error }: Setback<Envelope>, service?: string, origin?: Origin): void {
    const { clock, deadLetters } = this.parts;
    const replyTo = this.#replyTo;
    const { hops } = step;
    this.#hasReported = true;
    // A receipt is for the first step alone. After that its flow is one-way.
    const isAwaited =
      replyTo !== undefined &&
      !this.isOver &&
      (hops === 0 || (replyTo.callback.wants !== 'receipt' && clock.now() < replyTo.expiry));
    if (isAwaited && this.#link()) {
      const { code, message, route = '', node = '', mayHaveRun, details } = error;
      const about = hops > 0 ? deadLetters.identify(step, service, origin) : undefined;
      this.#sendFailure({ code, message, route, node, mayHaveRun, hops, about }, details);
    } else if (!replyTo || hops > 0) deadLetters.report(error, step, service, origin);
  }

  /** The reader of its stream has taken this much. */
  pulled(values: number, bytes: number): void {
    this.#stream?.pulled(values, bytes);
    this.job.advance();
  }

  /** The caller has gone. */
  stop(): void {
    this.isOver = true;
    this.#closeStream();
  }

  #sendFailure(failure: Failure, details: unknown): void {
    const { route } = this.job.envelope;
    const { serializer } = this.job;
    const last = { callId: this.#replyTo!.id, isLast: true };
    try {
      if (failure.code === 'HANDLER_FAILED' && serializer) {
        const packet = serializer.serialize({ err: details, isDisposed: true });
        this.#send({ ...last, payload: this.#encode(packet, route, true) }, false);
      } else this.#send({ ...last, payload: this.#encode(details, route, false), failure }, false);
    } catch (refusal) {
      // The details are what cannot be sent, and the caller is told that instead.
      const isOurs = hasKnownCode(refusal);
      const code = isOurs ? refusal.code : failure.code;
      const message = `${failure.message} ${isOurs ? refusal.message : 'The serializer threw.'}`;
      const payload = isOurs ? NOTHING : this.#encodeOrNothing(this.job.explain(refusal));
      this.stop();
      this.#link()?.reply({ ...last, payload, failure: { ...failure, code, message } });
    }
  }

  /** Throws a `KinoError` if the policy forbids the reply, or there is no room for it. One without a payload always goes. */
  #send(reply: Reply, isPaced: boolean): void {
    const link = this.#link();
    const { route } = this.job.envelope;
    const { outbox, access } = this.parts.router;
    if (reply.type && link && access.policy) {
      const caller = link.peer.service || access.serviceOf(link.peer.id);
      const refusal = refusalToReply(access, reply.type, access.service, caller);
      if (refusal) throw refusal;
    }
    if (link && !reply.isLast) {
      this.#stream ??= new StreamWriter(this.parts, link, route, isPaced, () => this.job.advance());
    }
    if (this.#stream) this.#stream.write(reply);
    else if (link) {
      const { size } = reply.payload;
      if (size > 0 && !outbox.hasRoom(link.unreadReplies, size))
        throw outbox.refusal(route, link.unreadReplies);
      link.reply(reply);
    }
    if (reply.isLast) this.isOver = true;
    else this.job.detach();
  }

  /** The link that the message came on, if that leads to the caller, and else one that does. */
  #link(): Link | undefined {
    const { link } = this.job;
    const { callback } = this.#replyTo!;
    const isCallers = link.peer.id === callback.node && link.state === 'open';
    return isCallers ? link : this.parts.router.peers.linkToCaller(callback);
  }

  #typeOf(value: unknown): string | undefined {
    const isTyped = isTypedRoute(this.job.envelope.route) || !this.wantsValues;
    return isTyped && isMessage(value) ? routeOfMessage(value) : undefined;
  }

  /** The app's own serializer or codec may know only the values that it was written for. */
  #planBatches(valueBytes: number): void {
    const mayBatch =
      this.#link()?.readsBatches &&
      isBuiltIn(this.#replyTo!.callback.codec) &&
      !this.job.serializer;
    this.batchLength = mayBatch ? batchLengthFor(valueBytes, this.#maxBytes) : 1;
  }

  get #maxBytes(): number {
    return Math.min(this.parts.limits.maxMessageBytes, this.#replyTo!.callback.maxBytes);
  }

  #closeStream(): void {
    this.#stream?.close();
    this.#stream = undefined;
  }

  #encode(value: unknown, route: string, isPacket: boolean): Payload {
    const { codecs } = this.parts;
    const codec = codecs.forReply(this.#replyTo!.callback.codec);
    const packs = this.#link()?.readsPacked === true;
    return codecs.encode(value, { route, codec, maxBytes: this.#maxBytes, isPacket, packs });
  }

  #encodeOrNothing(value: unknown): Payload {
    try {
      return this.#encode(value, this.job.envelope.route, false);
    } catch {
      return NOTHING;
    }
  }
}

/** A serializer may throw a `KinoError` with a code of its own, which would break the protocol. */
function hasKnownCode(error: unknown): error is KinoError {
  return error instanceof KinoError && ERROR_CODES.includes(error.code);
}
