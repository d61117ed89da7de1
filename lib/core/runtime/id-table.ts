/**
 * A table for ids that count up and mostly leave soon. A `Map` used so is rebuilt again and again,
 * and each old table keeps the next alive, which drags short-lived messages into V8's old space.
 */
export class IdTable<T extends { readonly id: number }> {
  size = 0;
  /**
   * Indexed by the lowest bits of the id. If a newer id needs an occupied place, the older entry
   * moves out.
   */
  #slots: (T | undefined)[] = Array.from({ length: 16 });
  readonly #stayers = new Map<number, T>();

  get(id: number): T | undefined {
    const entry = this.#slots[id & (this.#slots.length - 1)];
    return entry?.id === id ? entry : this.#stayers.get(id);
  }

  add(entry: T): void {
    if (++this.size > this.#slots.length / 2) {
      const entries = this.values();
      this.#slots = Array.from({ length: this.#slots.length * 4 });
      this.#stayers.clear();
      for (const known of entries) this.#put(known);
    }
    this.#put(entry);
  }

  /** Returns whether there was such an entry. */
  delete(id: number): boolean {
    const index = id & (this.#slots.length - 1);
    if (this.#slots[index]?.id === id) this.#slots[index] = undefined;
    else if (!this.#stayers.delete(id)) return false;
    // A table that has grown in a burst gives its memory back.
    if (--this.size === 0 && this.#slots.length > 4096) this.#slots = Array.from({ length: 4096 });
    return true;
  }

  /** A copy, oldest first. */
  values(): T[] {
    const entries = this.#slots.filter((entry) => entry !== undefined);
    return [...this.#stayers.values(), ...entries].toSorted((a, b) => a.id - b.id);
  }

  #put(entry: T): void {
    const index = entry.id & (this.#slots.length - 1);
    const stayer = this.#slots[index];
    if (stayer) this.#stayers.set(stayer.id, stayer);
    this.#slots[index] = entry;
  }
}
