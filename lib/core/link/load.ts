import type { FullThreshold } from '../message/threshold.js';

/**
 * The unfinished messages of one channel. The sender counts them to know when to hold back, and the
 * receiver to check that it did. A message is counted later and finished sooner at the receiver, so
 * the receiver never refuses what the sender was entitled to send.
 */
export class Load {
  messages = 0;
  bytes = 0;
  #deepest = 0;
  /** How many of the messages have each number of hops above 0. */
  #depths: Map<number, number> | undefined;

  fits(threshold: FullThreshold, size: number): boolean {
    return this.messages < threshold.messages && this.bytes + size <= threshold.bytes;
  }

  /**
   * Whether a message passes even a blocked channel: when the channel is empty, or the message is
   * deeper in its flow than all on it. So the deepest waiting message in a network can always
   * move, and flows that form a ring cannot deadlock.
   */
  yieldsTo(hops: number): boolean {
    return this.messages === 0 || hops > this.#deepest;
  }

  add(size: number, hops: number): void {
    this.messages++;
    this.bytes += size;
    if (hops === 0) return;
    const depths = (this.#depths ??= new Map());
    depths.set(hops, (depths.get(hops) ?? 0) + 1);
    if (hops > this.#deepest) this.#deepest = hops;
  }

  remove(size: number, hops: number): void {
    this.messages--;
    this.bytes -= size;
    if (hops === 0) return;
    const depths = this.#depths!;
    const left = depths.get(hops)! - 1;
    if (left > 0) depths.set(hops, left);
    else if (depths.delete(hops) && hops === this.#deepest) {
      this.#deepest = [...depths.keys()].reduce((a, b) => Math.max(a, b), 0);
    }
  }
}
