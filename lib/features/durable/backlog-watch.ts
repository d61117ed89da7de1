import type { DurableBacklog } from '../../core/monitoring/events.js';
import type { Runtime } from '../../core/runtime/runtime.js';

const MEASURE_MS = 2_000;
/** Counting a large backlog takes time, and may take no more than this share of it. */
const DUTY = 1 / 50;
/** A backlog is logged when it has grown over this long, and has a message older than that. */
const GROWTH_MS = 30_000;

export interface BacklogWatchParts {
  readonly runtime: Runtime;
  /** A log that no replica has served for this long is reported. */
  readonly restartGraceMs: number;
  /** Those of this producer, and those of the producers in its schema that have no replica. */
  read(): Promise<DurableBacklog[]>;
  readOrphans(): Promise<DurableBacklog[]>;
  /** Called when messages are parked for want of a listener. */
  hasUntaken(): Promise<unknown>;
}

/** Measures a producer's backlogs for `stats()`, and logs those that keep growing or have no producer. */
export class BacklogWatch {
  latest: readonly DurableBacklog[] = [];
  #earlier = { at: -Infinity, sizes: new Map<string, number>() };
  /** The producers that had no replica at the last look, and whether each has been reported. */
  #orphans = { at: -Infinity, reported: new Map<string, boolean>() };

  constructor(private readonly parts: BacklogWatchParts) {}

  /** Resolves to how long to wait before the next measurement. */
  async measure(): Promise<number> {
    const { runtime, read, hasUntaken, restartGraceMs } = this.parts;
    const startedAt = runtime.clock.now();
    this.latest = await read();
    if (this.latest.some(({ service, parked }) => service === undefined && parked > 0))
      await hasUntaken();
    if (startedAt - this.#earlier.at >= GROWTH_MS) this.#logGrowth(startedAt);
    if (startedAt - this.#orphans.at >= restartGraceMs) await this.#logOrphans(startedAt);
    return Math.min(GROWTH_MS, Math.max(MEASURE_MS, (runtime.clock.now() - startedAt) / DUTY));
  }

  /** A producer that was renamed leaves its log behind, and nothing else would say so. */
  async #logOrphans(now: number): Promise<void> {
    const counts = new Map<string, number>();
    for (const { producer, backlog, parked, timers } of await this.parts.readOrphans())
      counts.set(producer, (counts.get(producer) ?? 0) + backlog + parked + timers);
    const reported = new Map<string, boolean>();
    for (const [producer, count] of counts) {
      const wasReported = this.#orphans.reported.get(producer);
      if (count > 0) reported.set(producer, wasReported !== undefined);
      if (count === 0 || wasReported !== false) continue;
      this.parts.runtime.log.warn(
        `"${producer}" has ${count} durable messages unfinished in this database, and no replica that delivers them. If it has a new name, run "kino durable rename".`,
      );
    }
    this.#orphans = { at: now, reported };
  }

  #logGrowth(now: number): void {
    const sizes = new Map<string, number>();
    for (const { service, route, backlog, oldestMs } of this.latest) {
      const name = service === undefined ? `"${route}"` : `"${route}" for "${service}"`;
      const before = this.#earlier.sizes.get(name) ?? Infinity;
      sizes.set(name, backlog);
      if (backlog <= before || oldestMs < GROWTH_MS) continue;
      this.parts.runtime.log.warn(
        `The durable backlog of ${name} keeps growing: ${backlog} messages, up from ${before}, and the oldest has waited ${Math.round(oldestMs / 1000)} s. "kino durable" says more.`,
      );
    }
    this.#earlier = { at: now, sizes };
  }
}
