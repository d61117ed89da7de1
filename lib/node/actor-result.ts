import { checkDeliveryOptions, type DeliveryOptions } from '../core/message/call-options.js';
import { NextSteps, outputOf, outputsOf } from '../core/message/next-steps.js';
import { ROLLBACK, undoOutputOf, type UndoOptions } from '../features/undo/outputs.js';

/** Messages that a handler sends on as the next steps of its flow. */
export class ActorResult extends NextSteps {
  /**
   * Several messages. A bare one goes to the caller if the caller expects its class, and else to
   * one handler. Wrap it in `emit`, `broadcast` or `to` for anything else.
   */
  static of(...messages: (object | ActorResult)[]): ActorResult {
    return new ActorResult(outputsOf(messages));
  }

  /**
   * To one replica of each service that listens. What its handlers return cannot answer the flow's
   * caller.
   */
  static emit(message: object, options?: DeliveryOptions): ActorResult {
    return new ActorResult([outputOf(message, 'emit', checkDeliveryOptions(options))]);
  }

  /** To every handler on every node. What its handlers return cannot answer the flow's caller. */
  static broadcast(message: object, options?: DeliveryOptions): ActorResult {
    return new ActorResult([outputOf(message, 'broadcast', checkDeliveryOptions(options))]);
  }

  /** To one handler, chosen by `options`. */
  static to(message: object, options: DeliveryOptions): ActorResult {
    return new ActorResult([outputOf(message, 'unicast', checkDeliveryOptions(options))]);
  }

  /** Travels with the flow, and is sent to one handler only if a later step fails for certain. */
  static undo(message: object, options: UndoOptions = {}): ActorResult {
    return new ActorResult([undoOutputOf(message, options)]);
  }

  /** Sends the flow's undo messages, and then these as `of` would: mostly, the caller's answer. */
  static rollback(...messages: (object | ActorResult)[]): ActorResult {
    return new ActorResult([ROLLBACK, ...outputsOf(messages)]);
  }
}
