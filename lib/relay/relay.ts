import type { Job } from '../actors/job.js';
import type { CallObserver, PendingCall } from '../hub/call.js';
import type { Calls } from '../hub/calls.js';
import { ANSWERED, WHOLE } from '../message/branch.js';
import { NO_OPTIONS } from '../message/call-options.js';
import { Call, Envelope, type Callback, type Reply } from '../message/envelope.js';
import { amend, KinoError } from '../message/kino-error.js';
import type { Lane } from '../router/lane.js';

type Rename = (node: string) => string;

export interface RelayOptions {
  /** If not, the far node appears as the sender. */
  readonly keepsSender: boolean;
  /** The id under which callers know a node that an error names. */
  readonly rename?: Rename;
  /** Gives a job back whose route has gone from the far side. Returns false if it cannot. */
  readonly giveBack?: (job: Job, error: KinoError) => boolean;
}

/**
 * Passes messages from one node on through another in the same process, without decoding them. A
 * job stays unfinished until its copy is, so pressure crosses, and so do replies and cancellation.
 */
export class Relay {
  readonly #calls: Calls;
  readonly #keepsSender: boolean;
  readonly #rename: Rename;
  readonly #giveBack: RelayOptions['giveBack'];
  readonly #callbacks = new WeakMap<Callback, Callback>();

  /** `calls` are those of the far node. */
  constructor(calls: Calls, { keepsSender, rename = (node) => node, giveBack }: RelayOptions) {
    this.#giveBack = giveBack;
    this.#rename = rename;
    this.#calls = calls;
    this.#keepsSender = keepsSender;
  }

  /** A request has exactly one lane. */
  forward(job: Job, lanes: readonly Lane[]): void {
    const { post } = this.#calls;
    const { call } = job.envelope;
    const { attempt } = job.delivery.arrival;
    const isGivenBack = (error: KinoError): boolean =>
      error.code === 'NO_ROUTE' && (this.#giveBack?.(job, error) ?? false);
    if (call) {
      const own = new Call({
        ...call,
        callback: this.#callbackFor(call.callback),
        id: this.#calls.nextId(),
      });
      const relayed = this.#calls.forward(
        this.#copy(job, own),
        lanes[0]!,
        attempt,
        new RelayedCall(job, call, this.#rename, isGivenBack),
      );
      job.isPausable = true;
      job.onAbort = () => {
        relayed.cancel();
        job.complete();
      };
      return;
    }
    post.mail({
      envelope: this.#copy(job, undefined),
      distribution: lanes,
      attempt,
      options: NO_OPTIONS,
      sender: {
        sent: () => {},
        failed: (error, envelope, service) =>
          isGivenBack(error) || post.deadLetter(error, envelope, service),
        finished: (code) => {
          // For tools and telemetry. The dead letter is where it failed.
          if (code)
            job.responder.failure = new KinoError(
              code,
              'It failed in a thread, or beyond a bridge.',
            );
          job.complete();
        },
      },
    });
  }

  #copy(job: Job, call: Call | undefined): Envelope {
    const { envelope } = job;
    return new Envelope({
      ...envelope,
      serial: this.#calls.post.nextSerial(),
      call,
      trace: job.trace,
      origin: this.#keepsSender ? job.origin : undefined,
      correlationId: this.#keepsSender ? envelope.correlationId : job.correlationId,
    });
  }

  /** Replies come to the far node, since only that can be reached from the far network. */
  #callbackFor(callers: Callback): Callback {
    let own = this.#callbacks.get(callers);
    if (!own) {
      const { id, maxMessageBytes } = this.#calls.post;
      own = {
        ...callers,
        node: id,
        address: '',
        maxBytes: Math.min(callers.maxBytes, maxMessageBytes),
      };
      this.#callbacks.set(callers, own);
    }
    return own;
  }
}

/** Hands what the far network says about a call back to its caller. */
class RelayedCall implements CallObserver {
  readonly #job: Job;
  readonly #call: Call;
  /** Values that have come and whose credit waits for the caller to read. */
  #untaken: Reply[] = [];

  constructor(
    job: Job,
    call: Call,
    private readonly rename: Rename,
    private readonly isGivenBack: (error: KinoError) => boolean,
  ) {
    this.#job = job;
    this.#call = call;
  }

  readonly isRaw = true;

  value(_: unknown, reply: Reply, call: PendingCall): void {
    const job = this.#job;
    const { failure } = reply;
    job.responder.relay(
      failure ? { ...reply, failure: { ...failure, node: this.rename(failure.node) } } : reply,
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
   * A whole flow keeps its credit until it is answered, so that the loss of this relay fails it at
   * once. One branch of many may never be answered, and must not hold up those behind it.
   */
  finished(call: PendingCall): void {
    const { callback, branch } = this.#call;
    if (callback.wants === 'receipt' || branch === ANSWERED) {
      call.cancel();
      this.#job.complete();
    } else if (branch !== WHOLE) this.#job.releaseCredit();
  }

  ended(): void {
    this.#job.complete();
  }

  failed(error: KinoError, hasExpired?: boolean): void {
    const { responder } = this.#job;
    // The caller has timed out by itself, and the flow runs on without it.
    if (hasExpired || this.isGivenBack(error)) responder.stop();
    else
      responder.report(
        amend(error, { node: error.node && this.rename(error.node) }),
        this.#job.ownEnvelope,
        undefined,
      );
    this.#job.complete();
  }
}
