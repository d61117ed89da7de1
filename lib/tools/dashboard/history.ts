import { createHash } from 'node:crypto';
import type { Latency, Rates, Timeline } from './view.js';

const LATENCIES = ['p50Ms', 'p99Ms', 'callerP50Ms', 'callerP99Ms'] as const;
const MEASURES = ['perSecond', 'failuresPerSecond', ...LATENCIES] as const;

type Measure = (typeof MEASURES)[number];
type Sample = Rates & Latency & { readonly route: string; readonly service: string | undefined };
type Series = Record<Measure, Float32Array> & { activeAt: number };

/** The id of a route's series, a service's, or the network's. A route can be too long for a URL. */
export function seriesId(
  ...names: [] | [service: string] | [service: string | undefined, route: string]
) {
  if (names.length === 0) return 'all';
  return createHash('sha256').update(JSON.stringify(names)).digest('base64url').slice(0, 12);
}

/**
 * The latest `samples` measurements of up to `maxSeries` series. A series is dropped once it has
 * been idle for that many samples; until there is room, a new one is not recorded.
 */
export class History {
  readonly #at: Float64Array;
  readonly #series = new Map<string, Series>();
  #count = 0;

  constructor(
    private readonly samples = 600,
    private readonly maxSeries = 1_000,
  ) {
    this.#at = new Float64Array(samples);
  }

  /** `totals` are the rates of series of several routes, where those are not just the sums. */
  record(
    at: number,
    routes: readonly Sample[],
    totals: ReadonlyMap<string, Rates> = new Map(),
  ): void {
    const slot = this.#count++ % this.samples;
    const sums = sumsOf(routes);
    for (const [id, { perSecond, failuresPerSecond }] of totals)
      sums.set(id, { ...sums.get(id), perSecond, failuresPerSecond });
    this.#at[slot] = at;
    for (const [id, { activeAt }] of this.#series) {
      if (this.#count - activeAt >= this.samples) this.#series.delete(id);
    }
    for (const [id, { perSecond }] of sums) {
      const series = this.#series.get(id);
      if (perSecond === 0) continue;
      if (series) series.activeAt = this.#count;
      else if (this.#series.size < this.maxSeries) this.#series.set(id, this.#blank());
    }
    for (const [id, series] of this.#series) {
      const sum: Rates & Latency = sums.get(id) ?? { perSecond: 0, failuresPerSecond: 0 };
      for (const measure of MEASURES) series[measure][slot] = sum[measure] ?? NaN;
    }
  }

  /** Adds a sample without values, which breaks each plot's line. */
  recordGap(at: number): void {
    const slot = this.#count++ % this.samples;
    this.#at[slot] = at;
    for (const series of this.#series.values())
      for (const measure of MEASURES) series[measure][slot] = NaN;
  }

  timeline(id: string): Timeline {
    return {
      series: id,
      at: this.#slots(this.samples).map((slot) => this.#at[slot]!),
      perSecond: this.latest(id, 'perSecond'),
      failuresPerSecond: this.latest(id, 'failuresPerSecond'),
      p50Ms: this.latest(id, 'p50Ms'),
      p99Ms: this.latest(id, 'p99Ms'),
      callerP50Ms: this.latest(id, 'callerP50Ms'),
      callerP99Ms: this.latest(id, 'callerP99Ms'),
    };
  }

  latest(id: string, measure: Measure, samples = this.samples): (number | null)[] {
    const values = this.#series.get(id)?.[measure];
    return this.#slots(samples).map((slot) => {
      const value = values?.[slot] ?? NaN;
      return Number.isNaN(value) ? null : Number(value.toPrecision(4));
    });
  }

  #slots(most: number): number[] {
    const length = Math.min(most, this.samples, this.#count);
    return Array.from({ length }, (_, index) => (this.#count - length + index) % this.samples);
  }

  #blank(): Series {
    const columns = MEASURES.map((measure) => [measure, new Float32Array(this.samples).fill(NaN)]);
    return { ...Object.fromEntries(columns), activeAt: this.#count } as Series;
  }
}

/** Quantiles do not add up, so the latency of several routes is that of the slowest. */
function sumsOf(routes: readonly Sample[]): Map<string, Rates & Latency> {
  const sums = new Map<string, Rates & Latency>();
  for (const { service, route, perSecond, failuresPerSecond, ...times } of routes) {
    const ids = [seriesId(), seriesId(service, route)];
    if (service !== undefined) ids.push(seriesId(service));
    for (const id of ids) {
      const sum = sums.get(id);
      sums.set(id, {
        perSecond: perSecond + (sum?.perSecond ?? 0),
        failuresPerSecond: failuresPerSecond + (sum?.failuresPerSecond ?? 0),
        ...Object.fromEntries(LATENCIES.map((name) => [name, higher(times[name], sum?.[name])])),
      });
    }
  }
  return sums;
}

function higher(a: number | undefined, b: number | undefined): number | undefined {
  return a === undefined || b === undefined ? (a ?? b) : Math.max(a, b);
}
