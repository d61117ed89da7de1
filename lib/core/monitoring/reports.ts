import type { KinoErrorCode } from '../message/kino-error.js';
import type { KinoStats, RecentDeadLetter, RefusalEvent } from './events.js';
import type { Histogram } from './histogram.js';

/** Counting jobs and calls has a cost, so a node stops when no tool has asked for this long. */
export const INTEREST_MS = 30_000;

export type CodeCounts = Partial<Record<KinoErrorCode, number>>;

export function countCode(codes: CodeCounts, code: KinoErrorCode): void {
  codes[code] = (codes[code] ?? 0) + 1;
}

/** The name under which a node counts the calls that it has no room to count by route. */
export const OTHER_ROUTES = '(other routes)';

/** What one route has handled for one sending service. */
export interface RouteTally {
  readonly route: string;
  /** Empty for senders without a service name. */
  readonly from: string;
  handled: number;
  failed: number;
  readonly codes: CodeCounts;
  /** From a handler's start until it settled. */
  readonly durations: Histogram;
}

/** How a node's calls of one route have ended. A one-way message is in it only if it failed. */
export interface CallTally {
  readonly route: string;
  /** The service that they went to, or were meant for, if there was one. */
  readonly service?: string | undefined;
  /** The later step of the flow at which they failed. */
  readonly step?: string | undefined;
  calls: number;
  readonly codes: CodeCounts;
  /** From the start of a call until its first answer or its failure. */
  readonly durations: Histogram;
}

/** The refusals of one kind at one node. */
export interface RefusalTally extends RefusalEvent {
  times: number;
  /** When the latest was, on the node's clock. */
  at: number;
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
  readonly calls: readonly CallTally[];
  /** For a node of a bridge: why the rendezvous of its other network cannot be reached. */
  readonly bridgeOutage?: string | undefined;
  readonly deadLetters: readonly RecentDeadLetter[];
  /** Those that the policy has not come to allow since. A node of 0.2.0 does not say. */
  readonly refusals?: readonly RefusalTally[];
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
