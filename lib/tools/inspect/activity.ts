import { merge, quantileMs, type Histogram } from '../../core/monitoring/histogram.js';
import { totalOf, type Gain } from './gains.js';

/** How far back each kind of figure looks. Each includes the latest survey, however long that took. */
export const WINDOW_MS = { rates: 5_000, latency: 10_000, failures: 60_000 };

export interface Throughput {
  readonly perSecond: number;
  readonly failuresPerSecond: number;
}

/** The failures of one kind on one route, within the last minute. */
export interface RecentFailure {
  readonly code: string;
  /** The later step of the flow that failed, if it was not the route itself. */
  readonly step: string | undefined;
  readonly times: number;
  /** How long before this survey the latest was seen. */
  readonly agoMs: number;
}

export interface RouteActivity extends Throughput {
  readonly route: string;
  /** Empty for nameless nodes. Undefined if no one service is known to handle the route. */
  readonly service: string | undefined;
  /** Time in the handler. Undefined if nothing was handled. */
  readonly p50Ms: number | undefined;
  readonly p99Ms: number | undefined;
  /** Time from a call until its first answer or its failure. Undefined if no call was counted. */
  readonly callerP50Ms: number | undefined;
  readonly callerP99Ms: number | undefined;
  /** The most frequent first. */
  readonly failures: readonly RecentFailure[];
}

/** All that was counted between two surveys. Times are by the tool's clock. */
export interface Interval {
  readonly start: number;
  readonly end: number;
  readonly gains: readonly Gain[];
}

/** `share` is how much of it falls into the time that rates are taken over. A node or the tool may have stood still, and missed surveys. */
type DatedGain = Gain & { readonly at: number; readonly share: number };

/** A rate is not worked out from a shorter time than this. */
const MIN_SPAN_MS = 200;

/** Turns the intervals of the last minute into rates, percentiles and lists of failures. */
export class Activity {
  #intervals: Interval[] = [];
  #now = 0;

  add(latest: Interval): void {
    const now = (this.#now = latest.end);
    const kept = this.#intervals
      .filter(({ end }) => now - end < WINDOW_MS.failures)
      .map((interval) => {
        const isOld = now - interval.end >= WINDOW_MS.latency;
        const matters = ({ messages, codes }: Gain) => (isOld ? totalOf(codes) : messages) > 0;
        return { ...interval, gains: interval.gains.filter(matters) };
      });
    this.#intervals = [...kept, latest];
  }

  /** Requests, as their callers saw them end. */
  calls(): Throughput {
    const isCall = ({ side, from }: Gain): boolean => side === 'caller' && from !== undefined;
    return this.#throughputOf(this.#gains().filter(isCall));
  }

  messages(): Throughput & { failedLately: number } {
    const gains = this.#gains();
    return { ...this.#throughputOf(gains), failedLately: failuresAmong(gains, failuresIn) };
  }

  services(): (Throughput & { service: string })[] {
    return groups(this.#gains(), ({ service }) => [service]).flatMap((gains) => {
      const { service } = gains[0]!;
      return service === undefined ? [] : { service, ...this.#throughputOf(gains) };
    });
  }

  /** The busiest first. */
  routes(): RouteActivity[] {
    return groups(this.#gains(), ({ route, service }) => [route, service])
      .map((gains): RouteActivity => {
        const [inHandler, atCaller]: [Histogram, Histogram] = [{}, {}];
        for (const { side, at, durations } of gains) {
          if (this.#now - at >= WINDOW_MS.latency) continue;
          merge(side === 'handler' ? inHandler : atCaller, durations);
        }
        return {
          route: gains[0]!.route,
          service: gains[0]!.service,
          ...this.#throughputOf(gains),
          p50Ms: quantileMs(inHandler, 0.5),
          p99Ms: quantileMs(inHandler, 0.99),
          callerP50Ms: quantileMs(atCaller, 0.5),
          callerP99Ms: quantileMs(atCaller, 0.99),
          failures: this.#failuresOf(gains),
        };
      })
      .toSorted((a, b) => b.perSecond - a.perSecond);
  }

  /** By sending and handling service, the busiest first. */
  traffic(): (Throughput & { from: string; to: string })[] {
    return groups(this.#gains(), ({ from, service }) => [from, service])
      .flatMap((gains) => {
        const { from, service: to } = gains[0]!;
        if (from === undefined || to === undefined) return [];
        return { from, to, ...this.#throughputOf(gains) };
      })
      .toSorted((a, b) => b.perSecond - a.perSecond);
  }

  #throughputOf(gains: readonly DatedGain[]): Throughput {
    const recent = gains.filter(({ at }) => this.#now - at < WINDOW_MS.rates);
    const handled = (gain: DatedGain): number => gain.messages * gain.share;
    return {
      perSecond: sumOf(countedOnce(recent, handled), handled) / this.#seconds(),
      failuresPerSecond:
        failuresAmong(recent, (gain) => failuresIn(gain) * gain.share) / this.#seconds(),
    };
  }

  #failuresOf(gains: readonly DatedGain[]): RecentFailure[] {
    const failures = countedOnce(gains, failuresIn).flatMap(({ codes, step, at }) =>
      Object.entries(codes).map(([code, times]) => ({ code, step, times, at })),
    );
    return groups(failures, ({ code, step }) => [code, step])
      .map((alike) => ({
        code: alike[0]!.code,
        step: alike[0]!.step,
        times: sumOf(alike, ({ times }) => times),
        agoMs: this.#now - alike.reduce((latest, { at }) => Math.max(latest, at), -Infinity),
      }))
      .toSorted((a, b) => b.times - a.times);
  }

  #gains(): DatedGain[] {
    const windowStart = this.#now - this.#seconds() * 1000;
    return this.#intervals.flatMap(({ gains, start, end }) =>
      gains.map((gain) => {
        const spanMs = Math.max(gain.spanMs, Math.min(MIN_SPAN_MS, end - start));
        const coveredMs = Math.max(end - start, Math.min(spanMs, end - windowStart));
        return { ...gain, at: end, share: coveredMs / spanMs };
      }),
    );
  }

  #seconds(): number {
    const first = this.#intervals.find(({ end }) => this.#now - end < WINDOW_MS.rates);
    return first ? (this.#now - first.start) / 1000 : Infinity;
  }
}

const failuresIn = ({ codes }: Gain): number => totalOf(codes);

/**
 * Callers and handlers count the same calls, and each side misses some: a handler does not see a
 * timeout, and a caller does not see a one-way message succeed. So for each route and sender, this
 * keeps the side that has counted more.
 */
function countedOnce(
  gains: readonly DatedGain[],
  measure: (gain: DatedGain) => number,
): DatedGain[] {
  return groups(gains, ({ route, from }) => [route, from]).flatMap((both) => {
    const callers = both.filter(({ side }) => side === 'caller');
    const handlers = both.filter(({ side }) => side === 'handler');
    return sumOf(callers, measure) >= sumOf(handlers, measure) ? callers : handlers;
  });
}

/** A later step of a flow that fails is counted at that step, and again by the flow's caller, which names the step. */
function failuresAmong(gains: readonly DatedGain[], measure: (gain: DatedGain) => number): number {
  const byStep = groups(countedOnce(gains, measure), ({ route, step = route }) => [step]);
  return sumOf(byStep, (alike) => {
    const named = alike.filter(({ step }) => step !== undefined);
    return Math.max(sumOf(named, measure), sumOf(alike, measure) - sumOf(named, measure));
  });
}

function sumOf<Item>(items: readonly Item[], measure: (item: Item) => number): number {
  return items.reduce((sum, item) => sum + measure(item), 0);
}

function groups<Item>(items: readonly Item[], namesOf: (item: Item) => unknown[]): Item[][] {
  const byKey = new Map<string, Item[]>();
  for (const item of items) {
    const key = JSON.stringify(namesOf(item));
    const group = byKey.get(key);
    if (group) group.push(item);
    else byKey.set(key, [item]);
  }
  return [...byKey.values()];
}
