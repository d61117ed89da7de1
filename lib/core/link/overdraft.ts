import { OVERHEAD_BYTES, type Envelope } from '../message/envelope.js';
import { Backlog } from '../runtime/backlog.js';
import { Wire } from './wire.js';

/*
 * A sender reads its credit once in each turn of its event loop. A busy HTTP server may emit several
 * thresholds in one turn, and would fall behind for ever while its listener sat idle. So it may
 * overdraw a channel: it writes further messages, and the receiver holds them back, unstarted, until
 * the threshold has room. For order and for backpressure they still count as waiting.
 */

/** A Done that has waited this long to be read shows that the sender's event loop is the bottleneck. */
const LATE_MS = 5;
/** The limit lapses when no Done has been late for this long. */
const LAPSE_MS = 2_000;

/** Any other message has a caller or an earlier step that waits for it, which slows its source. */
export function mayOverdraw({ replyTo, hops }: Envelope): boolean {
  return replyTo === undefined && hops === 0;
}

/** What a message counts for in an overdraft, and in a read window. */
export function costOf({ size }: { readonly size: number }): number {
  return size + OVERHEAD_BYTES;
}

/** The messages of one channel that are beyond its threshold, oldest first. Both ends keep one. */
export class Overdraft<Message extends { readonly size: number; isOverdrawn: boolean }> {
  bytes = 0;
  readonly #messages = new Backlog<Message>();

  /** `link` has the sum over all channels of the link. */
  constructor(private readonly link: { overdrawnBytes: number }) {}

  get size(): number {
    return this.#messages.size;
  }

  get oldest(): Message | undefined {
    return this.#messages.peek();
  }

  add(message: Message): void {
    this.#messages.push(message);
    this.#count(message, true);
  }

  remove(message: Message): void {
    if (message === this.oldest) this.#messages.shift();
    else this.#messages.drop(message);
    this.#count(message, false);
  }

  #count(message: Message, isOverdrawn: boolean): void {
    const bytes = isOverdrawn ? costOf(message) : -costOf(message);
    message.isOverdrawn = isOverdrawn;
    this.bytes += bytes;
    this.link.overdrawnBytes += bytes;
  }
}

/**
 * How far a sender may overdraw one channel. It grows while the receiver finishes messages long before
 * the sender learns of that, and shrinks otherwise. So a slow receiver gets none.
 */
export class OverdraftLimit {
  #bytes = 0;
  #lapsesAt = 0;

  bytesAt(now: number): number {
    return now < this.#lapsesAt ? this.#bytes : 0;
  }

  /** Learns from a message whose Done is in the frame that `wire` has just read. */
  finished(copy: { size: number; writtenAt: number }, wire: Wire, mostBytes: number): void {
    const { heardAt: now, lateMs } = wire;
    if (this.#bytes === 0 && lateMs <= LATE_MS) return;
    const handledMs = now - lateMs - copy.writtenAt;
    const isLate = lateMs > Math.max(LATE_MS, handledMs / 4);
    const bytes = this.bytesAt(now) + (isLate ? 2 : -1) * costOf(copy);
    this.#bytes = Math.max(0, Math.min(mostBytes, bytes));
    if (isLate) this.#lapsesAt = now + LAPSE_MS + lateMs;
  }
}
