import { ActorResult, type ActorOutput } from '../message/actor-result.js';
import { isMessageLike } from '../message/message-class.js';
import type { Job } from './job.js';

/** Whether what a handler gave is meant as the next steps of its flow, and not as a reply or nothing. */
export function isOutput(value: unknown, { handler, responder }: Job): boolean {
  if (value instanceof ActorResult) return true;
  if (handler.kind !== 'typed') return false;
  const isStep = (item: unknown): boolean =>
    item instanceof ActorResult || (!responder.wantsValues && isMessageLike(item));
  return Array.isArray(value) ? value.some(isStep) : isStep(value);
}

/** A list may have gaps, as `[a, isDue && b]` has. Throws a `KinoError` if any other item is no message. */
export function outputsOf(value: unknown): readonly ActorOutput[] {
  if (value instanceof ActorResult) return value.outputs;
  return ActorResult.of(...(Array.isArray(value) ? value.filter(Boolean) : [value])).outputs;
}
