/** Each call that may be retried earns a share of a retry, and so does time. */
const BUDGET = { most: 50, perCall: 0.2, perMs: 5 / 1_000 };

/** The retries that a node can still afford for one destination, so that they cannot multiply an outage. */
export class RetryBudget {
  #balance = BUDGET.most;

  constructor(private earnedAt: number) {}

  earn(now: number, calls: number): void {
    const earned = (now - this.earnedAt) * BUDGET.perMs + calls * BUDGET.perCall;
    this.#balance = Math.min(BUDGET.most, this.#balance + earned);
    this.earnedAt = now;
  }

  spend(now: number): boolean {
    this.earn(now, 0);
    if (this.#balance < 1) return false;
    this.#balance--;
    return true;
  }
}
