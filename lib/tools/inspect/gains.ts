import type { Histogram } from '../../core/monitoring/histogram.js';
import type { CallTally, CodeCounts, NodeReport } from '../../core/monitoring/reports.js';

/** What one node has counted of one route between two of its reports. */
export interface Gain {
  /** Who counted it. A call that its handler finishes is counted once on each side. */
  readonly side: 'handler' | 'caller';
  readonly route: string;
  /** The sending and the handling service, where they are known. An empty name is a nameless node's. */
  readonly from: string | undefined;
  readonly service: string | undefined;
  /** The later step of the flow at which these calls failed. */
  readonly step?: string | undefined;
  readonly messages: number;
  readonly codes: CodeCounts;
  readonly durations: Histogram;
  /** How long the counting took, by the node's own clock. */
  readonly spanMs: number;
}

/** What a node of `service` has counted since its report `before`. */
export function gainsOf(service: string, before: NodeReport, after: NodeReport): Gain[] {
  // A node that has started to count anew has counted all that it reports since `before`.
  const base = before.since === after.since ? before : { tallies: [], calls: [] };
  const spanMs = after.now - Math.max(before.now, after.since);
  const handled = paired(base.tallies, after.tallies, ({ from, route }) => [from, route]).map(
    ([old, tally]): Gain => ({
      side: 'handler',
      route: tally.route,
      from: tally.from,
      service,
      messages: tally.handled - (old?.handled ?? 0),
      codes: minus(tally.codes, old?.codes),
      durations: minus(tally.durations, old?.durations),
      spanMs,
    }),
  );
  const namesOf = (tally: CallTally) => [tally.service, tally.step, tally.route];
  const called = paired(base.calls, after.calls, namesOf).map(([old, tally]): Gain => ({
    side: 'caller',
    route: tally.route,
    from: service,
    service: tally.service,
    step: tally.step,
    messages: tally.calls - (old?.calls ?? 0),
    codes: minus(tally.codes, old?.codes),
    durations: minus(tally.durations, old?.durations),
    spanMs,
  }));
  return [...handled, ...called.filter(({ messages }) => messages > 0)];
}

export function totalOf(codes: CodeCounts): number {
  return Object.values(codes).reduce((sum, times) => sum + times, 0);
}

function paired<Tally>(
  before: readonly Tally[],
  after: readonly Tally[],
  namesOf: (tally: Tally) => unknown[],
): [old: Tally | undefined, tally: Tally][] {
  const keyOf = (tally: Tally): string => JSON.stringify(namesOf(tally));
  const earlier = new Map(before.map((tally) => [keyOf(tally), tally]));
  return after.map((tally) => [earlier.get(keyOf(tally)), tally]);
}

function minus<Counts extends Histogram | CodeCounts>(after: Counts, before?: Counts): Counts {
  const earlier = new Map(Object.entries<number>(before ?? {}));
  const gained = Object.entries<number>(after)
    .map(([key, times]) => [key, times - (earlier.get(key) ?? 0)] as const)
    .filter(([, times]) => times > 0);
  return Object.fromEntries(gained) as Counts;
}
