import type { Copy } from './copy.js';
import { arrayOf } from './database.js';
import type { OpenPart } from './store.js';

/** An `OpenPart` in the making. */
class Tally {
  readonly steps: number[] = [];
  count = 0;
  oldest = Infinity;
  #last = 0;

  constructor(
    readonly route: number,
    readonly holder: string | undefined,
  ) {}

  add({ position, hasRow }: Copy): void {
    this.steps.push(position - this.#last);
    this.#last = position;
    this.oldest = Math.min(this.oldest, position);
    if (!hasRow) this.count++;
  }
}

/** What a record lists of the unfinished copies. One that has an exception is listed only while a replica has it. */
export function openPartsOf(copies: Iterable<Copy>): OpenPart[] {
  const byRoute = new Map<number, Tally[]>();
  for (const copy of copies) {
    const { routeId, state, sentTo, hasRow } = copy;
    const holder = state === 'sent' ? sentTo : undefined;
    if (hasRow && holder === undefined) continue;
    let tallies = byRoute.get(routeId);
    if (!tallies) byRoute.set(routeId, (tallies = []));
    let tally = tallies.find((each) => each.holder === holder);
    if (!tally) tallies.push((tally = new Tally(routeId, holder)));
    tally.add(copy);
  }
  return [...byRoute.values()].flat().map(({ route, holder, count, oldest, steps }) => ({
    route,
    holder,
    count,
    oldest,
    steps: arrayOf(steps),
  }));
}
