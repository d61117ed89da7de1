import { options as optionsOf } from '../runtime/checks.js';
import { checkDeliveryOptions, DELIVERY_OPTION_CHECKS, NO_OPTIONS } from './call-options.js';
import type { DeliveryOptions } from './call-options.js';
import type { Distribution } from './envelope.js';
import { routeOfMessage } from './message-class.js';

/** One message that a handler returned, and how it is to travel. */
export interface ActorOutput {
  readonly message: object;
  readonly distribution: Distribution;
  readonly options: DeliveryOptions;
  /** An `undo` is kept for a failure. A `rollback` is no message, but the word to send those now. */
  readonly role?: 'undo' | 'rollback';
}

/** The options of an undo message. It may be sent by another node, and much later. */
export type UndoOptions = Omit<DeliveryOptions, 'signal' | 'timeoutMs'>;

const { signal: _, timeoutMs: __, ...UNDO_OPTION_CHECKS } = DELIVERY_OPTION_CHECKS;
const checkUndoOptions = optionsOf(UNDO_OPTION_CHECKS);

const ROLLBACK: ActorOutput = {
  message: {},
  distribution: 'unicast',
  options: NO_OPTIONS,
  role: 'rollback',
};

/** Messages that a handler sends on as the next steps of its flow. */
export class ActorResult {
  private constructor(readonly outputs: readonly ActorOutput[]) {}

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
    return new ActorResult([output(message, 'emit', checkDeliveryOptions(options))]);
  }

  /** To every handler on every node. What its handlers return cannot answer the flow's caller. */
  static broadcast(message: object, options?: DeliveryOptions): ActorResult {
    return new ActorResult([output(message, 'broadcast', checkDeliveryOptions(options))]);
  }

  /** To one handler, chosen by `options`. */
  static to(message: object, options: DeliveryOptions): ActorResult {
    return new ActorResult([output(message, 'unicast', checkDeliveryOptions(options))]);
  }

  /** Travels with the flow, and is sent to one handler only if a later step fails for certain. */
  static undo(message: object, options: UndoOptions = {}): ActorResult {
    const checked = checkUndoOptions(options, 'undo options');
    return new ActorResult([{ ...output(message, 'unicast', checked), role: 'undo' }]);
  }

  /** Sends the flow's undo messages, and then these as `of` would: mostly, the caller's answer. */
  static rollback(...messages: (object | ActorResult)[]): ActorResult {
    return new ActorResult([ROLLBACK, ...outputsOf(messages)]);
  }
}

/** The outputs of a list of messages and results. Throws a `KinoError` if an item is neither. */
export function outputsOf(items: readonly object[]): ActorOutput[] {
  const outputs: ActorOutput[] = [];
  for (const item of items) {
    if (item instanceof ActorResult) for (const each of item.outputs) outputs.push(each);
    else outputs.push(output(item, 'unicast', NO_OPTIONS));
  }
  return outputs;
}

function output(
  message: object,
  distribution: Distribution,
  options: DeliveryOptions,
): ActorOutput {
  // Fails inside the handler, where the stack shows which value was no message.
  routeOfMessage(message);
  return { message, distribution, options };
}
