import { DELIVERY_OPTION_CHECKS } from '../message/call-options.js';
import { checkThreshold, type Threshold } from '../message/threshold.js';
import { flag, label, oneOf, options, wholeNumber, type Check } from '../runtime/checks.js';

/** The handler options that the core reads. Features add their own, and `HandlerOptions` has them all. */
export interface CoreHandlerOptions {
  /** Never announced, and never reachable from another node. Needs `KinoModule`. */
  local?: boolean;
  /** The partition that this handler serves. It gets only messages sent to that partition. */
  partition?: string;
  /** Gets emitted events on every replica, as a cache that invalidates must. */
  everyReplica?: boolean;
  /** This route's own limit on unfinished input, over the node's. */
  threshold?: Threshold;
  /**
   * When an event finds this listener blocked: `'wait'` (the default) slows the producer, and
   * `'drop'` makes that copy a dead letter.
   */
  overflow?: 'wait' | 'drop';
  /** At most this many run at a time in this node, over all senders. */
  concurrency?: number;
  /**
   * Declares a second run harmless: if its node is lost, the message is delivered again elsewhere,
   * three attempts at most.
   */
  idempotent?: boolean;
  /** Hears events and broadcasts, and never takes a request or any other message for one handler. */
  eventsOnly?: boolean;
  /**
   * Interchangeable with the route's other handlers, as while a route moves between services. It
   * shares their unicasts, where it would otherwise make them ambiguous.
   */
  shared?: boolean;
  /**
   * How long one run may take, with its holds; or for a stream, its first value. Then `ctx.signal` aborts, the message
   * fails with `TIMEOUT`, and its credit returns. Default: no limit.
   */
  timeoutMs?: number;
  /**
   * Subscribes this service to what producers send through `DurableHub`: it gets each such message
   * at least once, however long it is down. The listener needs no database. A new subscription starts
   * from when its process started, or with `{ from: 'beginning' }` from all that producers retain.
   */
  durable?: boolean | { from?: 'beginning' };
}

const checkDurable: Check<CoreHandlerOptions['durable']> = (value, name) =>
  (typeof value === 'object' ? options({ from: oneOf('beginning') }) : flag)(value, name);

export const CORE_HANDLER_OPTION_CHECKS = {
  local: flag,
  partition: label,
  everyReplica: flag,
  threshold: checkThreshold,
  overflow: oneOf('wait', 'drop'),
  concurrency: wholeNumber(1),
  idempotent: flag,
  eventsOnly: flag,
  shared: flag,
  timeoutMs: DELIVERY_OPTION_CHECKS.timeoutMs,
  durable: checkDurable,
};
