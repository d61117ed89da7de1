import type { KinoErrorCode } from '../message/kino-error.js';
import type { Target } from './target.js';

/** Outcomes are compared in windows this long, so that each replica's are from the same moments. */
const WINDOW_MS = 250;
/** The evidence that ejects a replica. By chance it comes about once in e^14 outcomes, or a million. */
const EJECTION_SCORE = 14;
/** One burst of bad input may all land on one replica, so no single window is enough. */
const MAX_SCORE_PER_WINDOW = 5;
/** The failure rate that is expected of a healthy replica, however well its peers do. */
const LEAST_RATE = 0.02;
/** How long failures in a row count as load. */
const STREAK_MS = 1_000;
const PROBE = { firstMs: 2_000, maxMs: 8_000, successesNeeded: 3 };

class ReplicaHealth {
  /** The outcomes of the current window. */
  successes = 0;
  failures = 0;
  /** A moving average over earlier windows. */
  failureRate = 0;
  /** The evidence that it fails more often than its peers. */
  score = 0;
  streak = 0;
  lastFailure: { readonly code: KinoErrorCode; readonly at: number } | undefined;
  ejection: { probeAt: number; intervalMs: number; successes: number } | undefined;
}

export interface OutlierListener {
  ejected(target: Target, reason: string): void;
  restored(target: Target): void;
}

/**
 * Finds the replicas of one destination that fail much more often than the others, as Envoy's outlier
 * detection does. Bad input fails on every replica, so only the difference between them counts.
 *
 * Each outcome is weighed as evidence that its replica fails half of the calls that its peers would
 * answer (a cumulative sum of log-likelihood ratios). Five failures beside healthy peers are enough,
 * and it takes more the more often the peers fail too.
 */
export class OutlierDetector {
  readonly #replicas = new Map<string, ReplicaHealth>();
  #windowEnd = 0;

  constructor(private readonly listener: OutlierListener) {}

  isEjected(target: Target): boolean {
    return this.#healthOf(target).ejection !== undefined;
  }

  /** A replica that fails at once has no unfinished work. Without this it would get the most calls. */
  extraLoad(target: Target, now: number): number {
    const { streak, lastFailure } = this.#healthOf(target);
    return lastFailure && now < lastFailure.at + STREAK_MS ? streak : 0;
  }

  isProbeDue(target: Target, now: number): boolean {
    return now >= (this.#healthOf(target).ejection?.probeAt ?? Infinity);
  }

  probed(target: Target, now: number): void {
    const ejection = this.#healthOf(target).ejection!;
    ejection.probeAt = now + ejection.intervalMs;
  }

  /** Takes the outcome of one copy that `target` had. `all` are the destination's targets. */
  record(
    target: Target,
    failure: KinoErrorCode | undefined,
    all: readonly Target[],
    now: number,
  ): void {
    const health = this.#healthOf(target);
    if (failure) {
      health.streak = this.extraLoad(target, now) + 1;
      health.lastFailure = { code: failure, at: now };
    } else health.streak = 0;
    if (health.ejection) return this.#recordProbe(target, failure === undefined, now);
    if (failure) health.failures++;
    else health.successes++;
    if (now < this.#windowEnd) return;
    this.#windowEnd = now + WINDOW_MS;
    this.#compare(all, now);
  }

  #recordProbe(target: Target, hasSucceeded: boolean, now: number): void {
    const health = this.#healthOf(target);
    const ejection = health.ejection!;
    if (!hasSucceeded) {
      ejection.successes = 0;
      ejection.intervalMs = Math.min(PROBE.maxMs, ejection.intervalMs * 2);
    } else if (++ejection.successes < PROBE.successesNeeded) ejection.probeAt = now;
    else {
      this.#replicas.delete(target.peer.identity.id);
      this.listener.restored(target);
    }
  }

  #compare(all: readonly Target[], now: number): void {
    const ids = new Set(all.map(({ peer }) => peer.identity.id));
    for (const id of this.#replicas.keys()) if (!ids.has(id)) this.#replicas.delete(id);
    const serving = all.filter((target) => !this.isEjected(target));
    const healths = serving.map((target) => this.#healthOf(target));
    const rates = healths.map(currentRate);
    const total = rates.reduce((sum, rate) => sum + rate, 0);
    let left = serving.length;
    for (const [index, health] of healths.entries()) {
      const peersRate = (total - rates[index]!) / Math.max(1, serving.length - 1);
      weigh(health, peersRate);
      // The last one is never ejected.
      if (health.score < EJECTION_SCORE || left === 1) continue;
      left--;
      health.ejection = { probeAt: now + PROBE.firstMs, intervalMs: PROBE.firstMs, successes: 0 };
      const reason = `it keeps failing (last with ${health.lastFailure!.code}), while its peers fail ${Math.round(100 * peersRate)}% of the time`;
      this.listener.ejected(serving[index]!, reason);
    }
  }

  #healthOf({ peer }: Target): ReplicaHealth {
    let health = this.#replicas.get(peer.identity.id);
    if (!health) this.#replicas.set(peer.identity.id, (health = new ReplicaHealth()));
    return health;
  }
}

/** The higher of a replica's failure rates, of late and in this window, as the benefit of the doubt. */
function currentRate({ successes, failures, failureRate }: ReplicaHealth): number {
  return Math.max(failureRate, failures / Math.max(1, successes + failures));
}

/** Closes a replica's window: adds its outcomes to its score and to its average. */
function weigh(health: ReplicaHealth, peersRate: number): void {
  const { successes, failures } = health;
  const outcomes = successes + failures;
  if (outcomes === 0) return;
  const expected = Math.max(LEAST_RATE, peersRate);
  const evidence = failures * Math.log((1 + expected) / (2 * expected)) - successes * Math.LN2;
  health.score = Math.max(0, health.score + Math.min(evidence, MAX_SCORE_PER_WINDOW));
  health.failureRate += (failures / outcomes - health.failureRate) * Math.min(0.5, outcomes / 8);
  health.successes = health.failures = 0;
}
