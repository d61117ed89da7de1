import { NO_OPTIONS, type DeliveryOptions } from './call-options.js';
import type { Distribution } from './envelope.js';
import { isMessageLike, routeOfMessage } from './message-class.js';

/** One message that a handler returned, and how it is to travel. */
export interface ActorOutput {
  readonly message: object;
  readonly distribution: Distribution;
  readonly options: DeliveryOptions;
}

/** What the core knows of an `ActorResult`. */
export class NextSteps {
  protected constructor(readonly outputs: readonly ActorOutput[]) {}
}

/** Fails inside the handler if `message` is none, where the stack shows which value that was. */
export function outputOf(
  message: object,
  distribution: Distribution = 'unicast',
  options: DeliveryOptions = NO_OPTIONS,
): ActorOutput {
  routeOfMessage(message);
  return { message, distribution, options };
}

/** The outputs of a list of messages and results. Throws a `KinoError` if an item is neither. */
export function outputsOf(items: readonly object[]): ActorOutput[] {
  return items.flatMap((item) => (item instanceof NextSteps ? item.outputs : outputOf(item)));
}

/**
 * Whether what a typed handler returned is meant as the next steps of its flow. A bare message is,
 * unless the caller wants the handler's own value.
 */
export function isNextStep(value: unknown, wantsValues: boolean): boolean {
  const isStep = (item: unknown): boolean =>
    item instanceof NextSteps || (!wantsValues && isMessageLike(item));
  return Array.isArray(value) ? value.some(isStep) : isStep(value);
}

/** A list may have gaps, as `[a, isDue && b]` has. Throws a `KinoError` if any other item is no message. */
export function nextStepsOf(value: unknown): readonly ActorOutput[] {
  if (value instanceof NextSteps) return value.outputs;
  return Array.isArray(value) ? outputsOf(value.filter(Boolean)) : [outputOf(value as object)];
}

/** Whether a message goes to one handler, and so can carry its flow on to the caller. */
export function isForOne({ distribution }: { readonly distribution: unknown }): boolean {
  return distribution === 'unicast';
}
