import type { KinoErrorCode } from '../../core/message/kino-error.js';
import type { Target } from '../../core/router/target.js';

/** Outcomes are compared in windows this long, so that each replica's are from the same moments. */
const WINDOW_MS = 250;
/** The evidence that ejects a replica. By chance it comes about once in e^14 outcomes, or a million. */
const EJECTION_SCORE = 14;
/**
 * The score takes the peers' failure rate as known. So the counts themselves must differ too, by this
 * much as a log-likelihood ratio, or peers that were hardly tried would count as never failing.
 */
const LEAST_DIFFERENCE = 9;
/** One burst of bad input may all land on one replica, so no single window is enough. */
const MAX_SCORE_PER_WINDOW = 5;
/** The failure rate that is expected of a healthy replica, however well its peers do. */
const LEAST_RATE = 0.02;
/**
 * Failures in a row count as load for a window, and for `outcomes` more calls. Where calls are rare,
 * they count for `eachMs` each, up to `mostMs`.
 */
const STREAK = { outcomes: 40, eachMs: 1_000, mostMs: 10_000 };
/** For this long after a failure, the detector has something to decide. */
const ALERT_MS = 30_000;
/**
 * A probe may cost a caller its call, so there is one in `everyCalls` at most, unless calls are so rare
 * that it would take `latestMs`. When the other replicas fail too, there is little to lose by it.
 */
const PROBE = {
  firstMs: 2_000,
  maxMs: 8_000,
  everyCalls: 25,
  latestMs: 20_000,
  urgentMs: 500,
};
/**
 * A replica is restored after so many successes in a row that, at the rate at which it has failed, they
 * come by this `chance`. One that always failed needs a few, and one that failed a fifth about fifty.
 */
const RECOVERY = { chance: 1e-5, leastSuccesses: 3, mostSuccesses: 200 };
const FAILING_STREAK = 3;

/** The probes of a replica that is ejected. */
interface Probes {
  probedAt: number;
  /** The detector's count of outcomes at that time. */
  outcomes: number;
  intervalMs: number;
  successesNeeded: number;
  /** Set by a probe that succeeds, so that the next follows at once. */
  isPromising: boolean;
}

class Tally {
  failures = 0;
  outcomes = 0;

  add({ failures, outcomes }: Pick<Tally, 'failures' | 'outcomes'>): this {
    this.failures += failures;
    this.outcomes += outcomes;
    return this;
  }

  get rate(): number {
    return this.failures / Math.max(1, this.outcomes);
  }

  /** The log-likelihood of these outcomes, at their own rate. */
  get likelihood(): number {
    const term = (count: number): number => count && count * Math.log(count / this.outcomes);
    return term(this.failures) + term(this.outcomes - this.failures);
  }
}

class ReplicaHealth {
  window = new Tally();
  /** Its outcomes since its score was last 0, probes included, and those of its peers in that time. */
  own = new Tally();
  peers = new Tally();
  /** A moving average over earlier windows. */
  failureRate = 0;
  /** The evidence that it fails more often than its peers. */
  score = 0;
  streak = 0;
  lastFailure:
    { readonly code: KinoErrorCode; readonly at: number; readonly outcomes: number } | undefined;
  ejection: Probes | undefined;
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
  #outcomes = 0;
  #failedAt = -Infinity;

  constructor(private readonly listener: OutlierListener) {}

  isEjected(target: Target): boolean {
    return this.#healthOf(target).ejection !== undefined;
  }

  /** Whether there is some evidence against it, which only calls to its peers can confirm or refute. */
  isSuspect(target: Target): boolean {
    return this.#healthOf(target).score > MAX_SCORE_PER_WINDOW;
  }

  /** A replica that fails at once has no unfinished work. Without this it would get the most calls. */
  extraLoad(target: Target, now: number): number {
    const { streak, lastFailure } = this.#healthOf(target);
    if (!lastFailure) return 0;
    const agoMs = now - lastFailure.at;
    const hasLapsed =
      (agoMs >= WINDOW_MS && this.#outcomes >= lastFailure.outcomes + STREAK.outcomes) ||
      agoMs >= Math.min(STREAK.mostMs, streak * STREAK.eachMs);
    return hasLapsed ? 0 : streak;
  }

  /** Whether anything has failed of late. */
  isAlert(now: number): boolean {
    return now < this.#failedAt + ALERT_MS;
  }

  /** `serving` are the replicas that would get the call otherwise. */
  isProbeDue(target: Target, serving: readonly Target[], now: number): boolean {
    const { ejection } = this.#healthOf(target);
    if (!ejection) return false;
    const waitedMs = now - ejection.probedAt;
    if (ejection.isPromising || waitedMs >= PROBE.latestMs) return true;
    if (serving.every((each) => this.#healthOf(each).streak >= FAILING_STREAK))
      return waitedMs >= PROBE.urgentMs;
    return (
      waitedMs >= ejection.intervalMs && this.#outcomes >= ejection.outcomes + PROBE.everyCalls
    );
  }

  probed(target: Target, now: number): void {
    const ejection = this.#healthOf(target).ejection!;
    ejection.probedAt = now;
    ejection.outcomes = this.#outcomes;
    ejection.isPromising = false;
  }

  /** Takes the outcome of one copy that `target` had. `all` are the destination's targets. */
  record(
    target: Target,
    failure: KinoErrorCode | undefined,
    all: readonly Target[],
    now: number,
  ): void {
    const health = this.#healthOf(target);
    this.#outcomes++;
    if (failure) {
      this.#failedAt = now;
      health.streak++;
      health.lastFailure = { code: failure, at: now, outcomes: this.#outcomes };
    } else health.streak = 0;
    const tally = health.ejection ? health.own : health.window;
    tally.outcomes++;
    if (failure) tally.failures++;
    if (health.ejection) return this.#recordProbe(target, failure === undefined);
    if (now < this.#windowEnd) return;
    this.#windowEnd = now + WINDOW_MS;
    this.#compare(all, now);
  }

  #recordProbe(target: Target, hasSucceeded: boolean): void {
    const health = this.#healthOf(target);
    const ejection = health.ejection!;
    if (!hasSucceeded) {
      ejection.successesNeeded = successesToRecover(health.own);
      ejection.intervalMs = Math.min(PROBE.maxMs, ejection.intervalMs * 2);
    } else if (--ejection.successesNeeded > 0) ejection.isPromising = true;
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
    const window = healths.reduce((sum, health) => sum.add(health.window), new Tally());
    let left = serving.length;
    for (const [index, health] of healths.entries()) {
      const peersRate = (total - rates[index]!) / Math.max(1, serving.length - 1);
      weigh(health, peersRate, window);
      // The last one is never ejected.
      if (health.score < EJECTION_SCORE || !failsMoreThanPeers(health) || left === 1) continue;
      left--;
      health.ejection = {
        probedAt: now,
        outcomes: this.#outcomes,
        intervalMs: PROBE.firstMs,
        successesNeeded: successesToRecover(health.own),
        isPromising: false,
      };
      const reason = `it keeps failing (last with ${health.lastFailure!.code}), while its peers fail ${Math.round(100 * health.peers.rate)}% of the time`;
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
function currentRate({ window, failureRate }: ReplicaHealth): number {
  return Math.max(failureRate, window.rate);
}

/** Closes a replica's window: adds its outcomes to its score and to its average. `all` has every replica's. */
function weigh(health: ReplicaHealth, peersRate: number, all: Tally): void {
  const { failures, outcomes, rate } = health.window;
  const expected = Math.max(LEAST_RATE, peersRate);
  const evidence =
    failures * Math.log((1 + expected) / (2 * expected)) - (outcomes - failures) * Math.LN2;
  health.score = Math.max(0, health.score + Math.min(evidence, MAX_SCORE_PER_WINDOW));
  health.failureRate += (rate - health.failureRate) * Math.min(0.5, outcomes / 8);
  health.own.add(health.window);
  health.peers.add({ failures: all.failures - failures, outcomes: all.outcomes - outcomes });
  health.window = new Tally();
  if (health.score === 0) [health.own, health.peers] = [new Tally(), new Tally()];
}

/** A G-test of whether the replica and its peers have one failure rate. */
function failsMoreThanPeers({ own, peers }: ReplicaHealth): boolean {
  const difference = own.likelihood + peers.likelihood - new Tally().add(own).add(peers).likelihood;
  return own.rate > peers.rate && difference >= LEAST_DIFFERENCE;
}

function successesToRecover({ failures, outcomes }: Tally): number {
  const successRate = (outcomes - failures + 1) / (outcomes + 2);
  const needed = Math.ceil(Math.log(RECOVERY.chance) / Math.log(successRate));
  return Math.max(RECOVERY.leastSuccesses, Math.min(RECOVERY.mostSuccesses, needed));
}
