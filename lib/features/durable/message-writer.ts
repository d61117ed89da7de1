import { messageIdOf, type Distribution, type Message } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import { bytesOf } from '../../core/message/payload.js';
import { quoted, routeName } from '../../core/message/route.js';
import type { NodeApi } from '../../node/node-api.js';
import { describeFailure } from './database.js';
import type { NewMessage, Store } from './store.js';
import { isStorable, type StoredHeaders } from './stored-message.js';
import type { RowReader } from './transaction.js';

/**
 * Transactions that notify commit one at a time, across the whole database. So only one message in
 * this many milliseconds does, and the polls that follow find the others.
 */
const NOTIFY_EVERY_MS = 10;
const UNDEFINED_TABLE = '42P01';

/** How a message is to be stored. */
export interface Storing {
  readonly distribution: Exclude<Distribution, 'broadcast'>;
  readonly transaction: RowReader | undefined;
  readonly delayMs: number | undefined;
}

export interface MessageWriterParts {
  readonly node: NodeApi;
  readonly store: Store;
  readonly mayNotify: boolean;
  /** Resolves when the tables are there. */
  prepare(): Promise<void>;
  /** Called after each message, which may not be committed yet. */
  stored(): void;
}

/** Writes the app's messages into the table, as a part of its transactions. */
export class MessageWriter {
  #notifiedAt = -Infinity;

  constructor(private readonly parts: MessageWriterParts) {}

  /** Encodes the message before its first `await`, while the caller's context is current. */
  async add(message: Message, storing: Storing): Promise<void> {
    const { node, store, mayNotify, prepare, stored } = this.parts;
    const { tracer, runtime } = node;
    const span = tracer?.sending(
      routeName(message.route),
      storing.distribution,
      message.options.parent,
    );
    try {
      const row = this.#rowOf({ ...message, trace: span?.trace }, storing);
      // A transaction must not wait for a second connection, which may come from the pool that it has used up.
      if (!storing.transaction) await prepare();
      const now = runtime.clock.now();
      const notifies = mayNotify && now - this.#notifiedAt >= NOTIFY_EVERY_MS;
      if (notifies) this.#notifiedAt = now;
      await store.add(row, notifies, storing.transaction);
    } catch (error) {
      span?.end(
        error instanceof KinoError ? error : new KinoError('UNAVAILABLE', describeFailure(error)),
      );
      if (Object(error).code !== UNDEFINED_TABLE) throw error;
      const reason =
        'its database has only just come up, or the transaction is on another database';
      throw new Error(`The tables of DurableModule are not there: ${reason}.`, { cause: error });
    }
    span?.end(undefined);
    stored();
  }

  #rowOf(message: Message, { distribution, delayMs }: Storing): NewMessage {
    const { id, messenger } = this.parts.node;
    const envelope = messenger.encode(message);
    const { route, key = null, payload, serial, metadata, correlationId, trace } = envelope;
    if (!isStorable(route) || !isStorable(key ?? '')) {
      const reason = `The pattern or key of ${quoted(route)} has a NUL or half of a character, which PostgreSQL cannot store.`;
      throw new KinoError('BAD_MESSAGE', reason, { route: routeName(route), node: id });
    }
    const headers: StoredHeaders = {
      origin: { id, service: this.parts.store.producer, serial },
      codec: payload.codec,
      isPacket: payload.isPacket || undefined,
      isUnicast: distribution === 'unicast' || undefined,
      to: message.options.to,
      metadata,
      correlationId,
      trace,
    };
    return {
      messageId: messageIdOf(headers.origin),
      route,
      key,
      headers: JSON.stringify(headers),
      payload: bytesOf(payload),
      delayMs,
    };
  }
}
