import type { ContextHooks } from '../message/context.js';
import type { Codecs } from '../message/codecs.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Signals } from '../runtime/signals.js';
import type { DeadLetters } from './dead-letters.js';
import type { KinoCounters } from './events.js';
import type { Monitor } from './monitor.js';

/** The node options that the core obeys. */
export interface Limits {
  readonly timeoutMs: number;
  readonly routeTimeoutMs: number;
  readonly restartGraceMs: number;
  readonly gracePeriodMs: number;
  readonly maxMessageBytes: number;
  readonly maxInboxBytes: number;
  readonly maxOutboxBytes: number;
  readonly maxHops: number;
  readonly maxStreams: number;
  readonly context?: ContextHooks | undefined;
}

/** What every part of a node is given: who the node is, what it runs on, and where it reports. */
export interface Basics extends Runtime {
  readonly nodeId: string;
  readonly service: string;
  readonly limits: Limits;
  readonly codecs: Codecs;
  readonly signals: Signals;
  readonly monitor: Monitor;
  readonly counters: KinoCounters;
  readonly deadLetters: DeadLetters;
}
