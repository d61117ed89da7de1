/** A first-in, first-out queue whose `shift` takes constant time at any length. */
export class Queue<T> {
  #slots: (T | undefined)[] = [undefined, undefined, undefined, undefined];
  #head = 0;
  #length = 0;

  get length(): number {
    return this.#length;
  }

  peek(): T | undefined {
    return this.#slots[this.#head];
  }

  push(item: T): void {
    this.#makeRoom();
    this.#slots[this.#index(this.#length++)] = item;
  }

  unshift(item: T): void {
    this.#makeRoom();
    this.#head = this.#index(-1);
    this.#slots[this.#head] = item;
    this.#length++;
  }

  shift(): T | undefined {
    if (this.#length === 0) return undefined;
    const item = this.#slots[this.#head];
    this.#slots[this.#head] = undefined;
    this.#head = this.#index(1);
    this.#length--;
    return item;
  }

  /** The number of slots is a power of two, so a mask wraps in both directions. */
  #index(offset: number): number {
    return (this.#head + offset) & (this.#slots.length - 1);
  }

  #makeRoom(): void {
    const length = this.#length;
    if (length < this.#slots.length) return;
    this.#slots = Array.from({ length: length * 2 }, (_, offset) =>
      offset < length ? this.#slots[this.#index(offset)] : undefined,
    );
    this.#head = 0;
  }
}
