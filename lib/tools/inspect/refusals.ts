import type { RefusalEvent } from '../../core/monitoring/events.js';
import type { NodeReport } from '../../core/monitoring/reports.js';

/** The refusals of one kind in the whole network. In an audit, both ends of a link count a message. */
export interface SeenRefusal extends RefusalEvent {
  readonly times: number;
  readonly agoMs: number;
}

/** The latest first. */
export function refusalsIn(reports: readonly NodeReport[]): SeenRefusal[] {
  const kinds = new Map<string, SeenRefusal>();
  for (const { refusals = [], now } of reports) {
    for (const { at, times, ...event } of refusals) {
      const known = kinds.get(event.reason);
      const agoMs = Math.min(now - at, known?.agoMs ?? Infinity);
      kinds.set(event.reason, { ...event, times: times + (known?.times ?? 0), agoMs });
    }
  }
  return [...kinds.values()].toSorted((a, b) => a.agoMs - b.agoMs);
}
