import { messageIdOf } from '../../core/message/envelope.js';
import type { OwedRow, Trail } from './store.js';
import {
  addressOf,
  headersOf,
  type Address,
  type StoredHeaders,
  type StoredMessage,
} from './stored-message.js';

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
  readonly stored: StoredMessage;
  readonly headers: StoredHeaders;
  readonly address: Address;
  readonly size: number;
  /** Whether it has an exception, or gets one with the next record. */
  hasRow: boolean;
  trail: Trail;
  /** The replica that has it, while it is `sent`. */
  sentTo: string | undefined;

  constructor(
    row: OwedRow,
    /** That of its exception, if it has one. */
    trail: Trail | undefined,
    readonly readAt: number,
  ) {
    this.position = row.position;
    this.routeId = row.routeId;
    this.key = row.key;
    this.stored = row as StoredMessage;
    this.headers = headersOf(this.stored);
    this.address = addressOf(this.stored, this.headers);
    this.size = row.payload.length + this.stored.headers.length;
    this.hasRow = trail !== undefined;
    this.trail = trail ?? NO_TRAIL;
  }

  get messageId(): string {
    return messageIdOf(this.headers.origin);
  }
}
