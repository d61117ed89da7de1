/** A poll follows after this share of the time that the newest transaction has been open, and no sooner than that. */
const PAUSE = { share: 1 / 16, leastMs: 1 };
const MAX_WATCHED = 1_024;

/**
 * The app's transactions that have written a message, until they are seen to have ended. They do not notify,
 * since NOTIFY makes all commits of a database take turns. So their replica polls, and this says how often.
 */
export class OpenTransactions {
  /** When each last wrote, by its id. */
  readonly #wroteAt = new Map<bigint, number>();
  #newest = -Infinity;

  add(id: string, now: number): void {
    if (this.#wroteAt.size >= MAX_WATCHED) this.#wroteAt.clear();
    this.#wroteAt.set(BigInt(id), (this.#newest = now));
  }

  /** A snapshot reads `xmin:xmax:ids`. Those ids were open, and so may be all from `xmax` on. */
  forgetEnded(snapshot: string | null): void {
    if (snapshot === null) return;
    const [, firstUnseen, open] = snapshot.split(':');
    const stillOpen = new Set(open!.split(','));
    for (const id of this.#wroteAt.keys())
      if (id < BigInt(firstUnseen!) && !stillOpen.has(String(id))) this.#wroteAt.delete(id);
    this.#newest = Math.max(...this.#wroteAt.values());
  }

  pauseMs(now: number): number {
    return Math.max(PAUSE.leastMs, (now - this.#newest) * PAUSE.share);
  }
}
