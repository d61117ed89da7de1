import type { NodeApi } from '../../node/node-api.js';
import type { Store } from './store.js';
import type { SubscriptionBook } from './subscription-book.js';

const PAUSE_MS = { least: 1_000, most: 5_000 };
/** Entries that could not be removed are looked at again, but that takes no more than this share of the time. */
const DUTY = 1 / 100;
const MAX_PASS_MS = 3_600_000;
const START = Number.MIN_SAFE_INTEGER;

/** How long, and up to what size, finished messages stay in the log. */
export interface Retain {
  readonly ms: number;
  readonly bytes: number;
}

/** Removes what has expired from a producer's log. The first of the producer's replicas does that for all. */
export class Retention {
  /** Every entry up to here has been looked at in this pass. */
  #after = START;
  #busyMs = 0;
  #nextPassAt = Infinity;

  constructor(
    private readonly node: NodeApi,
    private readonly store: Store,
    private readonly book: SubscriptionBook,
    private readonly retain: Retain,
  ) {}

  /** Resolves to how long to wait before the next call. */
  async prune(): Promise<number> {
    const { node, store, book, retain } = this;
    const { clock } = node.runtime;
    if (book.ledger?.members[0] !== node.id) return PAUSE_MS.least;
    const startedAt = clock.now();
    const upto = await store.prune(this.#after, retain);
    const tookMs = clock.now() - startedAt;
    if (upto !== null) {
      this.#after = upto;
      this.#busyMs += tookMs;
      // The log takes no new entries during a batch, so it gets as long again.
      return tookMs;
    }
    if (this.#nextPassAt === Infinity)
      this.#nextPassAt = startedAt + Math.min(MAX_PASS_MS, this.#busyMs / DUTY);
    else if (startedAt >= this.#nextPassAt) {
      [this.#after, this.#busyMs, this.#nextPassAt] = [START, 0, Infinity];
      if (book.all.some(({ routes }) => routes.some(({ isRetired }) => isRetired)))
        await store.pruneRoutes(retain.ms);
    }
    return Math.min(PAUSE_MS.most, Math.max(PAUSE_MS.least, retain.ms / 2));
  }
}
