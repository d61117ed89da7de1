import { DELIVERY_OPTION_CHECKS } from '../../core/message/call-options.js';
import type { DeliveryOptions } from '../../core/message/call-options.js';
import { NO_OPTIONS } from '../../core/message/call-options.js';
import { outputOf, type ActorOutput } from '../../core/message/next-steps.js';
import { options } from '../../core/runtime/checks.js';

/** The options of an undo message. It may be sent by another node, and much later. */
export type UndoOptions = Omit<DeliveryOptions, 'signal' | 'timeoutMs'>;

const { signal: _, timeoutMs: __, ...UNDO_OPTION_CHECKS } = DELIVERY_OPTION_CHECKS;
const checkUndoOptions = options(UNDO_OPTION_CHECKS);

/** It is no message, but the word to send the flow's undo messages now. */
export const ROLLBACK: ActorOutput = { message: {}, distribution: 'unicast', options: NO_OPTIONS };

/** An output that is not sent, but kept for a failure. */
export function undoOutputOf(message: object, given: UndoOptions): ActorOutput & { isUndo: true } {
  return { ...outputOf(message, 'unicast', checkUndoOptions(given, 'undo options')), isUndo: true };
}

export function isAboutUndo(output: ActorOutput): boolean {
  return output === ROLLBACK || 'isUndo' in output;
}
