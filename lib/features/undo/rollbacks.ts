import { Envelope, type UndoMessage } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import { quoted, routeName } from '../../core/message/route.js';
import type { PreviousStep } from '../../core/router/encoder.js';
import type { SendingParts } from '../../core/router/publisher.js';

/** The undo messages of one flow that are still to be sent, oldest first, and the step that failed. */
interface Rollback {
  readonly messages: UndoMessage[];
  readonly step: PreviousStep;
}

/** Sends the undo messages of flows that have failed at this node. */
export class Rollbacks {
  readonly #rollbacks = new Set<Rollback>();

  constructor(private readonly parts: SendingParts) {}

  get isBusy(): boolean {
    return this.#rollbacks.size > 0;
  }

  /** Sends them newest first, each when the one before has finished, however that went. */
  send(messages: readonly UndoMessage[], step: PreviousStep): void {
    const rollback = { messages: [...messages], step };
    this.#rollbacks.add(rollback);
    this.#sendNext(rollback);
  }

  /** Nobody knows whether the flow went on after `failure`, so undoing it could be wrong. */
  withhold(messages: readonly UndoMessage[], step: PreviousStep, failure: KinoError): void {
    const why = `the fate of its flow is unknown, and it may have gone on. ${failure.message}`;
    this.#report({ messages: [...messages], step }, failure.code, why);
  }

  /** This node is closing, so what has not been sent never will be. */
  abandon(closure: KinoError): void {
    for (const rollback of this.#rollbacks) this.#report(rollback, 'CLOSED', closure.message);
    this.#rollbacks.clear();
  }

  #sendNext(rollback: Rollback): void {
    const message = rollback.messages.pop();
    if (!message) return void this.#rollbacks.delete(rollback);
    // It would go out as this node's own, although anyone could have written it.
    if (!message.signature && this.parts.router.access.enforces) {
      this.#report({ messages: [message], step: rollback.step }, 'FORBIDDEN', 'it is not signed.');
      return this.#sendNext(rollback);
    }
    this.parts.publisher.publish({
      envelope: this.#envelopeOf(message, rollback.step),
      distribution: 'unicast',
      options: { to: message.to, node: message.node },
      observer: { finished: () => this.#sendNext(rollback) },
    });
  }

  #report({ messages, step }: Rollback, code: KinoError['code'], why: string): void {
    const { nodeId: node, deadLetters } = this.parts;
    for (const message of messages.splice(0).toReversed()) {
      const text = `The undo message ${quoted(message.route)} was not sent: ${why}`;
      const error = new KinoError(code, text, { route: routeName(message.route), node });
      deadLetters.report(error, this.#envelopeOf(message, step), message.to);
    }
  }

  #envelopeOf(message: UndoMessage, step: PreviousStep): Envelope {
    const { route, payload, key, metadata, to, node, author, signature } = message;
    return new Envelope({
      route,
      serial: this.parts.encoder.nextSerial(),
      hops: step.hops + 1,
      payload,
      deadline: Infinity,
      metadata: signature ? metadata : (metadata ?? step.metadata),
      correlationId: step.correlationId,
      replyTo: undefined,
      key,
      origin: signature ? author : undefined,
      trace: step.trace,
      warrant: signature ? { to, node, signature } : undefined,
    });
  }
}
