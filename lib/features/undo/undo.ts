import { signedUndo } from '../../core/access/signatures.js';
import type { JobControl } from '../../core/actors/handler.js';
import type { Outputs } from '../../core/actors/job-plugin.js';
import { Envelope, sizeOfUndo, type UndoMessage } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import { MAX_UNDO_BYTES } from '../../core/message/limits.js';
import { routeOfMessage } from '../../core/message/message-class.js';
import { isForOne, type ActorOutput } from '../../core/message/next-steps.js';
import type { Outcome, Setback } from '../../core/message/outcome.js';
import { quoted } from '../../core/message/route.js';
import type { Core, NodePlugin } from '../../core/plugin.js';
import type { PreviousStep } from '../../core/router/encoder.js';
import type { Publication } from '../../core/router/fan-out.js';
import { isReachable } from '../../core/router/target.js';
import { isAboutUndo, ROLLBACK } from './outputs.js';
import { Rollbacks } from './rollbacks.js';

/** The undo messages that one job holds: those that came with its message, and those that it has added. */
interface UndoStack {
  messages: readonly UndoMessage[];
  hasPassedOn: boolean;
}

/** Lets a flow carry messages that undo its steps, and sends those if it fails for certain. */
export class Undo implements NodePlugin {
  readonly feature = 'undo';
  /** Most jobs have none. Messages leave a stack once: with the next step, or in `#settle`. */
  readonly #stacks = new WeakMap<JobControl, UndoStack>();
  readonly #rollbacks: Rollbacks;

  constructor(private readonly core: Core) {
    this.#rollbacks = new Rollbacks(core);
  }

  get isBusy(): boolean {
    return this.#rollbacks.isBusy;
  }

  jobQueued(job: JobControl): void {
    const messages = job.envelope.undo;
    if (messages) this.#stacks.set(job, { messages, hasPassedOn: false });
  }

  takeOutputs(given: readonly ActorOutput[], outputs: Outputs): readonly ActorOutput[] {
    if (!given.some(isAboutUndo)) return given;
    const { job } = outputs;
    const rest = given.filter((output) => !isAboutUndo(output));
    for (const output of given)
      if (isAboutUndo(output) && output !== ROLLBACK) this.#add(job, output);
    if (outputs.hasSentStep) {
      const message = `The handler of ${quoted(job.envelope.route)} gave an undo or a rollback after its next step had left. Yield it before that step, or with it.`;
      const error = new KinoError('FLOW_ENDED', message);
      this.jobEnded(job, { kind: 'unknown', step: job.envelope, error });
      throw error;
    }
    if (!given.includes(ROLLBACK)) return rest;
    this.#rollbacks.send(this.#take(job), job.asStep);
    // A caller that expects no class takes the handler's own value, which is then this message.
    const answer = job.wantsValues ? rest.find(isForOne) : undefined;
    if (answer) outputs.answer(answer.message);
    return rest.filter((output) => output !== answer);
  }

  /** The next step takes the messages along. Only one can, or they could be sent twice. */
  outputsLeaving(job: JobControl, leaving: Publication[], answersCaller: boolean): void {
    const stack = this.#stacks.get(job);
    if (!stack || (stack.messages.length === 0 && !stack.hasPassedOn)) return;
    // A generator may yield on after its step has failed. The flow is then undone, and must not go on.
    const { error } = job.outcome;
    if (error && error.code !== 'TIMEOUT' && !stack.hasPassedOn) return void leaving.splice(0);
    const [next, second] = leaving.filter(isForOne);
    if (stack.hasPassedOn ? next : second) {
      const message =
        `The handler of ${quoted(job.envelope.route)} forked its flow while undo messages were ` +
        'pending. Return one next step, and the other messages as ActorResult.emit(...).';
      throw new KinoError('FLOW_ENDED', message);
    }
    if (next) {
      const envelope = new Envelope({ ...next.envelope, undo: this.#take(job) });
      leaving[leaving.indexOf(next)] = { ...next, envelope };
      stack.hasPassedOn = true;
    } else if (answersCaller) this.#take(job);
  }

  jobEnded(job: JobControl, outcome: Outcome): void {
    if (this.#stacks.has(job)) this.#settle(this.#take(job), job.asStep, outcome);
  }

  stepLost(setback: Setback<Envelope>): void {
    const { undo, hops, metadata, correlationId = '', trace } = setback.step;
    if (undo) this.#settle(undo, { hops, metadata, correlationId, trace }, setback);
  }

  /**
   * Fails the waiting steps that carry undo messages, while this node can still send those: the steps
   * whose service cannot be reached, and in the end every one.
   */
  hurry(isTimeUp: boolean): void {
    const { nodeId, router } = this.core;
    for (const copy of router.waiting.copies(1)) {
      const { envelope, destination } = copy;
      if (!envelope.undo || (!isTimeUp && destination.targets.some(isReachable))) continue;
      const message = `${nodeId} shut down while ${quoted(envelope.route)} waited for its handler.`;
      router.giveUp(copy, new KinoError('CLOSED', message));
    }
  }

  close(closure: KinoError): void {
    this.#rollbacks.abandon(closure);
  }

  /** Decides the fate of undo messages. After a success nobody needs them, or another node has them. */
  #settle(messages: readonly UndoMessage[], step: PreviousStep, { kind, error }: Outcome): void {
    if (kind === 'failed' || kind === 'notStarted') this.#rollbacks.send(messages, step);
    else if (kind === 'unknown') this.#rollbacks.withhold(messages, step, error);
  }

  #take(job: JobControl): readonly UndoMessage[] {
    const stack = this.#stacks.get(job);
    const messages = stack?.messages ?? [];
    if (stack) stack.messages = [];
    return messages;
  }

  /** Throws a `KinoError` if the message cannot travel. */
  #add(job: JobControl, { message, options }: ActorOutput): void {
    const stack = this.#stacks.get(job) ?? { messages: [], hasPassedOn: false };
    const given = { route: routeOfMessage(message), value: message, options, isKept: true };
    const encoded = this.core.encoder.encode(given, Infinity, undefined, job.asStep);
    const { route, payload, key, metadata, serial } = encoded;
    const { nodeId: id, service, router } = this.core;
    const { credential } = router.access;
    const plain = { route, payload, key, to: options.to, node: options.node, metadata };
    const added = credential
      ? signedUndo(plain, { id, service, serial }, job.correlationId, credential)
      : { ...plain, metadata: metadata === job.envelope.metadata ? undefined : metadata };
    const messages = [...stack.messages, added];
    if (sizeOfUndo(messages) > MAX_UNDO_BYTES) {
      const limit = `A flow's undo messages may take ${MAX_UNDO_BYTES} bytes in all`;
      throw new KinoError('TOO_LARGE', `${limit}, and ${quoted(route)} does not fit.`);
    }
    this.#stacks.set(job, { ...stack, messages });
  }
}
