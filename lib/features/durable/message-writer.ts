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
import type { PollLoop } from './poll-loop.js';
import type { Store } from './store.js';
import { isStorable, type StoredHeaders } from './stored-message.js';
import { valueIn, type Transaction } from './transaction.js';

/** The errors for a table, a function and a schema that do not exist. */
const UNDEFINED = new Set(['42P01', '42883', '3F000']);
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
type Row = Partial<Record<Column, string | Buffer | undefined>> & { message_id: string };

/** How a message is to be stored. */
export interface Storing {
  readonly distribution: Exclude<Distribution, 'broadcast'>;
  readonly transaction: Transaction | undefined;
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
  readonly loop: Pick<PollLoop, 'isBusy' | 'expect'>;
}

/** Writes the app's messages into the table, as a part of its transactions. All that it does there is one insert. */
export class MessageWriter {
  /** By the columns that they fill. Planning a column costs the database more than storing it does. */
  readonly #inserts = { ofBytes: new Map<string, string>(), ofText: new Map<string, string>() };

  constructor(private readonly parts: MessageWriterParts) {}

  /**
   * Stores the versions of one message, and resolves to its id. It encodes them before its first `await`,
   * while the caller's context is current.
   */
  async add(versions: readonly Message[], storing: Storing): Promise<string> {
    const { node, store, prepare, loop } = this.parts;
    const { route, options } = versions[0]!;
    const span = node.tracer?.sending(routeName(route), storing.distribution, options.parent);
    try {
      const envelopes = versions.map((each) =>
        node.messenger.encode({ ...each, trace: span?.trace, isKept: true }),
      );
      const { run, takesBytes } = storing.transaction ?? this.#alone;
      // A transaction must not wait for a second connection, which may come from the pool that it has used up.
      if (!storing.transaction) await prepare();
      if (storing.id !== undefined) store.idPrefix ??= await this.#askForIdPrefix(run);
      const row = this.#rowOf(envelopes, options.to, storing, takesBytes);
      const columns = COLUMNS.filter((column) => row[column] !== undefined);
      const values = columns.map((column) => row[column]!);
      const insert = this.#insertInto(columns, takesBytes);
      // Asking for the transaction's id makes an insert a tenth dearer, and a busy loop polls again anyway.
      if (loop.isBusy) await run(insert, values);
      else
        loop.expect(
          valueIn(await run(`${insert} returning pg_current_xact_id()::text as value`, values)),
        );
      span?.end(undefined);
      return row.message_id;
    } catch (error) {
      span?.end(
        error instanceof KinoError ? error : new KinoError('UNAVAILABLE', describeFailure(error)),
      );
      if (!UNDEFINED.has(Object(error).code)) throw error;
      const reason =
        'its database has only just come up, or the transaction is on another database';
      throw new Error(`The tables of DurableModule are not there: ${reason}.`, { cause: error });
    }
  }

  readonly #alone: Transaction = {
    run: (text, values: string[]) => this.parts.database.query(text, values),
    takesBytes: false,
  };

  /** The database was down at start-up, and the app's transaction has reached it first. */
  async #askForIdPrefix(run: Transaction['run']): Promise<string> {
    const { schema, node } = this.parts;
    return valueIn(await run(`select ${schema}.id_prefix($1) as value`, [node.settings.service!]));
  }

  #rowOf(
    envelopes: readonly Envelope[],
    to: string | undefined,
    { distribution, delayMs, id }: Storing,
    takesBytes: boolean,
  ): Row {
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
        : { id: `${store.idPrefix!}/${emitId}`, service, serial: 0 };
    if (Buffer.byteLength(origin.id) > MAX_ID_BYTES)
      this.#refuse(route, `has an id that makes its messageId longer than ${MAX_ID_BYTES} bytes`);
    const payloads = envelopes.map((each) => bytesOf(each.payload));
    const bytes = payloads.length > 1 ? Buffer.concat(payloads) : payloads[0]!;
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
      payload: takesBytes ? bytes : bytes.toString('base64'),
      // PGlite's clock counts whole milliseconds, so a fraction would put a later message first.
      due_at: delayMs ? String(Math.floor(delayMs)) : undefined,
    };
  }

  #insertInto(columns: readonly Column[], takesBytes: boolean): string {
    const names = columns.join(', ');
    const inserts = this.#inserts[takesBytes ? 'ofBytes' : 'ofText'];
    let text = inserts.get(names);
    if (text !== undefined) return text;
    const values = columns.map((column, index) => {
      const value = `$${index + 1}`;
      if (column === 'due_at')
        return `clock_timestamp() + ${value}::text::float8 * interval '1 millisecond'`;
      return column === 'payload' && !takesBytes ? `decode(${value}, 'base64')` : value;
    });
    text = `insert into ${this.parts.schema}.messages (${names}) values (${values.join(', ')})`;
    inserts.set(names, text);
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
