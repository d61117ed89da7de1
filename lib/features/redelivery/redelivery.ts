import { substitute, type Handler, type JobControl } from '../../core/actors/handler.js';
import type { Delivery } from '../../core/link/link-receiver.js';
import { isStored } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import type { Outcome } from '../../core/message/outcome.js';
import { quoted } from '../../core/message/route.js';
import type { Core, NodePlugin } from '../../core/plugin.js';
import { aloneMs } from '../suspects.js';
import { Run, Runs } from './runs.js';

/** A success is remembered until this many others have followed it, or for this long. */
const MEMORY = { successes: 4_096, ms: 600_000 };

/**
 * The listener's side of durable messages. A producer that restarts, or misses a receipt, sends a message
 * again. If this node is still at work on that message, or has just finished it, the second delivery gets
 * the outcome of the first, and no handler runs twice.
 */
export class Redelivery implements NodePlugin {
  readonly #runs = new Runs();
  #successes = new Runs();
  #olderSuccesses = new Runs();
  #agesAt = -Infinity;
  /** The run of a message that has crashed a replica before. Only this node sees those of all producers. */
  #suspect: { readonly run: Run; readonly isAloneUntil: number } | undefined;

  constructor(private readonly core: Core) {}

  substituteFor(delivery: Delivery): Handler | undefined {
    if (!isStored(delivery.envelope)) return undefined;
    const run =
      this.#runs.find(delivery) ??
      this.#successes.find(delivery) ??
      this.#olderSuccesses.find(delivery);
    if (run) {
      return substitute(delivery, (job) => {
        if (run.jobs > 0) (run.followers ??= []).push(job);
        else end(job, run.error);
      });
    }
    const suspect = this.#suspect;
    const mustWait =
      suspect &&
      (delivery.envelope.replyTo!.callback.crashes || this.core.clock.now() < suspect.isAloneUntil);
    if (!mustWait) return undefined;
    const message = 'This replica is trying a message that may have crashed another.';
    return substitute(delivery, (job) => job.reject(new KinoError('OVERLOADED', message)));
  }

  jobQueued(job: JobControl): void {
    if (!isDurable(job)) return;
    const run = this.#runs.find(job.delivery) ?? this.#runs.add(new Run(job.delivery));
    run.jobs++;
    const { crashes } = job.envelope.replyTo!.callback;
    if (crashes) this.#suspect = { run, isAloneUntil: this.core.clock.now() + aloneMs(crashes) };
  }

  /** A job that is cut short may still end without an error, if it has only passed its message on. */
  jobAborted(job: JobControl, reason: KinoError): void {
    const run = isDurable(job) && this.#runs.find(job.delivery);
    if (run && job.outcome.kind === 'handedOver') run.error ??= reason;
  }

  jobEnded(job: JobControl, { kind, error }: Outcome): void {
    if (!isDurable(job)) return;
    if (kind === 'failed' || error?.code === 'TIMEOUT') this.#logFailure(job, error!);
    const run = this.#runs.find(job.delivery)!;
    run.error ??= error;
    if (--run.jobs > 0) return;
    this.#runs.delete(run);
    if (this.#suspect?.run === run) this.#suspect = undefined;
    if (!run.error) this.#remember(run);
    for (const follower of run.followers?.splice(0) ?? []) end(follower, run.error);
  }

  #remember(run: Run): void {
    const now = this.core.clock.now();
    if (this.#successes.size >= MEMORY.successes || now >= this.#agesAt) {
      this.#olderSuccesses = this.#successes;
      this.#successes = new Runs();
      this.#agesAt = now + MEMORY.ms;
    }
    this.#successes.add(run);
  }

  /** Nest has just logged what was thrown. That may quote the payload, so it is not repeated. */
  #logFailure({ envelope, messageId, attempt }: JobControl, { code }: KinoError): void {
    this.core.log.warnSparingly(
      `durable ${messageId}`,
      `Attempt ${attempt} at a durable ${quoted(envelope.route)} failed (${code}). [messageId ${messageId}]`,
    );
  }
}

function isDurable({ envelope, handler }: JobControl): boolean {
  return isStored(envelope) && Boolean(handler.options.durable);
}

function end(follower: JobControl, error: KinoError | undefined): void {
  if (error) follower.failed(error);
  follower.complete();
}
