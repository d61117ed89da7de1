/** Seeded randomness: a Weyl sequence through an integer hash. */
export class Dice {
  #state: number;

  constructor(seed: number) {
    this.#state = Math.imul(seed, 0x2c1b3c6d);
  }

  readonly random = () => {
    let x = (this.#state = (this.#state + 0x9e3779b9) | 0);
    x = Math.imul(x ^ (x >>> 16), 0x21f0aaad);
    x = Math.imul(x ^ (x >>> 15), 0x735a2d97);
    return ((x ^ (x >>> 15)) >>> 0) / 2 ** 32;
  };

  /** A whole number, both ends included. */
  between(min: number, max: number) {
    return min + Math.floor(this.random() * (max - min + 1));
  }

  chance(probability: number) {
    return this.random() < probability;
  }

  pick<T>(items: readonly T[]) {
    return items[this.between(0, items.length - 1)];
  }

  times<T>(min: number, max: number, make: (index: number) => T) {
    return Array.from({ length: this.between(min, max) }, (_, index) => make(index));
  }
}

/** The seeds to run, in runs of `size`: `SEEDS=17` or `SEEDS=1-20000`, else the first `byDefault`. */
export function seedRuns(byDefault: number, size = 50) {
  const [first, last = first] = (process.env.SEEDS ?? `1-${byDefault}`).split('-').map(Number);
  const runs = [];
  for (let from = first; from <= last; from += size)
    runs.push({ from, to: Math.min(last, from + size - 1) });
  return runs;
}

export async function forSeeds(run: { from: number; to: number }, body: (seed: number) => unknown) {
  for (let seed = run.from; seed <= run.to; seed++) {
    try {
      await body(seed);
    } catch (cause) {
      throw new Error(`Seed ${seed} failed. Repeat it with SEEDS=${seed} npm run simulate`, {
        cause,
      });
    }
  }
}
