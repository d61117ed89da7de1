import type { Execution, JobControl } from '../../core/actors/handler.js';
import type { Call, CallObserver } from '../../core/calls/call.js';
import { ANSWERED, WHOLE } from '../../core/message/branch.js';
import { NO_OPTIONS } from '../../core/message/call-options.js';
import { Envelope, ReplyTo, type Callback, type Reply } from '../../core/message/envelope.js';
import { amend, KinoError } from '../../core/message/kino-error.js';
import { routeName } from '../../core/message/route.js';
import type { KinoNode } from '../../node/kino-node.js';
import type { Destination } from '../../core/router/destination.js';
import type { RoutedCopy } from '../../core/router/routed-copy.js';
import { CountedCall } from './counted-call.js';

export interface RelayOptions {
  /** Whether handlers see the original sender. If not, they see the far node as the sender. */
  readonly keepsSender: boolean;
  /** The id under which callers know a node that an error names. */
  readonly rename?: (node: string) => string;
  /** Gives a job back whose route has gone from the far side. Returns false if it cannot. */
  readonly giveBack?: (job: JobControl, error: KinoError) => boolean;
}

/**
 * Passes messages from one node on through another in the same process, without decoding them. A
 * job stays unfinished until its copy is, so pressure crosses, and so do replies and cancellation.
 */
export class Relay {
  readonly #callbacks = new WeakMap<Callback, Callback>();

  constructor(
    private readonly far: KinoNode,
    private readonly options: RelayOptions,
  ) {}

  /** The execution that passes a job on. A request has exactly one destination. */
  prepare(job: JobControl, destinations: readonly Destination[]): Execution {
    if (!job.envelope.replyTo) return { start: () => this.#forwardOneWay(job, destinations) };
    const counted = this.#counted(job, destinations[0]!);
    let call: Call | undefined;
    return {
      start: () => void (call = this.#forwardCall(job, destinations[0]!, counted)),
      interrupt: () => {
        counted?.end(job.signal.reason as KinoError | undefined);
        call?.cancel();
        job.complete();
      },
    };
  }

  /** A call that goes out under the far node's name, as a thread's does, counts as one of that node's. */
  #counted({ envelope }: JobControl, { service }: Destination): CountedCall | undefined {
    const { meter } = this.far;
    if (!meter.isOn || this.options.keepsSender) return undefined;
    if (envelope.hops > 0 || envelope.replyTo!.callback.wants === 'receipt') return undefined;
    const span = meter.counting(routeName(envelope.route), 'request');
    return span && new CountedCall(span, service);
  }

  #forwardCall(job: JobControl, destination: Destination, counted: CountedCall | undefined): Call {
    const callers = job.envelope.replyTo!;
    const { calls } = this.far;
    const own = new ReplyTo({
      ...callers,
      callback: this.#callbackFor(callers.callback),
      id: calls.nextId(callers.callback),
    });
    const observer = new RelayedCall(job, this.options, counted, (copy, error) =>
      this.#undo(job, copy.envelope, error, copy.isUnstarted),
    );
    return calls.forward(this.#envelopeFor(job, own), destination, job.attempt, observer, job.body);
  }

  #forwardOneWay(job: JobControl, destinations: readonly Destination[]): void {
    const { publisher, deadLetters } = this.far;
    publisher.publish({
      envelope: this.#envelopeFor(job, undefined),
      distribution: destinations,
      attempt: job.delivery.attempt,
      options: NO_OPTIONS,
      observer: {
        lost: ({ error, envelope, service, isUnstarted }) => {
          if (isGivenBack(job, error, this.options)) return;
          deadLetters.report(error, envelope, service);
          this.#undo(job, envelope, error, isUnstarted);
        },
        finished: (code) =>
          job.complete(code && new KinoError(code, 'It failed in a thread, or beyond a bridge.')),
      },
    });
  }

  /** A step was lost on the far side. Its undo messages go out on the side that has their handlers. */
  #undo(job: JobControl, envelope: Envelope, error: KinoError, isUnstarted: boolean): void {
    const { router, undoer } = this.far;
    const isFars = envelope.undo?.every(({ route }) => router.routes.get(route).services.size > 0);
    if (isFars) undoer.stepLost(envelope, error, isUnstarted);
    else if (envelope.undo) job.undoer.stepLost(envelope, error, isUnstarted);
  }

  #envelopeFor(job: JobControl, replyTo: ReplyTo | undefined): Envelope {
    const { envelope } = job;
    const { keepsSender } = this.options;
    return new Envelope({
      ...envelope,
      serial: this.far.encoder.nextSerial(),
      replyTo,
      trace: job.trace,
      origin: keepsSender ? job.delivery.origin : undefined,
      correlationId: keepsSender ? envelope.correlationId : job.correlationId,
    });
  }

  /** Replies come to the far node, since only that can be reached from the far network. */
  #callbackFor(callers: Callback): Callback {
    let own = this.#callbacks.get(callers);
    if (!own) {
      const maxBytes = Math.min(callers.maxBytes, this.far.settings.maxMessageBytes);
      this.#callbacks.set(
        callers,
        (own = { ...callers, node: this.far.id, address: '', maxBytes }),
      );
    }
    return own;
  }
}

function isGivenBack(job: JobControl, error: KinoError, { giveBack }: RelayOptions): boolean {
  return error.code === 'NO_ROUTE' && (giveBack?.(job, error) ?? false);
}

/** Hands what the far network says about a call back to its caller. */
class RelayedCall implements CallObserver {
  readonly isRaw = true;
  /** Values that have come, and whose credit waits for the caller to read. */
  readonly #untaken: Reply[] = [];
  #isGivenBack = false;

  constructor(
    private readonly job: JobControl,
    private readonly options: RelayOptions,
    private readonly counted: CountedCall | undefined,
    private readonly onLoss: (copy: RoutedCopy, error: KinoError) => void,
  ) {}

  value(_: unknown, reply: Reply, call: Call): void {
    const { job } = this;
    const { failure } = reply;
    this.counted?.replied(reply);
    job.responder.forward(
      failure ? { ...reply, failure: { ...failure, node: this.#rename(failure.node) } } : reply,
    );
    if (reply.isLast || job.responder.isOver) {
      call.cancel();
      return job.complete();
    }
    if (this.#untaken.push(reply) > 1) return;
    void Promise.resolve(job.room()).then(() => {
      for (const value of this.#untaken.splice(0)) call.took(value);
    });
  }

  /**
   * The job of a flow that has not forked stays unfinished until the flow is answered, so that the
   * caller fails at once if this relay is lost. One branch of a fork may never be answered, so its
   * job returns its credit now, or it would block the channel.
   */
  finished(call: Call): void {
    const { callback, branch } = this.job.envelope.replyTo!;
    if (callback.wants === 'receipt' || branch === ANSWERED) {
      call.cancel();
      this.job.complete();
    } else if (branch !== WHOLE) this.job.detach();
  }

  ended(): void {
    this.counted?.end(new KinoError('FLOW_ENDED', 'Every branch of the flow has ended.'));
    this.job.complete();
  }

  failed(error: KinoError, hasExpired?: boolean): void {
    const { job } = this;
    this.counted?.end(error);
    // The caller has timed out by itself, and the flow runs on without it.
    this.#isGivenBack = !hasExpired && isGivenBack(job, error, this.options);
    if (hasExpired || this.#isGivenBack) job.responder.stop();
    else {
      const renamed = amend(error, { node: error.node && this.#rename(error.node) });
      job.responder.report(renamed, job.envelope, undefined, job.delivery.origin);
    }
    job.complete();
  }

  lost(copy: RoutedCopy, error: KinoError): void {
    if (!this.#isGivenBack) this.onLoss(copy, error);
  }

  #rename(node: string): string {
    return this.options.rename?.(node) ?? node;
  }
}
