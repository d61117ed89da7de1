import { WINDOW_MS } from '../inspect/activity.js';
import type { Rates } from './view.js';

/** A busy route nearly always has some failure, and that should not paint the graph red. */
const FAILING_SHARE = 0.01;

/** Remembers for a minute what has been failing, so that a short burst is still there when someone looks. */
export class Alarms {
  readonly #raisedAt = new Map<string, number>();
  #now = 0;

  advanceTo(now: number): void {
    this.#now = now;
    for (const [key, at] of this.#raisedAt) {
      if (now - at > WINDOW_MS.failures) this.#raisedAt.delete(key);
    }
  }

  /** Takes the present rates of what `names` stand for, and says whether it has failed in the last minute. */
  check(names: readonly string[], { perSecond, failuresPerSecond }: Rates): boolean {
    const key = JSON.stringify(names);
    if (failuresPerSecond > 0 && failuresPerSecond >= perSecond * FAILING_SHARE) {
      this.#raisedAt.set(key, this.#now);
    }
    return this.#raisedAt.has(key);
  }
}
