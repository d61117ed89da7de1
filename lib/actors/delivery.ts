import type { Arrival, Outcome } from '../link/inbound.js';
import type { Link } from '../link/link.js';
import { amend, KinoError, type KinoErrorCode } from '../message/kino-error.js';
import { quoted, routeName } from '../message/route.js';
import type { Handler } from './handler.js';
import type { Inbox } from './inbox.js';
import { Job } from './job.js';
import type { Task } from './scheduler.js';

/**
 * An accepted message, with one job for each of its handlers. Each job and each hold has a claim on
 * it. It is finished when no claim needs its credit, and forgotten when no claim is left.
 */
export class Delivery implements Task {
  readonly id: number;
  /** What the inbox has counted for it. */
  bytes = 0;
  readonly jobs: readonly Job[];
  #failure: KinoErrorCode | undefined;
  #unsettled: number;
  #holdsKey = false;
  #claims: number;
  #creditClaims: number;
  #isFinished = false;
  #isForgotten = false;

  constructor(
    readonly inbox: Inbox,
    readonly link: Link,
    readonly arrival: Arrival,
    handlers: readonly Handler[],
  ) {
    this.id = arrival.id;
    this.#unsettled = this.#claims = this.#creditClaims = handlers.length;
    this.jobs = handlers.map((handler) => new Job(this, handler));
  }

  start(): void {
    const { key } = this.arrival.envelope;
    // Beyond a relay the key is kept by whoever runs the handler.
    this.#holdsKey = key !== undefined && this.jobs.some(({ handler }) => !handler.isRelay);
    if (this.#holdsKey) this.inbox.keys.enter(key!, { start: () => this.#startJobs() });
    else this.#startJobs();
  }

  jobSettled(failure: KinoError | undefined): void {
    // A caller has had the failure in a reply.
    if (!this.arrival.envelope.call) this.#failure ??= failure?.code;
    if (--this.#unsettled === 0 && this.#holdsKey)
      this.inbox.keys.leave(this.arrival.envelope.key!);
  }

  /** Only a flow's first step answers to its caller. Once it has begun, a flow runs to its end. */
  cancel(code: KinoErrorCode, message: string): void {
    const { call, hops } = this.arrival.envelope;
    if (call && hops === 0) this.jobs[0]!.cancel(new KinoError(code, message));
  }

  pulled(values: number, bytes: number): void {
    this.jobs[0]!.pulled(values, bytes);
  }

  /**
   * Leaves a message that has not run to its sender, which may know another replica. Returns false
   * if the sender is gone, or is this node. `error` is reported if it goes before it has heard.
   */
  giveBack(error: KinoError): boolean {
    const { link, inbox } = this;
    if (link.state !== 'open' || link.isLocal || this.#isFinished) return false;
    const { envelope } = this.arrival;
    this.#finish('unstarted');
    if (!envelope.call || envelope.hops > 0) {
      const facts = { route: routeName(envelope.route), node: inbox.post.id, mayHaveRun: true };
      const { post } = inbox;
      link.wire.whenRead((isRead) => {
        if (!isRead) post.deadLetter(amend(error, facts), this.jobs[0]!.ownEnvelope, post.service);
      });
    }
    for (const job of this.jobs) job.cancel(error);
    this.#forget();
    return true;
  }

  abandon(error: KinoError): void {
    const unconcluded = this.jobs.filter((job) => !job.isConcluded);
    // With every handler done, it is a hold that keeps the message.
    for (const job of unconcluded.length > 0 ? unconcluded : this.jobs.slice(0, 1))
      job.abandon(error);
    this.#finish(this.arrival.envelope.call ? 'done' : error.code);
    this.#forget();
  }

  hold(): () => void {
    if (this.#claims === 0) {
      const route = quoted(this.arrival.envelope.route);
      throw new Error(`Too late to hold ${route}: call ctx.hold() before the handler settles.`);
    }
    this.#claims++;
    this.#creditClaims++;
    let isHeld = true;
    return () => {
      if (!isHeld) return;
      isHeld = false;
      this.releaseCredit();
      this.release();
    };
  }

  releaseCredit(): void {
    if (--this.#creditClaims === 0) this.#finish();
  }

  release(): void {
    if (--this.#claims === 0) this.#forget();
  }

  #startJobs(): void {
    for (const job of this.jobs) job.start();
  }

  #finish(outcome: Outcome = this.#failure ?? 'done'): void {
    if (!this.#isFinished) this.inbox.finished(this, outcome);
    this.#isFinished = true;
  }

  #forget(): void {
    if (!this.#isForgotten) this.inbox.forget(this);
    this.#isForgotten = true;
  }
}
