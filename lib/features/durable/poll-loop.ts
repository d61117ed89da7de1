import type { NodeApi } from '../../node/node-api.js';
import type { RetryOptions } from '../retry-policy.js';
import { Couriers } from './couriers.js';
import { Heartbeat } from './heartbeat.js';
import { OpenTransactions } from './open-transactions.js';
import { PlainListeners } from './plain-listeners.js';
import { Routine } from './routine.js';
import type { Bookmark, News, Store } from './store.js';
import { SubscriptionBook } from './subscription-book.js';

/** The pause between polls doubles while there is nothing to do. */
const POLL_MS = { least: 4, most: 250 };
/** Under load a poll waits for more messages, since its cost to the database hardly grows with them. */
const GATHER = { msForEach: 2, mostMs: 50 };
/** How often a poll looks at every row, and not only at those of transactions that it has yet to see. */
const SWEEP_MS = 60_000;

/**
 * One replica's share of a producer's work. It records subscriptions, has committed messages put into the
 * log, and tells the couriers of the subscriptions that hear them.
 */
export class PollLoop {
  readonly book: SubscriptionBook;
  readonly #heartbeat: Heartbeat;
  readonly #couriers: Couriers;
  readonly #plain: PlainListeners;
  readonly #open = new OpenTransactions();
  readonly #routine: Routine;
  #bookmark: Bookmark = {};
  #sweptAt = -Infinity;
  #pauseMs = POLL_MS.least;
  #gathersUntil = -Infinity;
  #isGatheringMost = false;
  #hasMore = true;
  #state: 'new' | 'running' | 'stopped' = 'new';

  constructor(
    private readonly node: NodeApi,
    private readonly store: Store,
    retry: RetryOptions,
  ) {
    const heartbeat = (this.#heartbeat = new Heartbeat(node.runtime, store, () => {
      this.#couriers.review();
      this.wake();
    }));
    const book = (this.book = new SubscriptionBook(node, store));
    this.#couriers = new Couriers({ node, store, heartbeat, book, retry });
    this.#plain = new PlainListeners(node, store, book);
    this.#routine = new Routine(node.runtime, () => this.#poll());
  }

  start(): void {
    this.#state = 'running';
    this.node.router.onChange.add(this.#networkChanged);
    this.book.look();
    this.#heartbeat.start();
  }

  /** Whether its last poll found so much that more will follow soon, whatever is written meanwhile. */
  get isBusy(): boolean {
    return this.#state === 'running' && this.#isGatheringMost;
  }

  /** Something has changed in the tables. */
  wake(): void {
    this.#pauseMs = POLL_MS.least;
    this.#routine.wake(this.#gatheringMs);
  }

  /** This replica has written a message in this transaction, which may commit at any moment. */
  expect(transactionId: string): void {
    if (this.#state !== 'running') return;
    const now = this.node.runtime.clock.now();
    this.#open.add(transactionId, now);
    this.#routine.wake(Math.max(this.#gatheringMs, this.#open.pauseMs(now)));
  }

  /** Resolves when the tables have all that this replica knows to be finished. */
  flush(): Promise<void> {
    return this.#couriers.flush();
  }

  /** Resolves after the next poll. */
  async catchUp(): Promise<void> {
    if (this.#state === 'running') await this.#routine.runAgain();
  }

  /** Looks into the tables, and resolves to what could be delivered now and is not finished. */
  async unfinished(): Promise<string[]> {
    await this.catchUp();
    if (this.#state !== 'running') return [];
    if (this.#hasMore) return [`${this.node.id} has durable messages to read`];
    return await this.#couriers.unfinished();
  }

  /** Lets the copies in flight finish, for up to `gracePeriodMs`, and leaves the rest to others. */
  async stop(): Promise<void> {
    this.#state = 'stopped';
    this.node.router.onChange.delete(this.#networkChanged);
    await this.#routine.stop();
    await this.#couriers.stop();
    await this.#heartbeat.stop();
  }

  /** Ends what `stop` is still waiting for, if the database does not answer. */
  halt(): void {
    this.#couriers.halt();
    this.#heartbeat.halt();
  }

  get #gatheringMs(): number {
    return Math.max(0, this.#gathersUntil - this.node.runtime.clock.now());
  }

  readonly #networkChanged = (): void => {
    this.book.look();
    this.#couriers.review();
    this.#routine.wake(POLL_MS.least);
  };

  async #poll(): Promise<number> {
    const { node, store, book } = this;
    const { clock } = node.runtime;
    this.#hasMore = true;
    if (!this.#heartbeat.isValid) return Infinity;
    if (!book.ledger) await book.load();
    await book.record();
    const startedAt = clock.now();
    if (startedAt - this.#sweptAt > SWEEP_MS) {
      this.#bookmark = { ...this.#bookmark, seen: null };
      this.#sweptAt = startedAt;
    }
    // Until the directory is complete, a message would miss the listeners that are not durable.
    const appends = node.router.directory.isComplete;
    const notifies = book.ledger!.members.length > 1;
    const news = await store.poll(this.#bookmark, { appends, absent: book.absent, notifies });
    const isRevised = news.revision !== book.ledger!.revision;
    if (isRevised) await book.load();
    if (isRevised || this.#bookmark.server !== news.server) this.#couriers.review();
    this.#couriers.announce(news);
    await this.#plain.serve(news);
    this.#bookmark = news;
    this.#hasMore = news.hasMore || isRevised || !appends;
    return news.hasMore || isRevised ? 0 : this.#pauseAfter(news);
  }

  #pauseAfter({ after, upto, seen, timerMs }: News): number {
    const now = this.node.runtime.clock.now();
    const gatherMs = Math.min(GATHER.mostMs, Math.max(0, upto - after - 1) * GATHER.msForEach);
    this.#gathersUntil = now + gatherMs;
    this.#isGatheringMost = gatherMs === GATHER.mostMs;
    this.#open.forgetEnded(seen);
    const pauseMs = upto > after ? POLL_MS.least : this.#pauseMs;
    this.#pauseMs = Math.min(POLL_MS.most, 2 * pauseMs);
    const dueMs = Math.max(POLL_MS.least, timerMs ?? Infinity);
    return Math.max(gatherMs, Math.min(pauseMs, dueMs, this.#open.pauseMs(now)));
  }
}
