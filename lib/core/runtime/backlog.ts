import { Queue } from './queue.js';

/**
 * A queue from which any item may be dropped. A `Set` would do, but one that items pass through
 * quickly keeps them alive for too long: in the benchmark of 64 KB requests, that doubled the p99.
 */
export class Backlog<T> {
  size = 0;
  readonly #queue = new Queue<T>();
  /** Still in the queue. They are swept out once they are half of it. */
  readonly #dropped = new Set<T>();

  push(item: T): void {
    this.size++;
    this.#queue.push(item);
  }

  peek(): T | undefined {
    while (this.#dropped.delete(this.#queue.peek()!)) this.#queue.shift();
    return this.#queue.peek();
  }

  shift(): T | undefined {
    if (this.peek() !== undefined) this.size--;
    return this.#queue.shift();
  }

  /** Takes an item that is in the backlog, and that will not be pushed again. */
  drop(item: T): void {
    if (this.#dropped.add(item).size <= --this.size) return;
    for (const kept of this.takeAll()) this.push(kept);
  }

  takeAll(): T[] {
    const items: T[] = [];
    for (let item; (item = this.shift()) !== undefined;) items.push(item);
    return items;
  }
}
