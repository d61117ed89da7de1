/* Packing is faster for most payloads, but not for all. What a route has sent is the best guess at what it will. */

/** Below this size, JSON's own code is faster. A route is taken to be small after so many such payloads in a row. */
const SMALL = { bytes: 160, payloads: 16 };
/**
 * So it is where there is a key without a shape for every so many bytes. Learning the widest shape takes
 * `keys` of those, so a route that has had more has keys that are data. It gets only a try now and then.
 */
const LOOSE = { bytes: 200, keys: 128 * 128, tryEvery: 256 };
const MAX_ROUTES = 4_096;

/** What a route has sent of late. */
class RouteHistory {
  #small = 0;
  #looseKeys = 0;
  #turn = 0;
  /** Such a payload would only be unpacked again. */
  #isNearLimit = false;

  /** Whether its next payload is to be packed. */
  favoursPacking(isJson: boolean): boolean {
    if (this.#isNearLimit || (isJson && this.#small >= SMALL.payloads)) return false;
    return this.#looseKeys < LOOSE.keys || ++this.#turn % LOOSE.tryEvery === 0;
  }

  /** `looseKeys` is known only if the payload was packed. */
  note(size: number, maxPackedBytes: number, looseKeys?: number): void {
    this.#isNearLimit = size > maxPackedBytes;
    this.#small = size < SMALL.bytes ? Math.min(this.#small + 1, SMALL.payloads) : 0;
    if (looseKeys !== undefined)
      this.#looseKeys = looseKeys * LOOSE.bytes > size ? this.#looseKeys + looseKeys : 0;
  }
}

export class RouteHistories {
  readonly #histories = new Map<string, RouteHistory>();

  of(route: string): RouteHistory {
    let history = this.#histories.get(route);
    if (history) return history;
    if (this.#histories.size >= MAX_ROUTES) this.#histories.clear();
    this.#histories.set(route, (history = new RouteHistory()));
    return history;
  }
}
