import type { Execution, JobControl } from '../../core/actors/handler.js';
import type { Call, CallObserver } from '../../core/calls/call.js';
import { ANSWERED, WHOLE } from '../../core/message/branch.js';
import { NO_OPTIONS } from '../../core/message/call-options.js';
import { Envelope, isStored, type Reply } from '../../core/message/envelope.js';
import { amend, KinoError } from '../../core/message/kino-error.js';
import type { Outcome, Setback } from '../../core/message/outcome.js';
import { routeName } from '../../core/message/route.js';
import type { Span } from '../../core/monitoring/telemetry.js';
import type { Destination } from '../../core/router/destination.js';
import type { NodeApi } from '../../node/node-api.js';
import { carriedUndo } from './carried-undo.js';

export interface RelayOptions {
  /** Whether handlers see the original sender. If not, they see the far node as the sender. */
  readonly keepsSender: boolean;
  /** Whether the far node is in another network, and not in this app's own. */
  readonly isBridge?: boolean;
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
  constructor(
    private readonly near: NodeApi,
    private readonly far: NodeApi,
    private readonly options: RelayOptions,
  ) {}

  /** The execution that passes a job on. A request has exactly one destination. */
  prepare(job: JobControl, destinations: readonly Destination[]): Execution {
    const { near, far, options } = this;
    const undo = job.envelope.undo && carriedUndo(job, { near, far, signsAll: !!options.isBridge });
    if (undo instanceof KinoError) return { start: () => job.reject(undo) };
    if (!job.envelope.replyTo) return { start: () => this.#forwardOneWay(job, destinations, undo) };
    let call: Call | undefined;
    return {
      start: () => void (call = this.#forwardCall(job, destinations[0]!, undo)),
      interrupt: () => {
        // That a caller was lost is no fault of the handler's replica.
        call?.cancel(job.signal.reason?.code === 'TIMEOUT' ? job.signal.reason : undefined);
        job.complete();
      },
    };
  }

  /** A call that goes out under the far node's name, as a thread's does, counts as one of that node's. */
  #spanFor({ envelope }: JobControl): Span | undefined {
    const { meter } = this.far;
    if (!meter.isOn || this.options.keepsSender) return undefined;
    if (envelope.hops > 0 || envelope.replyTo!.callback.wants === 'receipt') return undefined;
    return meter.counting(routeName(envelope.route), 'request');
  }

  #forwardCall(job: JobControl, destination: Destination, undo: Envelope['undo']): Call {
    const [envelope, span] = [this.#envelopeOf(job, undo), this.#spanFor(job)];
    const observer = new RelayedCall(job, this.options, (loss) => this.#stepLost(job, loss));
    return this.far.messenger.forward(
      { envelope, destination, attempt: job.attempt, job, span },
      observer,
    );
  }

  #forwardOneWay(
    job: JobControl,
    destinations: readonly Destination[],
    undo: Envelope['undo'],
  ): void {
    job.handOver();
    this.far.messenger.publish({
      envelope: this.#envelopeOf(job, undo),
      distribution: destinations,
      attempt: job.attempt,
      options: NO_OPTIONS,
      observer: {
        lost: (loss) => {
          if (isGivenBack(job, loss.error, this.options)) return;
          this.far.deadLetters.report(loss.error, loss.step, loss.service);
          this.#stepLost(job, loss);
        },
        finished: (failure) => job.complete(failure),
      },
    });
  }

  /** A step was lost on the far side. Its undo messages go out on the side that has their handlers. */
  #stepLost({ envelope: { undo } }: JobControl, setback: Setback<Envelope>): void {
    const { routes } = this.far.router;
    const isFars = setback.step.undo?.every(({ route }) => routes.get(route).services.size > 0);
    if (isFars) this.far.messenger.stepLost(setback);
    else this.near.messenger.stepLost({ ...setback, step: { ...setback.step, undo } });
  }

  #envelopeOf(job: JobControl, undo: Envelope['undo']): Envelope {
    const { envelope, trace, delivery, correlationId } = job;
    const { origin } = delivery;
    // A warrant has been checked by now, unless it comes from a thread.
    if (this.options.keepsSender) return { ...envelope, trace, undo, origin, warrant: undefined };
    // The origin of a durable or a signed message is its id, which must always be the same.
    return isStored(envelope) || envelope.warrant
      ? { ...envelope, trace, undo, origin }
      : { ...envelope, trace, undo, origin: undefined, correlationId };
  }
}

function isGivenBack(job: JobControl, error: KinoError, { giveBack }: RelayOptions): boolean {
  return error.code === 'NO_ROUTE' && (giveBack?.(job, error) ?? false);
}

/** A receipt has no reply for a success, so any is a failure, in the packet of a custom serializer. */
function failureIn({ failure }: Reply, { envelope }: JobControl): KinoError | undefined {
  if (failure) return new KinoError(failure.code, failure.message);
  const isReceipt = envelope.replyTo!.callback.wants === 'receipt';
  return isReceipt ? new KinoError('HANDLER_FAILED', 'The handler failed.') : undefined;
}

/** Hands what the far network says about a call back to its caller. */
class RelayedCall implements CallObserver {
  readonly isRaw = true;
  /** Values that have come, and whose credit waits for the caller to read. */
  readonly #untaken: Reply[] = [];
  readonly #caller: ReturnType<JobControl['handOver']>;
  #isGivenBack = false;

  constructor(
    private readonly job: JobControl,
    private readonly options: RelayOptions,
    private readonly onLoss: (setback: Setback<Envelope>) => void,
  ) {
    this.#caller = job.handOver();
  }

  value(_: unknown, reply: Reply, call: Call): void {
    const { job } = this;
    const { failure } = reply;
    this.#caller.forward(
      failure ? { ...reply, failure: { ...failure, node: this.#rename(failure.node) } } : reply,
    );
    if (reply.isLast || this.#caller.isOver) {
      call.cancel();
      return job.complete(failureIn(reply, job));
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
  finished(call: Call, { error }: Outcome): void {
    const { callback, branch } = this.job.envelope.replyTo!;
    if (callback.wants === 'receipt' || branch === ANSWERED) {
      call.succeed();
      this.job.complete(error);
    } else if (branch !== WHOLE) this.job.detach();
  }

  ended(): void {
    this.job.complete();
  }

  failed(cause: KinoError, { kind }: Setback): void {
    const { job } = this;
    this.#isGivenBack = isGivenBack(job, cause, this.options);
    // At a timeout the caller has given up by itself, and the flow runs on without it.
    if (cause.code === 'TIMEOUT' || this.#isGivenBack) {
      this.#caller.stop();
      return job.complete();
    }
    const error = amend(cause, { node: cause.node && this.#rename(cause.node) });
    this.#caller.report({ kind, step: job.envelope, error }, undefined, job.delivery.origin);
    job.complete(error);
  }

  lost(setback: Setback<Envelope>): void {
    if (!this.#isGivenBack) this.onLoss(setback);
  }

  #rename(node: string): string {
    return this.options.rename?.(node) ?? node;
  }
}
