import { Account, type Outbox } from '../link/outbox.js';
import { OVERHEAD_BYTES } from '../message/envelope.js';
import type { RoutedCopy } from './routed-copy.js';

/**
 * Counts the events that wait for services which are away, over all routes together. Up to half of
 * the outbox they are kept without holding up their producers. Past that a producer waits, as it does
 * for a slow listener.
 */
export class RestartBuffer {
  /**
   * The outbox counts these copies under their destinations too. This sum lets it treat them as one
   * destination, so that many routes cannot each take a share of its reserve.
   */
  readonly account = new Account();

  constructor(private readonly outbox: Outbox) {}

  /** Events that may be dropped get only half of the room, so that they cannot take it from the others. */
  hasRoomFor({ heldSize, destination }: RoutedCopy): boolean {
    const roomBytes = this.outbox.maxBytes / (destination.drops ? 4 : 2);
    return this.account.bytes + heldSize + OVERHEAD_BYTES <= roomBytes;
  }

  /** Takes a copy that waits for a service which is away, unless it has it already. */
  add(copy: RoutedCopy): void {
    if (copy.isBuffered) return;
    const isKept = this.hasRoomFor(copy);
    copy.isBuffered = true;
    this.outbox.add(this.account, copy.heldSize + OVERHEAD_BYTES, 0);
    if (isKept) copy.owner.progressed?.(copy, 'kept');
  }

  remove(copy: RoutedCopy): void {
    if (copy.isBuffered) this.outbox.remove(this.account, copy.heldSize + OVERHEAD_BYTES, 0);
    copy.isBuffered = false;
  }
}
