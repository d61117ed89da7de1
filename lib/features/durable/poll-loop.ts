import { waitFor } from '../../core/runtime/wait.js';
import type { NodeApi } from '../../node/node-api.js';
import type { RetryOptions } from '../retry-policy.js';
import { Courier, type CourierParts } from './courier.js';
import { Dispatcher } from './dispatcher.js';
import { Heartbeat } from './heartbeat.js';
import { Routine } from './routine.js';
import type { BatchSize, DurableSubscription, Store } from './store.js';
import { SubscriptionBook } from './subscription-book.js';

const DISPATCH_BATCH: BatchSize = { messages: 256, bytes: 4 * 1024 * 1024 };
/** The pause between polls doubles while there is nothing to do. */
const POLL_MS = { least: 4, most: 250 };

/**
 * One replica's share of a producer's work. It polls the tables, records subscriptions, has new
 * messages dispatched, and wakes the courier of each subscription that has something due.
 */
export class PollLoop {
  readonly #parts: CourierParts;
  readonly #book: SubscriptionBook;
  readonly #dispatcher: Dispatcher;
  readonly #routine: Routine;
  readonly #couriers = new Map<number, Courier>();
  #pauseMs = POLL_MS.least;

  constructor(node: NodeApi, store: Store, retry: RetryOptions) {
    const heartbeat = new Heartbeat(node.runtime, store, () => {
      for (const courier of this.#couriers.values()) courier.recall();
      this.wake();
    });
    const keysFreed = ({ id, service }: DurableSubscription): void => {
      if (this.#book.all.some((each) => each.service === service && each.id !== id)) this.wake();
    };
    this.#parts = { node, store, heartbeat, retry, keysFreed };
    this.#book = new SubscriptionBook(node.router.directory, store);
    this.#dispatcher = new Dispatcher(node, store, this.#book);
    this.#routine = new Routine(node.runtime, () => this.#poll());
  }

  start(): void {
    this.#parts.node.router.onChange.add(this.#networkChanged);
    this.#book.look();
    this.#parts.heartbeat.start();
  }

  /** Something has been committed. */
  wake(): void {
    this.#pauseMs = POLL_MS.least;
    this.#routine.wake();
  }

  /** Something may be committed soon. */
  expect(): void {
    this.#routine.wake((this.#pauseMs = POLL_MS.least));
  }

  /** Lets the copies in flight finish, for up to `gracePeriodMs`, and leaves the rest to others. */
  async stop(): Promise<void> {
    const { node, heartbeat } = this.#parts;
    node.router.onChange.delete(this.#networkChanged);
    await this.#routine.stop();
    const couriers = [...this.#couriers.values()];
    for (const courier of couriers) courier.stopClaiming();
    const isOver = (): boolean => !heartbeat.isValid || couriers.every(({ isIdle }) => isIdle);
    await waitFor(node.runtime.clock, node.settings.gracePeriodMs, isOver);
    await Promise.all(couriers.map((courier) => courier.stop()));
    await heartbeat.stop();
  }

  readonly #networkChanged = (): void => {
    this.#book.look();
    this.#routine.wake(POLL_MS.least);
  };

  async #poll(): Promise<number> {
    const { node, store, heartbeat } = this.#parts;
    if (!heartbeat.isValid) return Infinity;
    // Until the directory is complete, a message would miss the listeners that are new.
    const batch = node.router.directory.isComplete ? DISPATCH_BATCH : { messages: 0, bytes: 0 };
    const open = [...this.#couriers].filter(([, { hasRoom }]) => hasRoom).map(([id]) => id);
    const { revision, messages, ready } = await store.outlook(batch, open);
    for (const id of ready) this.#couriers.get(id)?.wake();
    await this.#book.update(revision);
    await this.#updateCouriers();
    for (const id of await this.#dispatcher.dispatch(messages)) this.#couriers.get(id)?.wake();
    if (messages.length > 0) this.#pauseMs = POLL_MS.least;
    if (messages.length >= DISPATCH_BATCH.messages) return 0;
    const pauseMs = this.#pauseMs;
    this.#pauseMs = Math.min(POLL_MS.most, 2 * pauseMs);
    return pauseMs;
  }

  async #updateCouriers(): Promise<void> {
    const recorded = new Map(this.#book.all.map((each) => [each.id, each]));
    for (const [id, subscription] of recorded) {
      if (!this.#couriers.has(id)) this.#couriers.set(id, new Courier(this.#parts, subscription));
    }
    for (const [id, courier] of this.#couriers) {
      if (recorded.has(id)) continue;
      this.#couriers.delete(id);
      await courier.stop();
    }
  }
}
