import type { ActorOutput } from '../../core/message/actor-result.js';
import { sizeOfUndo, type Envelope, type UndoMessage } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import { MAX_UNDO_BYTES } from '../../core/message/limits.js';
import { routeOfMessage } from '../../core/message/message-class.js';
import { quoted } from '../../core/message/route.js';
import type { Encoder, PreviousStep } from '../../core/router/encoder.js';
import type { Undoer } from './undoer.js';

export interface UndoStackParts {
  readonly encoder: Encoder;
  readonly undoer: Undoer;
}

/**
 * The undo messages that one job holds: those that came with its message, and those that its handler
 * has added. They leave it once: with the next step, by being sent, or by being dropped.
 */
export class UndoStack {
  #messages: readonly UndoMessage[];
  #hasPassedOn = false;

  constructor(
    private readonly parts: UndoStackParts,
    private readonly job: { readonly envelope: Envelope; readonly asStep: PreviousStep },
  ) {
    this.#messages = job.envelope.undo ?? [];
  }

  /** Throws a `KinoError` if the message cannot travel. */
  add({ message, options }: ActorOutput): void {
    const { envelope, asStep } = this.job;
    const given = { route: routeOfMessage(message), value: message, options };
    const { route, payload, key, metadata } = this.parts.encoder.encode(
      given,
      Infinity,
      undefined,
      asStep,
    );
    const own = metadata === envelope.metadata ? undefined : metadata;
    const { to, node } = options;
    const messages = [...this.#messages, { route, payload, key, to, node, metadata: own }];
    if (sizeOfUndo(messages) > MAX_UNDO_BYTES) {
      const limit = `A flow's undo messages may take ${MAX_UNDO_BYTES} bytes in all`;
      throw new KinoError('TOO_LARGE', `${limit}, and ${quoted(route)} does not fit.`);
    }
    this.#messages = messages;
  }

  /** What the next step is to carry, if the job sends `count` of them. Throws a `KinoError` at a fork. */
  forNextStep(count: number): readonly UndoMessage[] | undefined {
    const isPending = this.#messages.length > 0;
    if (count > (this.#hasPassedOn ? 0 : 1) && (isPending || this.#hasPassedOn)) {
      const message =
        `The handler of ${quoted(this.job.envelope.route)} forked its flow while undo messages were ` +
        'pending. Return one next step, and the other messages as ActorResult.emit(...).';
      throw new KinoError('FLOW_ENDED', message);
    }
    return isPending && count > 0 ? this.#messages : undefined;
  }

  passedOn(): void {
    this.#hasPassedOn = true;
    this.drop();
  }

  /** The flow has succeeded. */
  drop(): void {
    this.#messages = [];
  }

  /** The flow has failed for certain. */
  send(): void {
    const messages = this.#messages;
    this.drop();
    if (messages.length > 0) this.parts.undoer.send(messages, this.job.asStep);
  }

  /** The flow has failed, while its handler is still at work. */
  withhold(failure: KinoError): void {
    this.parts.undoer.withhold(this.#messages, this.job.asStep, failure);
    this.drop();
  }
}
