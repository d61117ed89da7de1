export const TICK_MS = 100;
/** A peer that leaves a frame unacknowledged for more ticks than this is busy. */
const BUSY_TICKS = 3;
/** Silent ticks before a ping: while the link is in use, and after `REST_TICKS` without a message. */
const PING_TICKS = { inUse: 2, atRest: 30 };
const REST_TICKS = 50;

/**
 * Tells a busy peer from one that answers. It counts ticks and not time, so that a node whose own
 * event loop was blocked does not blame its peers.
 */
export class Liveness {
  #framesHeard = 0;
  #silentTicks = 0;
  #unackedTicks = 0;
  #written = 0;
  #unusedTicks = 0;

  /** Takes the number of frames that the peer has sent so far. Any new one ends its silence. */
  heard(frames: number): void {
    if (frames > this.#framesHeard) this.#silentTicks = this.#unackedTicks = 0;
    this.#framesHeard = frames;
  }

  /** Counts a tick in which the peer owes an acknowledgement. */
  isOverdue(): boolean {
    return ++this.#unackedTicks > BUSY_TICKS;
  }

  /**
   * Counts a tick in which the peer owes no acknowledgement. A side that has sent no message never
   * pings.
   */
  isPingDue(written: number): boolean {
    if (written === 0) return false;
    this.#unusedTicks = written > this.#written ? 1 : this.#unusedTicks + 1;
    this.#written = written;
    const isInUse = this.#unusedTicks < REST_TICKS;
    return ++this.#silentTicks >= (isInUse ? PING_TICKS.inUse : PING_TICKS.atRest);
  }
}
