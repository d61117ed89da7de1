import { refusalToReply } from '../access/rights.js';
import type { Link } from '../link/link.js';
import { ANSWERED, UNTRACKED, WHOLE } from '../message/branch.js';
import { canPack } from '../message/codecs.js';
import type { Envelope, Failure, Origin, Reply, ReplyTo } from '../message/envelope.js';
import { ERROR_CODES, KinoError } from '../message/kino-error.js';
import { isMessage, routeOfMessage } from '../message/message-class.js';
import type { Setback } from '../message/outcome.js';
import { NOTHING, surelyFits, type Payload } from '../message/payload.js';
import { isTypedRoute, quoted } from '../message/route.js';
import { Batcher } from './batcher.js';
import { handlerFailed } from './job-errors.js';
import { StreamWriter, type StreamParts } from './stream-writer.js';

/**
 * `last` is the handler's only or final value, and `more` is one that others may follow. `paced` is
 * as `more`, from a producer that awaits `room` before it makes the next. `followed` is one whose producer has
 * the next in hand already, and will give that within this turn of the event loop.
 */
export type OutputKind = 'last' | 'more' | 'paced' | 'followed';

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
  readonly #replyTo: ReplyTo | undefined;
  #hasReported = false;
  #stream: StreamWriter | undefined;
  #batcher: Batcher | undefined;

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
  yield(value: unknown, kind: OutputKind): void {
    if (!this.wantsValues) return;
    this.hasStreamed = this.#replyTo!.callback.wants === 'stream';
    const joinsBatch = this.#batcher?.isGathering
      ? kind === 'followed' || kind === 'more'
      : kind === 'followed' && this.#mayBatch;
    if (joinsBatch) this.#addToBatch(value, kind === 'more');
    else this.answer(value, kind === 'last' || !this.hasStreamed, kind === 'paced');
  }

  /** Sends a value to the caller, unless that has had its last. */
  answer(value: unknown, isLast: boolean, isPaced = false): void {
    this.endBatch();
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
    } catch (error) {
      this.#cannotSend(error);
    }
  }

  /** Sends the values that have waited to share a reply. */
  endBatch(): void {
    try {
      this.#batcher?.flush();
    } catch (error) {
      this.#cannotSend(error);
    }
  }

  /** Passes on a reply of another node's, as it came. */
  forward(reply: Reply): void {
    try {
      if (this.isOver) return;
      const { id: callId, callback } = this.#replyTo!;
      if (reply.isBatch) return this.#sendBatch({ ...reply, callId }, true);
      const payload = this.#link()?.readsPacked
        ? reply.payload
        : this.parts.codecs.unpack(reply.payload, this.job.envelope.route, callback.maxBytes);
      this.#send({ ...reply, callId, payload }, true);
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

  /** A stream's first value goes alone. The app's own serializer or codec is given each value by itself. */
  get #mayBatch(): boolean {
    if (!this.#stream || this.isOver || this.job.serializer) return false;
    return this.#link()?.readsBatches === true && canPack(this.#codec);
  }

  #addToBatch(value: unknown, endsIt: boolean): void {
    const batcher = (this.#batcher ??= new Batcher({
      start: (type) => this.parts.codecs.startBatch(type ?? this.job.envelope.route, this.#codec),
      send: (payload, type) => {
        const callId = this.#replyTo!.id;
        if (!this.isOver)
          this.#sendBatch({ callId, isLast: false, payload, type, isBatch: true }, false);
      },
    }));
    try {
      batcher.add(value, this.#typeOf(value));
      if (endsIt) batcher.flush();
    } catch (error) {
      this.endBatch();
      this.#cannotSend(error);
    }
  }

  /** Its values go one by one if the caller cannot read it, or if one of them may be too large. */
  #sendBatch(batch: Reply, isPaced: boolean): void {
    if (this.#link()?.readsBatches && surelyFits(batch.payload, this.#maxBytes))
      return this.#send(batch, isPaced);
    const route = batch.type ?? this.job.envelope.route;
    for (const value of this.parts.codecs.decodeBatch(batch.payload, route))
      this.#send({ ...batch, payload: this.#encode(value, route, false), isBatch: false }, isPaced);
  }

  #cannotSend(error: unknown): void {
    this.dropBacklog();
    if (hasKnownCode(error)) return this.job.failed(error);
    this.job.failed(handlerFailed(this.parts, this.job.envelope, this.job.explain(error)));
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

  #closeStream(): void {
    this.#stream?.close();
    this.#stream = this.#batcher = undefined;
  }

  #typeOf(value: unknown): string | undefined {
    const isTyped = isTypedRoute(this.job.envelope.route) || !this.wantsValues;
    return isTyped && isMessage(value) ? routeOfMessage(value) : undefined;
  }

  get #codec(): string {
    return this.parts.codecs.forReply(this.#replyTo!.callback.codec);
  }

  get #maxBytes(): number {
    return Math.min(this.parts.limits.maxMessageBytes, this.#replyTo!.callback.maxBytes);
  }

  #encode(value: unknown, route: string, isPacket: boolean): Payload {
    const packs = this.#link()?.readsPacked === true;
    return this.parts.codecs.encode(value, {
      route,
      codec: this.#codec,
      maxBytes: this.#maxBytes,
      isPacket,
      packs,
    });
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
