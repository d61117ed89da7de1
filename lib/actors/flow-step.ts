import type { ActorOutput } from '../message/actor-result.js';
import { ANSWERED, fork } from '../message/branch.js';
import { Call, Envelope } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { routeOfMessage } from '../message/message-class.js';
import { NOTHING } from '../message/payload.js';
import { inPartition, patternOf, quoted } from '../message/route.js';
import type { MailingOrder, MailingSender } from '../router/mailing.js';
import type { Post } from '../router/post.js';
import type { Timer } from '../runtime/clock.js';
import type { Job } from './job.js';
import { outputsOf } from './outputs.js';

const MAX_TRACED_OUTPUTS = 100;
const STUCK_MS = 250;

/** Sends a job's outputs on: to the caller if it expects them, and else to their handlers. */
export class FlowStep implements MailingSender {
  /** The part of the flow that this step has not passed on to a later one, if any is left. */
  branch: string | undefined;
  routes: readonly string[] | undefined;
  readonly #job: Job;
  readonly #post: Post;
  #waiting = 0;
  #watch: Timer | undefined;
  #runsAhead = false;

  constructor(job: Job) {
    this.#job = job;
    this.#post = job.delivery.inbox.post;
    this.branch = job.envelope.call?.branch;
  }

  /** Whether an output has yet to be given to its channel. That keeps the input unfinished. */
  get isWaiting(): boolean {
    return this.#waiting > 0;
  }

  /** Whether a generator may yield again. */
  get hasRoom(): boolean {
    return this.#waiting === 0 || this.#runsAhead;
  }

  /**
   * A generator keeps its slot while it waits for a channel, and in a ring the messages on that
   * channel wait for a slot. Depth grows along every other kind of wait, so such a cycle has a
   * generator for which a deeper message waits. That one runs ahead, within the outbox.
   */
  watchForDeadlock(): void {
    if (this.hasRoom) return;
    const { envelope } = this.#job;
    this.#watch = this.#post.clock.after(STUCK_MS, () => {
      this.#runsAhead = waitingFor(this.#job).some(
        ({ envelope: { hops } }) => hops > envelope.hops,
      );
      if (this.#runsAhead) this.#job.advance();
      else this.watchForDeadlock();
    });
  }

  /** Takes a value for which `isOutput` holds. */
  send(value: unknown, isLast: boolean): void {
    try {
      this.#send(outputsOf(value), isLast);
    } catch (error) {
      if (!(error instanceof KinoError)) throw error;
      this.#job.responder.fail(error, true);
    }
  }

  #send(outputs: readonly ActorOutput[], isLast: boolean): void {
    const { responder, envelope } = this.#job;
    const expect = envelope.call?.callback.expect ?? [];
    if (envelope.trace !== undefined) {
      const routes = outputs.map(({ message }) => routeOfMessage(message));
      this.routes = [...(this.routes ?? []), ...routes].slice(0, MAX_TRACED_OUTPUTS);
    }
    const isAnswer = (output: ActorOutput): boolean =>
      isUnicast(output) && expect.includes(routeOfMessage(output.message));
    const answer = outputs.find(isAnswer);
    const mismatch = answer ? undefined : outputs.find((output) => isOtherVersion(output, expect));
    const onward = outputs.filter(
      (output) => !isAnswer(output) && (output !== mismatch || this.#hasHandler(output)),
    );
    if (answer || mismatch) this.branch = ANSWERED;

    let envelopes: Envelope[];
    try {
      const calls = this.#shareCall(onward.filter(isUnicast).length, isLast);
      // All or none, so that one message that cannot be encoded does not leave a step half taken.
      envelopes = onward.map((output) =>
        this.#seal(output, isUnicast(output) ? calls.pop() : undefined),
      );
    } catch (error) {
      return responder.report(error as KinoError, this.#unsealed(error as KinoError), undefined);
    }
    if (answer) responder.answer(answer.message, true);
    else if (mismatch) responder.fail(wrongVersion(mismatch, expect), true);
    this.#waiting += envelopes.length;
    for (const [index, { distribution, options }] of onward.entries()) {
      this.#post.mail({ envelope: envelopes[index]!, distribution, options, sender: this });
    }
  }

  sent(): void {
    if (--this.#waiting === 0) this.#watch?.cancel();
    this.#job.advance();
  }

  /** Events and broadcasts have left the caller behind. */
  failed(
    error: KinoError,
    envelope: Envelope,
    service: string | undefined,
    distribution: MailingOrder['distribution'],
  ): void {
    if (distribution === 'unicast') this.#job.responder.report(error, envelope, service);
    else this.#post.deadLetter(error, envelope, service);
  }

  /** The caller's call for each of `count` messages. More values to come keep a share for them. */
  #shareCall(count: number, isLast: boolean): Call[] {
    const { call } = this.#job.envelope;
    if (call?.callback.wants !== 'message' || count === 0) return [];
    const branches = fork(this.branch!, isLast ? count : count + 1);
    this.branch = isLast ? undefined : branches.pop();
    return branches.map((branch) =>
      branch === call.branch ? call : new Call({ ...call, branch }),
    );
  }

  #seal({ message, options }: ActorOutput, call: Call | undefined): Envelope {
    const { envelope, correlationId, trace } = this.#job;
    return this.#post.seal(
      { route: routeOfMessage(message), value: message, options },
      this.#post.deadlineIn(options.timeoutMs),
      call,
      { hops: envelope.hops, metadata: envelope.metadata, correlationId, trace },
    );
  }

  /** Stands for an output that could not be encoded. */
  #unsealed({ route = '' }: KinoError): Envelope {
    const { envelope, correlationId } = this.#job;
    const serial = this.#post.nextSerial();
    const hops = envelope.hops + 1;
    const own = { route, serial, hops, correlationId, payload: NOTHING, origin: undefined };
    return new Envelope({ ...envelope, ...own });
  }

  #hasHandler({ message, options }: ActorOutput): boolean {
    const route = inPartition(routeOfMessage(message), options.partition);
    return this.#post.router.routes.get(route).targets.length > 0;
  }
}

/** The jobs that wait for a slot or a key of `holder`'s, or for one that such a job holds. */
function waitingFor(holder: Job): Job[] {
  const waiting = holder.delivery.inbox.jobs().filter(({ isWaiting }) => isWaiting);
  const held = new Set(holder.exclusions);
  for (;;) {
    const { size } = held;
    const behind = waiting.filter(({ exclusions }) => exclusions.some((each) => held.has(each)));
    for (const each of behind.flatMap(({ exclusions }) => exclusions)) held.add(each);
    if (held.size === size) return behind;
  }
}

function isUnicast({ distribution }: ActorOutput): boolean {
  return distribution === 'unicast';
}

function isOtherVersion(output: ActorOutput, expect: readonly string[]): boolean {
  if (!isUnicast(output) || expect.length === 0) return false;
  const identity = patternOf(routeOfMessage(output.message));
  return expect.some((route) => patternOf(route) === identity);
}

function wrongVersion({ message }: ActorOutput, expect: readonly string[]): KinoError {
  return new KinoError(
    'FLOW_ENDED',
    `The flow produced ${quoted(routeOfMessage(message))}, but its caller expects another version: ${expect.map(quoted).join(' or ')}.`,
  );
}
