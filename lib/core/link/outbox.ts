import { KinoError } from '../message/kino-error.js';
import { quoted } from '../message/route.js';

const SLACK = 256;

/** What the outbox holds for one destination. */
export class Account {
  bytes = 0;
  isListed = false;
}

/** Counts all that a node holds for others, and decides who is refused when that is too much. */
export class Outbox {
  bytes = 0;
  readonly maxBytes: number;
  /** This node's own limit on the bytes of one channel, beside the receiver's threshold. */
  maxChannelBytes = Infinity;
  readonly #counters: { overloaded: number };
  /** Every account that holds something. Empty ones stay for a while, since most soon fill again. */
  #holders: Account[] = [];
  #sweepAt = SLACK;

  constructor(maxBytes: number, counters: { overloaded: number }) {
    this.maxBytes = maxBytes;
    this.#counters = counters;
  }

  /**
   * When the outbox is full, the destination that holds the most gets no more. The others share a
   * reserve of half the limit, each taking at most half of what is left of it, so that a healthy
   * destination finds room however many have stalled.
   */
  hasRoom(account: Account, bytes: number): boolean {
    if (this.bytes + bytes <= this.maxBytes || this.bytes === 0) return true;
    if (account.bytes + bytes > (1.5 * this.maxBytes - this.bytes) / 2) return false;
    return this.#holders.some((other) => other.bytes > account.bytes);
  }

  /** Copies of one message share their payload, so `ownBytes` is less for all but one of them. */
  add(account: Account, bytes: number, ownBytes = bytes): void {
    account.bytes += bytes;
    this.bytes += ownBytes;
    if (account.isListed || account.bytes === 0) return;
    account.isListed = true;
    if (this.#holders.push(account) < this.#sweepAt) return;
    for (const holder of this.#holders) holder.isListed = holder.bytes > 0;
    this.#holders = this.#holders.filter(({ isListed }) => isListed);
    this.#sweepAt = 2 * this.#holders.length + SLACK;
  }

  remove(account: Account, bytes: number, ownBytes = bytes): void {
    this.add(account, -bytes, -ownBytes);
  }

  move(from: Account, to: Account, bytes: number): void {
    this.remove(from, bytes);
    this.add(to, bytes);
  }

  refusal(route: string, account: Account): KinoError {
    this.#counters.overloaded++;
    return new KinoError(
      'OVERLOADED',
      `No room for more of ${quoted(route)}: this node holds ${this.bytes} bytes for others, ` +
        `${account.bytes} of them for that destination, and maxOutboxBytes is ${this.maxBytes}.`,
    );
  }
}
