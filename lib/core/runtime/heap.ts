/** A binary heap: `pop` returns the item with the lowest rank. */
export class Heap<T> {
  readonly #entries: { readonly rank: number; readonly item: T }[] = [];

  push(rank: number, item: T): void {
    const entries = this.#entries;
    let index = entries.length;
    while (index > 0) {
      const parent = (index - 1) >> 1;
      if (entries[parent]!.rank <= rank) break;
      entries[index] = entries[parent]!;
      index = parent;
    }
    entries[index] = { rank, item };
  }

  pop(): T | undefined {
    const entries = this.#entries;
    const [first] = entries;
    const last = entries.pop();
    if (!last || last === first) return first?.item;
    let index = 0;
    for (let child = 1; child < entries.length; index = child, child = 2 * child + 1) {
      if (child + 1 < entries.length && entries[child + 1]!.rank < entries[child]!.rank) child++;
      if (entries[child]!.rank >= last.rank) break;
      entries[index] = entries[child]!;
    }
    entries[index] = last;
    return first!.item;
  }
}
