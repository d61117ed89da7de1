import { ANSWERED, fork } from '../message/branch.js';
import { Envelope, ReplyTo } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { routeOfMessage } from '../message/message-class.js';
import { isForOne, nextStepsOf, type ActorOutput } from '../message/next-steps.js';
import { NOTHING } from '../message/payload.js';
import { inPartition, patternOf, quoted } from '../message/route.js';
import type { Loss, OneWayObserver, Publication } from '../router/fan-out.js';
import type { SendingParts } from '../router/publisher.js';
import type { Timer } from '../runtime/clock.js';
import { Queue } from '../runtime/queue.js';
import type { JobControl } from './handler.js';
import type { JobPlugin, Outputs } from './job-plugin.js';
import type { Responder } from './responder.js';

const MAX_PUBLISHED = 1_024;
const MAX_TRACED_OUTPUTS = 100;
/** How long a generator waits for a channel before it is checked for a deadlock. */
const STUCK_MS = 250;

export interface FlowStepParts extends SendingParts {
  readonly plugins: readonly JobPlugin[];
}

/** The job whose outputs a flow step sends. */
export interface FlowStepOwner extends JobControl {
  readonly responder: Responder;
  failed(error: KinoError, step?: Envelope): void;
  /** Something that the job waits for may have happened. */
  advance(): void;
}

/** Sends a job's outputs on: to the caller if it expects them, and else to their handlers. */
export class FlowStep implements OneWayObserver, Outputs {
  /** The part of the flow that this step has not passed on to a later one, if any is left. */
  branch: string | undefined;
  /** The routes of its first outputs, if its message is traced. */
  routes: readonly string[] = [];
  hasSentStep = false;
  /** The outputs that have not left: all of them, those that the router has, and the rest. */
  #unsent = 0;
  #published = 0;
  readonly #queued = new Queue<Publication>();
  #isPublishing = false;
  #deadlockCheck: Timer | undefined;
  #runsAhead = false;

  constructor(
    private readonly parts: FlowStepParts,
    readonly job: FlowStepOwner,
  ) {
    this.branch = job.envelope.replyTo?.branch;
  }

  /** Whether an output has yet to leave. That keeps the input unfinished. */
  get isWaiting(): boolean {
    return this.#unsent > 0;
  }

  /** Whether a generator may yield again. */
  get hasRoom(): boolean {
    return this.#unsent === 0 || this.#runsAhead;
  }

  /**
   * A generator keeps its slot while it waits for a channel, which can deadlock. Say that A yields to
   * B, and B yields to A, each with `concurrency: 1`. A's output waits for B's full channel, whose
   * messages wait for B's slot, whose output in turn waits for A's. In any such cycle, one generator
   * holds up a message with more hops than its own. That generator is no longer paused, and its
   * outputs wait in the outbox instead.
   */
  watchForDeadlock(holdsUpDeeperJob: () => boolean): void {
    if (this.hasRoom) return;
    this.#deadlockCheck = this.parts.clock.after(STUCK_MS, () => {
      this.#runsAhead = holdsUpDeeperJob();
      if (this.#runsAhead) this.job.advance();
      else this.watchForDeadlock(holdsUpDeeperJob);
    });
  }

  /** Takes an `ActorResult`, a message, or a list of those. */
  send(value: unknown, isLast: boolean): void {
    try {
      let outputs = nextStepsOf(value);
      for (const plugin of this.parts.plugins)
        outputs = plugin.takeOutputs?.(outputs, this) ?? outputs;
      this.#send(outputs, isLast);
    } catch (error) {
      if (!(error instanceof KinoError)) throw error;
      this.job.failed(error);
    }
  }

  answer(message: object): void {
    this.job.responder.answer(message, true);
  }

  reached(): void {
    this.#published--;
    if (--this.#unsent === 0) this.#deadlockCheck?.cancel();
    this.#publish();
    this.job.advance();
  }

  /**
   * Only a unicast carries the flow on to its caller, so a lost event is a dead letter. Neither loss is
   * this job's failure: its handler has done its part.
   */
  lost(loss: Loss): void {
    for (const plugin of this.parts.plugins) plugin.stepLost?.(loss);
    if (loss.isUnicast) this.job.responder.report(loss, loss.service);
    else this.parts.deadLetters.report(loss.error, loss.step, loss.service);
  }

  #send(outputs: readonly ActorOutput[], isLast: boolean): void {
    const { job } = this;
    const { envelope } = job;
    const expect = envelope.replyTo?.callback.expect ?? [];
    if (envelope.trace !== undefined) {
      const routes = outputs.map(({ message }) => routeOfMessage(message));
      this.routes = [...this.routes, ...routes].slice(0, MAX_TRACED_OUTPUTS);
    }
    const isAnswer = (output: ActorOutput): boolean =>
      isForOne(output) && expect.includes(routeOfMessage(output.message));
    const answer = outputs.find(isAnswer);
    const mismatch = answer ? undefined : outputs.find((output) => isOtherVersion(output, expect));
    const onward = outputs.filter(
      (output) => !isAnswer(output) && (output !== mismatch || this.#hasHandler(output)),
    );
    const steps = onward.filter(isForOne).length;
    const answersCaller = (answer ?? mismatch) !== undefined;
    if (answersCaller) this.branch = ANSWERED;

    let leaving: Publication[];
    try {
      const shares = this.#shareCaller(steps, isLast);
      // All or none, so that one message that cannot be encoded does not leave a step half taken.
      leaving = onward.map((each) => this.#encode(each, isForOne(each) ? shares.pop() : undefined));
    } catch (error) {
      return job.failed(error as KinoError, this.#placeholder(error as KinoError));
    }
    for (const plugin of this.parts.plugins) plugin.outputsLeaving?.(job, leaving, answersCaller);
    this.hasSentStep ||= steps > 0;
    if (answer) this.answer(answer.message);
    else if (mismatch) job.failed(wrongVersion(mismatch, expect));
    this.#unsent += leaving.length;
    for (const publication of leaving) this.#queued.push(publication);
    this.#publish();
  }

  /** A long list goes out as fast as it can leave, where all at once it would overflow the outbox. */
  #publish(): void {
    if (this.#isPublishing) return;
    this.#isPublishing = true;
    while (this.#queued.length > 0 && (this.#published < MAX_PUBLISHED || this.#runsAhead)) {
      this.#published++;
      this.parts.publisher.publish(this.#queued.shift()!);
    }
    this.#isPublishing = false;
  }

  /**
   * Forks this step's branch into one for each of `count` messages. Unless `isLast`, the step keeps
   * one more for the outputs that its handler has yet to give.
   */
  #shareCaller(count: number, isLast: boolean): ReplyTo[] {
    const { replyTo } = this.job.envelope;
    if (replyTo?.callback.wants !== 'message' || count === 0) return [];
    const branches = fork(this.branch!, isLast ? count : count + 1);
    this.branch = isLast ? undefined : branches.pop();
    return branches.map((branch) =>
      branch === replyTo.branch ? replyTo : new ReplyTo({ ...replyTo, branch }),
    );
  }

  #encode({ message, distribution, options }: ActorOutput, replyTo?: ReplyTo): Publication {
    const { encoder } = this.parts;
    const given = { route: routeOfMessage(message), value: message, options };
    const deadline = encoder.deadlineIn(options.timeoutMs);
    const envelope = encoder.encode(given, deadline, replyTo, this.job.asStep);
    return { envelope, distribution, options, observer: this };
  }

  /**
   * An output that could not be encoded has no envelope, so its failure is reported with this empty
   * one.
   */
  #placeholder({ route = '' }: KinoError): Envelope {
    const { envelope, asStep } = this.job;
    const serial = this.parts.encoder.nextSerial();
    const hops = envelope.hops + 1;
    return new Envelope({
      ...envelope,
      route,
      serial,
      hops,
      correlationId: asStep.correlationId,
      payload: NOTHING,
      origin: undefined,
    });
  }

  #hasHandler({ message, options }: ActorOutput): boolean {
    const route = inPartition(routeOfMessage(message), options.partition);
    return this.parts.router.routes.get(route).targets.length > 0;
  }
}

function isOtherVersion(output: ActorOutput, expect: readonly string[]): boolean {
  if (!isForOne(output) || expect.length === 0) return false;
  const identity = patternOf(routeOfMessage(output.message));
  return expect.some((route) => patternOf(route) === identity);
}

function wrongVersion({ message }: ActorOutput, expect: readonly string[]): KinoError {
  return new KinoError(
    'FLOW_ENDED',
    `The flow produced ${quoted(routeOfMessage(message))}, but its caller expects another version: ${expect.map(quoted).join(' or ')}.`,
  );
}
