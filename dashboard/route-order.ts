import type { RouteView } from '../lib/tools/dashboard/view.js';

const VALUES = {
  route: ({ route }) => route,
  service: ({ service = '' }) => service,
  perSecond: ({ perSecond }) => perSecond,
  callerP50Ms: ({ callerP50Ms = -1 }) => callerP50Ms,
  callerP99Ms: ({ callerP99Ms = -1 }) => callerP99Ms,
  p50Ms: ({ p50Ms = -1 }) => p50Ms,
  p99Ms: ({ p99Ms = -1 }) => p99Ms,
  failures: (route) => failureCount(route) + Number(isInTrouble(route)),
} satisfies Record<string, (route: RouteView) => string | number>;

export type Column = keyof typeof VALUES;

export function failureCount({ failures }: RouteView): number {
  return failures.reduce((sum, { times }) => sum + times, 0);
}

export function isInTrouble({
  failures,
  isUnhandled,
  deadLetterCode,
  waiting,
  parked,
}: RouteView): boolean {
  return isUnhandled || failures.length + waiting + parked > 0 || deadLetterCode !== undefined;
}

/** The order of the table's rows. Until a column is chosen it does not depend on rates, so rows stay put. */
export class RouteOrder {
  #chosen: { readonly column: Column; readonly isAscending: boolean } | undefined;
  /** The place of each row when the table was last drawn, by series. */
  #places = new Map<string, number>();

  /** Names start from A and numbers from the highest. Choosing a column again turns it round. */
  choose(column: Column): void {
    const isName = column === 'route' || column === 'service';
    const isAscending = this.#chosen?.column === column ? !this.#chosen.isAscending : isName;
    this.#chosen = { column, isAscending };
    this.#places.clear();
  }

  get isChosen(): boolean {
    return this.#chosen !== undefined;
  }

  /** Back to the failing first. */
  reset(): void {
    this.#chosen = undefined;
    this.#places.clear();
  }

  directionOf(column: Column): 'ascending' | 'descending' | undefined {
    if (this.#chosen?.column !== column) return undefined;
    return this.#chosen.isAscending ? 'ascending' : 'descending';
  }

  /** With `isHeld`, as while someone aims at a row, each keeps its place and new ones come last. */
  arrange(routes: readonly RouteView[], isHeld: boolean): RouteView[] {
    const placeOf = ({ series }: RouteView) => this.#places.get(series) ?? this.#places.size;
    const arranged = routes.toSorted(
      (a, b) =>
        (isHeld && placeOf(a) - placeOf(b)) ||
        this.#compare(a, b) ||
        a.route.localeCompare(b.route) ||
        a.series.localeCompare(b.series),
    );
    this.#places = new Map(arranged.map(({ series }, place) => [series, place]));
    return arranged;
  }

  #compare(a: RouteView, b: RouteView): number {
    if (!this.#chosen) return Number(isInTrouble(b)) - Number(isInTrouble(a));
    const { column, isAscending } = this.#chosen;
    const [first, second] = [VALUES[column](a), VALUES[column](b)];
    const order =
      typeof first === 'string' ? first.localeCompare(String(second)) : first - Number(second);
    return isAscending ? order : -order;
  }
}
