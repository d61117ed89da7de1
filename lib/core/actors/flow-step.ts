import type { ActorOutput } from '../message/actor-result.js';
import { ANSWERED, fork } from '../message/branch.js';
import { Envelope, ReplyTo } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { routeOfMessage } from '../message/message-class.js';
import { NOTHING } from '../message/payload.js';
import { inPartition, patternOf, quoted } from '../message/route.js';
import type { DeadLetters } from '../monitoring/dead-letters.js';
import type { Encoder, PreviousStep } from '../router/encoder.js';
import type { Loss, OneWayObserver, Publication } from '../router/fan-out.js';
import type { Publisher } from '../router/publisher.js';
import type { RouteTable } from '../router/route-table.js';
import type { Undoer } from '../../features/undo/undoer.js';
import type { Clock, Timer } from '../runtime/clock.js';
import { Queue } from '../runtime/queue.js';
import { nextStepsOf } from './outputs.js';
import type { Responder } from './responder.js';
import type { UndoStack } from '../../features/undo/undo-stack.js';

const MAX_PUBLISHED = 1_024;
const MAX_TRACED_OUTPUTS = 100;
/** How long a generator waits for a channel before it is checked for a deadlock. */
const STUCK_MS = 250;

export interface FlowStepParts {
  readonly clock: Clock;
  readonly encoder: Encoder;
  readonly publisher: Publisher;
  readonly routes: RouteTable;
  readonly deadLetters: DeadLetters;
  readonly undoer: Undoer;
}

/** The job whose outputs a flow step sends. */
export interface FlowStepOwner {
  readonly envelope: Envelope;
  readonly asStep: PreviousStep;
  readonly undo: UndoStack;
  readonly responder: Responder;
  /** Something that the job waits for may have happened. */
  advance(): void;
}

/** Sends a job's outputs on: to the caller if it expects them, and else to their handlers. */
export class FlowStep implements OneWayObserver {
  /** The part of the flow that this step has not passed on to a later one, if any is left. */
  branch: string | undefined;
  /** The routes of its first outputs, if its message is traced. */
  routes: readonly string[] = [];
  readonly #parts: FlowStepParts;
  readonly #job: FlowStepOwner;
  /** The outputs that have not left: all of them, those that the router has, and the rest. */
  #unsent = 0;
  #published = 0;
  readonly #queued = new Queue<Publication>();
  #isPublishing = false;
  #deadlockCheck: Timer | undefined;
  #runsAhead = false;
  /** Whether its job has an undo stack. Most have no use for one. */
  #hasUndo: boolean;
  #hasSentStep = false;

  constructor(parts: FlowStepParts, job: FlowStepOwner) {
    this.#parts = parts;
    this.#job = job;
    this.branch = job.envelope.replyTo?.branch;
    this.#hasUndo = job.envelope.undo !== undefined;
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
    this.#deadlockCheck = this.#parts.clock.after(STUCK_MS, () => {
      this.#runsAhead = holdsUpDeeperJob();
      if (this.#runsAhead) this.#job.advance();
      else this.watchForDeadlock(holdsUpDeeperJob);
    });
  }

  /** Takes an `ActorResult`, a message, or a list of those. */
  send(value: unknown, isLast: boolean): void {
    let outputs: readonly ActorOutput[];
    try {
      outputs = nextStepsOf(value);
      if (outputs.some(hasRole)) outputs = this.#takeUndo(outputs);
    } catch (error) {
      if (!(error instanceof KinoError)) throw error;
      return this.#job.responder.fail(error, true);
    }
    this.#send(outputs, isLast);
  }

  reached(): void {
    this.#published--;
    if (--this.#unsent === 0) this.#deadlockCheck?.cancel();
    this.#publish();
    this.#job.advance();
  }

  /** Only a unicast carries the flow on to its caller. A lost event is a dead letter. */
  lost({ error, envelope, service, isUnicast, isUnstarted }: Loss): void {
    this.#parts.undoer.stepLost(envelope, error, isUnstarted);
    if (isUnicast) this.#job.responder.report(error, envelope, service);
    else this.#parts.deadLetters.report(error, envelope, service);
  }

  /** Gives the job's undo stack what is meant for it, and returns the other outputs. */
  #takeUndo(outputs: readonly ActorOutput[]): ActorOutput[] {
    const { undo, responder } = this.#job;
    const rest = outputs.filter((output) => !hasRole(output));
    this.#hasUndo = true;
    for (const output of outputs) if (output.role === 'undo') undo.add(output);
    if (this.#hasSentStep) {
      const message = `The handler of ${quoted(this.#job.envelope.route)} gave an undo or a rollback after its next step had left. Yield it before that step, or with it.`;
      const error = new KinoError('FLOW_ENDED', message);
      undo.withhold(error);
      throw error;
    }
    if (!outputs.some(({ role }) => role === 'rollback')) return rest;
    undo.send();
    // A caller that expects no class takes the handler's own value, which is then this message.
    const answer = responder.wantsValues ? rest.find(isForOne) : undefined;
    if (answer) responder.answer(answer.message, true);
    return rest.filter((output) => output !== answer);
  }

  #send(outputs: readonly ActorOutput[], isLast: boolean): void {
    const { responder, envelope } = this.#job;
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
    const stack = this.#hasUndo ? this.#job.undo : undefined;
    let undo: Envelope['undo'];
    try {
      undo = stack?.forNextStep(steps);
    } catch (error) {
      return responder.fail(error as KinoError, true);
    }
    if (answer || mismatch) this.branch = ANSWERED;

    let envelopes: Envelope[];
    try {
      const shares = this.#shareCaller(steps, isLast);
      // All or none, so that one message that cannot be encoded does not leave a step half taken.
      envelopes = onward.map((output) =>
        this.#encode(output, isForOne(output) ? shares.pop() : undefined),
      );
    } catch (error) {
      return responder.report(error as KinoError, this.#placeholder(error as KinoError), undefined);
    }
    this.#hasSentStep ||= steps > 0;
    if (undo) {
      const next = onward.findIndex(isForOne);
      envelopes[next] = new Envelope({ ...envelopes[next]!, undo });
      stack!.passedOn();
    } else if (answer || mismatch) stack?.drop();
    if (answer) responder.answer(answer.message, true);
    else if (mismatch) responder.fail(wrongVersion(mismatch, expect), true);
    this.#unsent += envelopes.length;
    for (const [index, { distribution, options }] of onward.entries()) {
      this.#queued.push({ envelope: envelopes[index]!, distribution, options, observer: this });
    }
    this.#publish();
  }

  /** A long list goes out as fast as it can leave, where all at once it would overflow the outbox. */
  #publish(): void {
    if (this.#isPublishing) return;
    this.#isPublishing = true;
    while (this.#queued.length > 0 && (this.#published < MAX_PUBLISHED || this.#runsAhead)) {
      this.#published++;
      this.#parts.publisher.publish(this.#queued.shift()!);
    }
    this.#isPublishing = false;
  }

  /**
   * Forks this step's branch into one for each of `count` messages. Unless `isLast`, the step keeps
   * one more for the outputs that its handler has yet to give.
   */
  #shareCaller(count: number, isLast: boolean): ReplyTo[] {
    const { replyTo } = this.#job.envelope;
    if (replyTo?.callback.wants !== 'message' || count === 0) return [];
    const branches = fork(this.branch!, isLast ? count : count + 1);
    this.branch = isLast ? undefined : branches.pop();
    return branches.map((branch) =>
      branch === replyTo.branch ? replyTo : new ReplyTo({ ...replyTo, branch }),
    );
  }

  #encode({ message, options }: ActorOutput, replyTo: ReplyTo | undefined): Envelope {
    const { encoder } = this.#parts;
    return encoder.encode(
      { route: routeOfMessage(message), value: message, options },
      encoder.deadlineIn(options.timeoutMs),
      replyTo,
      this.#job.asStep,
    );
  }

  /**
   * An output that could not be encoded has no envelope, so its failure is reported with this empty
   * one.
   */
  #placeholder({ route = '' }: KinoError): Envelope {
    const { envelope, asStep } = this.#job;
    const serial = this.#parts.encoder.nextSerial();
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
    return this.#parts.routes.get(route).targets.length > 0;
  }
}

function hasRole({ role }: ActorOutput): boolean {
  return role !== undefined;
}

function isForOne({ distribution }: ActorOutput): boolean {
  return distribution === 'unicast';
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
