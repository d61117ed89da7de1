import { setTimeout as delay } from 'node:timers/promises';
import type { Execution, JobControl } from '../../core/actors/handler.js';
import { isRepeatable, MAX_ATTEMPTS } from '../../core/link/message-record.js';
import { NO_OPTIONS } from '../../core/message/call-options.js';
import { Audience, isStored } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import { quoted } from '../../core/message/route.js';
import type { NodeApi } from '../../node/node-api.js';
import { jsonFrom } from '../messages/json-output.js';
import { finishWith } from './answers.js';
import { REFUSES_TOKEN, type Answer, type App, type Exchange } from './app.js';
import { headersOf } from './headers.js';
import type { KeyLocks } from './key-locks.js';
import type { TokenVerdicts } from './token-verdicts.js';

/** How often a request is sent that an app which is up does not read. Mostly it has just closed an idle connection. */
const MAX_SENDS = 4;
/** A process that dies closes its sockets one after the other. */
const DYING_MS = 50;

/** One life of the app, from when it is found up until it is found down. */
export interface AppLife {
  readonly app: App;
  /** The node that makes the app's calls. It outlasts this life. */
  readonly caller: NodeApi;
  /** These two outlast it as well. */
  readonly keys: KeyLocks;
  readonly token: TokenVerdicts;
  readonly isOver: boolean;
  /** Looks at the app now. */
  check(): Promise<void>;
  /** The app has refused the sidecar. */
  refused(problem: string): void;
}

/** One run of a job, which is a request to the app. */
export class AppRun implements Execution {
  #body = '';
  #sends = 0;
  #drops = 0;
  #close: (() => void) | undefined;

  constructor(
    private readonly job: JobControl,
    private readonly life: AppLife,
    private readonly path: string,
  ) {}

  start(): void {
    const { job } = this;
    const { payload, route, hasBody } = job.envelope;
    if (hasBody)
      return job.reject(
        new KinoError(
          'BAD_MESSAGE',
          `${quoted(route)} is behind a sidecar, which takes no uploads.`,
        ),
      );
    try {
      const value = job.decode();
      const data: unknown = payload.isPacket ? Object(value).data : value;
      this.#body = jsonFrom(payload.codec, data);
    } catch (error) {
      if (!(error instanceof KinoError)) throw error;
      return job.reject(error);
    }
    this.#send();
  }

  /** The app cannot be stopped, only left. So a key stays taken until the app answers, or the job is given up. */
  interrupt(): void {
    const { job } = this;
    if (job.envelope.key !== undefined && job.outcome.kind !== 'unknown' && this.#close) return;
    if (this.#close) {
      this.#close();
      this.#leaveApp();
    }
    job.complete();
  }

  #send(): void {
    const { job, life } = this;
    // A turn later the node has said goodbye, so that the sender takes the message to another replica.
    if (life.isOver) return job.clock.nextTurn(() => this.#giveBack());
    const { key } = job.envelope;
    if (key !== undefined && !life.keys.take(key, () => job.isAtWork && this.#send())) return;
    this.#sends++;
    this.#close = life.app.post(
      this.path,
      headersOf(job, job.attempt + this.#drops),
      this.#body,
      (exchange) => {
        this.#leaveApp();
        if (typeof exchange === 'object' && !this.#refusesToken(exchange)) this.#finish(exchange);
        else this.#recover(exchange).catch((error) => job.fail(job.explain(error)));
      },
    );
  }

  #leaveApp(): void {
    const { key } = this.job.envelope;
    this.#close = undefined;
    if (key !== undefined) this.life.keys.release(key);
  }

  #refusesToken({ status }: Answer): boolean {
    if (status === 401) return this.life.token.blamesToken(this.job.messageId);
    this.life.token.accepted();
    return false;
  }

  #finish(answer: Answer): void {
    const { job, life, path } = this;
    const { status } = answer;
    // A 4xx that reaches a caller is an ordinary answer.
    if (status >= 300 && !(status >= 400 && status < 500 && job.envelope.replyTo)) {
      const line = `The app answered ${status} at ${path}, to the message ${job.messageId}.`;
      life.caller.runtime.log.warnSparingly(path, line);
    }
    finishWith(job, answer);
  }

  async #recover(exchange: Exchange): Promise<void> {
    const { job, life } = this;
    if (typeof exchange === 'object') life.refused(REFUSES_TOKEN);
    else {
      if (exchange === 'cut') await delay(DYING_MS);
      await life.check();
    }
    if (!job.isAtWork) return;
    if (exchange !== 'cut' && (life.isOver || this.#sends < MAX_SENDS)) return this.#send();
    if (!life.isOver) return this.#dropped();
    const error = new KinoError(
      'PEER_LOST',
      `The app went down while it had ${quoted(job.envelope.route)}.`,
    );
    if (!job.giveBack(error, 'lost')) job.lost(error);
    job.complete();
  }

  /** The app is up, but has closed this connection. Mostly one of its workers has died, after doing who knows what. */
  #dropped(): void {
    const { job } = this;
    const { envelope, handler } = job;
    if (handler.options.idempotent && isRepeatable(envelope) && ++this.#drops < MAX_ATTEMPTS)
      return this.#send();
    const message = `The app closed the connection without an answer to ${quoted(envelope.route)}.`;
    this.life.caller.runtime.log.warnSparingly(`dropped ${this.path}`, message);
    // A one-way message may have a `retry`, which is for a handler's failures.
    if (!envelope.replyTo && !envelope.undo) return job.fail({ status: 'error', message });
    job.lost(new KinoError('PEER_LOST', message));
    job.complete();
  }

  /** The app has not had the message. */
  #giveBack(): void {
    const { job } = this;
    if (!job.isAtWork) return;
    const error = new KinoError(
      'UNAVAILABLE',
      `The app that handles ${quoted(job.envelope.route)} is down.`,
    );
    if (job.giveBack(error) || this.#passOn()) job.complete();
    else job.reject(error);
  }

  /** Its sender has gone, or is this very node. Unless someone will send it again, it goes to another replica from here. */
  #passOn(): boolean {
    const { envelope, delivery, handler, correlationId } = this.job;
    const { messenger, router, settings } = this.life.caller;
    const { audience, origin } = delivery;
    const isForAnyReplica = audience === Audience.One || audience === Audience.Service;
    if (!isForAnyReplica || isStored(envelope) || (envelope.replyTo && envelope.hops === 0))
      return false;
    const caller = this.job.handOver();
    const destination = router.routes
      .get(handler.route)
      .destination({ audience, service: settings.service });
    messenger.publish({
      envelope: { ...envelope, origin, correlationId },
      distribution: [destination],
      options: NO_OPTIONS,
      observer: {
        lost: (loss) => {
          this.life.caller.deadLetters.report(loss.error, loss.step, loss.service);
          messenger.stepLost(loss);
        },
      },
    });
    caller.stop();
    return true;
  }
}
