import type { KinoStats, RecentDeadLetter } from '../observe/events.js';
import type { Histogram } from '../observe/histogram.js';

/** What one route has handled for one sending service. */
export interface RouteTally {
  readonly route: string;
  /** Empty for senders without a service name. */
  readonly from: string;
  handled: number;
  failed: number;
  /** From a handler's start until it settled. */
  readonly durations: Histogram;
}

/** A node's answer to `{ kind: 'report' }` on the inspection route. It holds no payload. */
export interface NodeReport {
  readonly stats: KinoStats;
  readonly isDraining: boolean;
  /**
   * The node's clock, and when by that clock it began to count. It counts only while tools keep
   * asking.
   */
  readonly now: number;
  readonly since: number;
  readonly tallies: readonly RouteTally[];
  readonly deadLetters: readonly RecentDeadLetter[];
}

/** One step of a traced flow. Its node tells the tracer when it starts, and again when it settles. */
export interface StepReport {
  readonly step: string;
  /** The step whose output it handles. Empty for the first. */
  readonly parent: string;
  readonly route: string;
  readonly node: string;
  readonly service: string;
  readonly outcome?: {
    readonly durationMs: number;
    /** The routes of the messages that it returned. */
    readonly outputs: readonly string[];
    readonly error?: { readonly code: string; readonly message: string };
  };
}

/** `knows` asks whether the directory lists `node`, as it must before steps are reported there. */
export type Inquiry =
  | { readonly kind: 'report' }
  | { readonly kind: 'knows'; readonly node: string }
  | ({ readonly kind: 'step' } & StepReport);

/** The trace of a flow that `kino trace` follows: `kino`, the tracer's id, and the step before. */
export function traceFor(tracer: string, parent: string): string {
  return `kino\n${tracer}\n${parent}`;
}

export function readTrace(trace: string): { tracer: string; parent: string } | undefined {
  const [mark, tracer = '', parent = ''] = trace.split('\n');
  return mark === 'kino' ? { tracer, parent } : undefined;
}
