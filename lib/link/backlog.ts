import { Queue } from '../runtime/queue.js';

/**
 * A queue from which any item may be dropped. A `Set` would do, but for what `Ledger` says of a
 * `Map`: in the benchmark of 64 KB requests, that doubled the p99.
 */
export class Backlog<T> {
  readonly #queue = new Queue<T>();
  /** Still in the queue. They are swept out once they are half of it. */
  readonly #dropped = new Set<T>();

  get size(): number {
    return this.#queue.length - this.#dropped.size;
  }

  push(item: T): void {
    this.#queue.push(item);
  }

  shift(): T | undefined {
    let item = this.#queue.shift();
    while (item !== undefined && this.#dropped.delete(item)) item = this.#queue.shift();
    return item;
  }

  /** Takes an item that is in the backlog, and that will not be pushed again. */
  drop(item: T): void {
    if (this.#dropped.add(item).size > this.size)
      for (const kept of this.takeAll()) this.push(kept);
  }

  takeAll(): T[] {
    const items: T[] = [];
    for (let item; (item = this.shift()) !== undefined;) items.push(item);
    return items;
  }
}
