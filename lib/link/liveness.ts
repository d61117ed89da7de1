export const TICK_MS = 100;
/** A peer that leaves a frame unacknowledged for more ticks than this is busy. */
const BUSY_TICKS = 3;
/** Silent ticks before a ping: while the link is in use, and once it has rested. */
const PING_TICKS = { inUse: 2, atRest: 30 };
const REST_TICKS = 50;

/** Times a peer's silence. Counting ticks, not time, keeps a stall here from blaming the peer. */
export class Liveness {
  #silentTicks = 0;
  #unackedTicks = 0;
  #written = 0;
  #unusedTicks = 0;

  heard(): void {
    this.#silentTicks = this.#unackedTicks = 0;
  }

  /** Counts a tick in which the peer owes an answer. */
  isOverdue(): boolean {
    return ++this.#unackedTicks > BUSY_TICKS;
  }

  /** Counts a tick in which it owes none. Only a side that has written messages needs to know. */
  isPingDue(written: number): boolean {
    if (written === 0) return false;
    this.#unusedTicks = written > this.#written ? 1 : this.#unusedTicks + 1;
    this.#written = written;
    const isInUse = this.#unusedTicks < REST_TICKS;
    return ++this.#silentTicks >= (isInUse ? PING_TICKS.inUse : PING_TICKS.atRest);
  }
}
