import { ActorResult, outputsOf, type ActorOutput } from '../message/actor-result.js';
import { isMessageLike } from '../message/message-class.js';

/**
 * Whether what a typed handler returned is meant as the next steps of its flow. A bare message is,
 * unless the caller wants the handler's own value.
 */
export function isNextStep(value: unknown, wantsValues: boolean): boolean {
  const isStep = (item: unknown): boolean =>
    item instanceof ActorResult || (!wantsValues && isMessageLike(item));
  return Array.isArray(value) ? value.some(isStep) : isStep(value);
}

/** A list may have gaps, as `[a, isDue && b]` has. Throws a `KinoError` if any other item is no message. */
export function nextStepsOf(value: unknown): readonly ActorOutput[] {
  if (value instanceof ActorResult) return value.outputs;
  return outputsOf(Array.isArray(value) ? value.filter(Boolean) : [value]);
}
