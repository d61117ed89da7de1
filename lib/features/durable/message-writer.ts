import {
  messageIdOf,
  type Distribution,
  type Envelope,
  type Message,
} from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import { bytesOf } from '../../core/message/payload.js';
import { isOtherVersion, quoted, routeName, withoutVersion } from '../../core/message/route.js';
import type { NodeApi } from '../../node/node-api.js';
import { describeFailure, type Database } from './database.js';
import type { Store } from './store.js';
import { isStorable, type StoredHeaders } from './stored-message.js';
import type { ValueReader } from './transaction.js';

const UNDEFINED_TABLE = '42P01';
/** The protocol allows a sender's id 1,024 bytes. */
const MAX_ID_BYTES = 1_000;

const COLUMNS = [
  'producer',
  'message_id',
  'emit_id',
  'route',
  'other_routes',
  'key',
  'headers',
  'payload',
  'due_at',
] as const;
type Column = (typeof COLUMNS)[number];
const FROM_TEXT: Partial<Record<Column, string>> = {
  payload: `decode(?, 'base64')`,
  due_at: `clock_timestamp() + ?::text::float8 * interval '1 millisecond'`,
};

/** How a message is to be stored. */
export interface Storing {
  readonly distribution: Exclude<Distribution, 'broadcast'>;
  readonly transaction: ValueReader | undefined;
  readonly delayMs: number | undefined;
  readonly id: string | undefined;
}

export interface MessageWriterParts {
  readonly node: NodeApi;
  readonly database: Database;
  readonly store: Store;
  /** Quoted. */
  readonly schema: string;
  /** Resolves when the tables are there. */
  prepare(): Promise<void>;
  /** Called after each message, with the id of its transaction, which may not be committed yet. */
  stored(transactionId: string): void;
}

/** Writes the app's messages into the table, as a part of its transactions. All that it does there is one insert. */
export class MessageWriter {
  /** By the columns that they fill. Planning a column costs the database more than storing it does. */
  readonly #inserts = new Map<string, string>();

  constructor(private readonly parts: MessageWriterParts) {}

  /**
   * Stores the versions of one message, and resolves to its id. It encodes them before its first `await`,
   * while the caller's context is current.
   */
  async add(versions: readonly Message[], storing: Storing): Promise<string> {
    const { node, prepare, stored } = this.parts;
    const { route, options } = versions[0]!;
    const span = node.tracer?.sending(routeName(route), storing.distribution, options.parent);
    try {
      const envelopes = versions.map((each) =>
        node.messenger.encode({ ...each, trace: span?.trace, isKept: true }),
      );
      const row = this.#rowOf(envelopes, options.to, storing);
      const columns = COLUMNS.filter((column) => row[column] !== undefined);
      const values = columns.map((column) => row[column]!);
      // A transaction must not wait for a second connection, which may come from the pool that it has used up.
      if (!storing.transaction) await prepare();
      stored(await (storing.transaction ?? this.#alone)(this.#insertInto(columns), values));
      span?.end(undefined);
      return row.message_id;
    } catch (error) {
      span?.end(
        error instanceof KinoError ? error : new KinoError('UNAVAILABLE', describeFailure(error)),
      );
      if (Object(error).code !== UNDEFINED_TABLE) throw error;
      const reason =
        'its database has only just come up, or the transaction is on another database';
      throw new Error(`The tables of DurableModule are not there: ${reason}.`, { cause: error });
    }
  }

  readonly #alone: ValueReader = async (text, values) =>
    (await this.parts.database.query<{ value: string }>(text, values))[0]!.value;

  #rowOf(
    envelopes: readonly Envelope[],
    to: string | undefined,
    { distribution, delayMs, id }: Storing,
  ): Partial<Record<Column, string | undefined>> & { message_id: string } {
    const { node, store } = this.parts;
    const service = node.settings.service!;
    const { route, key, payload, serial, metadata, correlationId, trace } = envelopes[0]!;
    const routes = envelopes.map((each) => each.route);
    if (![route, key ?? '', id ?? ''].every(isStorable))
      this.#refuse(
        route,
        'has a NUL or half of a character in its pattern, key or id, which PostgreSQL cannot store',
      );
    if (
      !routes.every((one, index) =>
        routes.slice(index + 1).every((other) => isOtherVersion(one, other)),
      )
    )
      this.#refuse(route, 'is in a list with what is not another version of it');

    // With an id, the message is named after that, so each replica that emits it comes to the same name.
    const emitId = id === undefined ? undefined : `${escaped(withoutVersion(route))}/${id}`;
    const origin =
      emitId === undefined
        ? { id: node.id, service, serial }
        : { id: `${escaped(store.producer)}/${emitId}`, service, serial: 0 };
    if (Buffer.byteLength(origin.id) > MAX_ID_BYTES)
      this.#refuse(route, `has an id that makes its messageId longer than ${MAX_ID_BYTES} bytes`);
    const payloads = envelopes.map((each) => bytesOf(each.payload));
    let end = 0;
    const headers: StoredHeaders = {
      origin,
      codec: payload.codec,
      isPacket: payload.isPacket || undefined,
      isUnicast: distribution === 'unicast' || undefined,
      to,
      metadata,
      correlationId,
      trace,
      ends: payloads.length > 1 ? payloads.map(({ length }) => (end += length)) : undefined,
    };
    return {
      producer: service,
      message_id: messageIdOf(origin),
      emit_id: emitId,
      route,
      other_routes: routes.length > 1 ? JSON.stringify(routes.slice(1)) : undefined,
      key,
      headers: JSON.stringify(headers),
      payload: Buffer.concat(payloads).toString('base64'),
      // PGlite's clock counts whole milliseconds, so a fraction would put a later message first.
      due_at: delayMs ? String(Math.floor(delayMs)) : undefined,
    };
  }

  /** The parameters are all text, which every driver and ORM passes on alike. */
  #insertInto(columns: readonly Column[]): string {
    const names = columns.join(', ');
    let text = this.#inserts.get(names);
    if (text !== undefined) return text;
    const values = columns.map((column, index) =>
      (FROM_TEXT[column] ?? '?').replace('?', () => `$${index + 1}`),
    );
    text = `insert into ${this.parts.schema}.messages (${names}) values (${values.join(', ')})
      returning pg_current_xact_id()::text as value`;
    this.#inserts.set(names, text);
    return text;
  }

  #refuse(route: string, fault: string): never {
    const facts = { route: routeName(route), node: this.parts.node.id };
    throw new KinoError('BAD_MESSAGE', `A message of ${quoted(route)} ${fault}.`, facts);
  }
}

/** A part of an id, with no slash that could make two ids the same. */
function escaped(name: string): string {
  return name.replace(/[%/]/g, encodeURIComponent);
}
