import { messageIdOf } from '../../core/message/envelope.js';
import type { Bundle } from './bundle.js';
import type { Trail } from './store.js';
import { headersOf, type Address, type StoredMessage } from './stored-message.js';

const NO_TRAIL: Trail = {
  attempts: 0,
  forgiven: 0,
  crashes: null,
  had: null,
  holder: null,
  failedOn: null,
  error: null,
};

/**
 * - `unsent`: it waits for a replica with room, or behind an earlier message of its key.
 * - `sent`: a replica has it. It is `unsent` again if that one has not started it.
 * - `over`: it is finished, or has been left to its exception.
 */
export type CopyState = 'unsent' | 'sent' | 'over';

/** One message for one subscription, while its courier has it in memory. */
export class Copy {
  state: CopyState = 'unsent';
  readonly position: number;
  readonly routeId: number;
  readonly key: string | null;
  readonly address: Address;
  readonly size: number;
  /** Whether it has an exception, or gets one with the next record. */
  hasRow: boolean;
  trail: Trail;
  /** The replica that has it, while it is `sent`. */
  sentTo: string | undefined;

  constructor(
    readonly bundle: Bundle,
    private readonly index: number,
    readonly readAt: number,
  ) {
    const { positions, routeId, keys, trail } = bundle.about;
    this.position = positions[index]!;
    this.routeId = routeId;
    this.key = keys[index] ?? null;
    this.address = bundle.address;
    this.size = bundle.sizeAt(index);
    this.hasRow = trail?.hasRow ?? false;
    this.trail = trail?.hasRow ? trail : NO_TRAIL;
  }

  /** It is cut from the bundle only when it is needed, so that a waiting copy gives the garbage collector little to do. */
  get stored(): StoredMessage {
    return this.bundle.messageAt(this.index);
  }

  get messageId(): string {
    return messageIdOf(headersOf(this.stored).origin);
  }
}
