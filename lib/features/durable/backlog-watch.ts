import type { DurableBacklog } from '../../core/monitoring/events.js';
import type { Runtime } from '../../core/runtime/runtime.js';
import type { NodeInfo } from '../../node/stats.js';

const MEASURE_MS = 2_000;
/** Counting a large backlog takes time, and may take no more than this share of it. */
const DUTY = 1 / 50;
/** A backlog is logged when it has grown over this long, and has a message older than that. */
const GROWTH_MS = 30_000;
/** A service that is starting may offer some routes before others, but not for this long. */
const RETIRED_MS = 5_000;

/** Measures a producer's backlogs for `stats()`, and logs those that keep growing. */
export class BacklogWatch {
  latest: readonly DurableBacklog[] = [];
  #earlier = { at: -Infinity, sizes: new Map<string, number>() };

  constructor(
    private readonly runtime: Runtime,
    private readonly nodes: () => readonly NodeInfo[],
    private readonly read: () => Promise<DurableBacklog[]>,
  ) {}

  /** Resolves to how long to wait before the next measurement. */
  async measure(): Promise<number> {
    const { clock } = this.runtime;
    const startedAt = clock.now();
    this.latest = await this.read();
    this.#logRetired();
    if (startedAt - this.#earlier.at >= GROWTH_MS) this.#logGrowth(startedAt);
    return Math.min(GROWTH_MS, Math.max(MEASURE_MS, (clock.now() - startedAt) / DUTY));
  }

  /** A subscription that has lost its handler also holds up its keys on the service's other routes. */
  #logRetired(): void {
    for (const { service, route, backlog, oldestMs } of this.latest) {
      if (service === undefined || backlog === 0 || oldestMs < RETIRED_MS) continue;
      const routes = this.nodes().flatMap((node) => (node.service === service ? node.routes : []));
      if (routes.length === 0 || routes.includes(route)) continue;
      this.runtime.log.warnSparingly(
        `retired ${service} ${route}`,
        `"${service}" runs without its durable handler of "${route}". ${backlog} messages wait for that, and so do later ones with their keys. If it is retired, run "kino durable forget" with that service and --route.`,
      );
    }
  }

  #logGrowth(now: number): void {
    const sizes = new Map<string, number>();
    for (const { service, route, backlog, oldestMs } of this.latest) {
      const name = service === undefined ? `"${route}"` : `"${route}" for "${service}"`;
      const before = this.#earlier.sizes.get(name) ?? Infinity;
      sizes.set(name, backlog);
      if (backlog <= before || oldestMs < GROWTH_MS) continue;
      this.runtime.log.warn(
        `The durable backlog of ${name} keeps growing: ${backlog} messages, up from ${before}, and the oldest has waited ${Math.round(oldestMs / 1000)} s. "kino durable" says more.`,
      );
    }
    this.#earlier = { at: now, sizes };
  }
}
