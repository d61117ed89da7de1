/** After a turn that took longer than this, there is no pause for so many times as long. */
const SLOW_TURN = { ms: 5, restFactor: 20 };

/**
 * Node makes one TLS write in each turn of the event loop. Code that keeps a turn going thus holds back what it has
 * written, and the two ends of a socket take turns to wait for each other. A pause until the next turn mends that.
 * It does not pay where turns are slow, as they are in a process that has other work to do.
 */
export class Pauses {
  #pausedAt: number | undefined;
  #notBefore = 0;

  get isPaused(): boolean {
    return this.#pausedAt !== undefined;
  }

  /** Returns false if it is better to go on. */
  begin(now: number): boolean {
    if (now < this.#notBefore) return false;
    this.#pausedAt = now;
    return true;
  }

  end(now: number): void {
    const tookMs = now - (this.#pausedAt ?? now);
    if (tookMs > SLOW_TURN.ms) this.#notBefore = now + SLOW_TURN.restFactor * tookMs;
    this.#pausedAt = undefined;
  }
}
