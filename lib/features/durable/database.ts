import type { Client, Pool, PoolConfig, QueryConfig, QueryResult } from 'pg';
import { describeError } from '../../core/runtime/log.js';

/** A `Pool` of the package `pg`, described by its shape so that an app needs no types for it. */
export interface PgPool {
  readonly totalCount: number;
  query(text: string): Promise<unknown>;
}

/** A `PGlite` of the package `@electric-sql/pglite`. */
export interface PgliteDatabase {
  query(text: string, values?: unknown[]): Promise<{ rows: unknown[] }>;
  exec(script: string): Promise<unknown>;
  listen(channel: string, callback: (payload: string) => void): Promise<() => Promise<void>>;
}

export interface DatabaseSource {
  /** The module opens a small pool of its own, and closes it. */
  connectionString?: string;
  /** The app's pool, which the app closes. */
  pool?: PgPool;
  /** An embedded database, which the app closes. */
  pglite?: PgliteDatabase;
}

/** A parameter of a statement. */
export type Value = string | number | boolean | null | readonly (string | number)[];

export interface QueryOptions {
  /** For an operation whose time grows with a backlog. */
  readonly isSlow?: boolean;
  /** For a statement that must not wait for a pool that is busy. */
  readonly isUrgent?: boolean;
}

/**
 * Each call is a whole transaction, and relies on nothing in its session. So it works behind a pooler,
 * and a process that freezes holds no lock.
 */
export interface Database {
  query<Row>(text: string, values?: readonly Value[], options?: QueryOptions): Promise<Row[]>;
  /** Runs several statements, which may take their time. */
  script(text: string): Promise<void>;
  /** Listens to a channel from now on, or again if the connection for that has been lost. */
  keepListening(channel: string, onNotice: (payload: string) => void): Promise<void>;
  close(): Promise<void>;
}

/** When the server gives up a statement. A connection that has died silently is given up a little later. */
const TIMEOUT_MS = { usual: 15_000, slow: 600_000, more: 2_000 };

export async function openDatabase({
  connectionString,
  pool,
  pglite,
}: DatabaseSource): Promise<Database> {
  if (pglite) return new EmbeddedDatabase(pglite);
  const { default: pg } = await import('pg').catch((cause) => {
    throw new Error('PostgreSQL needs the package "pg". Run: npm install pg', { cause });
  });
  const config: PoolConfig = {
    connectionString,
    max: 5,
    connectionTimeoutMillis: 5_000,
    // A new connection takes tens of milliseconds to plan its statements.
    idleTimeoutMillis: 300_000,
    keepAlive: true,
    fallback_application_name: 'nestjs-kino',
  };
  const used = (pool as Pool | undefined) ?? new pg.Pool(config);
  return new ServerDatabase(used, !pool, () => new pg.Client(used.options), pg.escapeLiteral);
}

/** Runs a statement that gives one value, and resolves to that. It travels as JSON, whatever parsers a pool has. */
export async function valueOf<T>(
  database: Database,
  expression: string,
  values: readonly Value[] = [],
  options?: QueryOptions,
): Promise<T> {
  const text = `select to_json(${expression})::text as value`;
  const [row] = await database.query<{ value: string | null }>(text, values, options);
  return JSON.parse(row!.value ?? 'null') as T;
}

/** A list in the form that PostgreSQL reads as an array. */
export function arrayOf(items: readonly (string | number)[]): string {
  const quote = (item: string | number) =>
    typeof item === 'number' ? item : `"${item.replace(/["\\]/g, '\\$&')}"`;
  return `{${items.map(quote).join()}}`;
}

function scalarOf(value: Value): Exclude<Value, readonly unknown[]> {
  return typeof value === 'object' && value !== null ? arrayOf(value) : value;
}

/** Whether the database may only be restarting, or out of reach for the moment, or has chosen a deadlock's victim. */
export function isTransient(error: unknown): boolean {
  const { severity, code = '', syscall } = Object(error) as Record<string, string | undefined>;
  if (severity !== undefined) return /^(?:08|40|53|57)/.test(code);
  return (
    syscall !== undefined ||
    error instanceof AggregateError ||
    /terminated|timeout/i.test(describeError(error))
  );
}

/** Node reports a name with several addresses as an `AggregateError` that has no message. */
export function describeFailure(error: unknown): string {
  return describeError(error instanceof AggregateError ? error.errors[0] : error);
}

class ServerDatabase implements Database {
  #listener: Client | undefined;
  #isListening = false;

  constructor(
    private readonly pool: Pool,
    private readonly ownsPool: boolean,
    private readonly newClient: () => Client,
    private readonly quote: (text: string) => string,
  ) {
    // Without a listener, the loss of an idle connection would end the process.
    pool.on('error', this.#ignore);
  }

  /**
   * The isolation level and the server's timeout must be set within the transaction, since a pooler keeps no
   * session. One round trip can carry several statements only without parameters, so `pg` quotes the values.
   */
  async query<Row>(
    text: string,
    values: readonly Value[] = [],
    { isSlow, isUrgent }: QueryOptions = {},
  ): Promise<Row[]> {
    const timeoutMs = isSlow ? TIMEOUT_MS.slow : TIMEOUT_MS.usual;
    const statement = text.replace(/\$(\d+)/g, (_, place: string) => {
      const value = scalarOf(values[Number(place) - 1]!);
      return value === null ? 'null' : this.quote(String(value));
    });
    const query = {
      text: `set transaction isolation level read committed; set local statement_timeout = ${timeoutMs}; ${statement}`,
      query_timeout: timeoutMs + TIMEOUT_MS.more,
    } as QueryConfig;
    const own = isUrgent && this.#isListening ? this.#listener : undefined;
    try {
      const results = await (own ? own.query(query) : this.pool.query(query));
      return (results as unknown as QueryResult[]).at(-1)!.rows as Row[];
    } catch (error) {
      if (own && isTransient(error)) this.#drop(own);
      throw error;
    }
  }

  async script(text: string): Promise<void> {
    await this.pool.query(text);
  }

  /** It has a connection of its own, so that it cannot starve a small pool. */
  async keepListening(channel: string, onNotice: (payload: string) => void): Promise<void> {
    if (this.#listener) return;
    const client = (this.#listener = this.newClient());
    client.on('error', () => this.#drop(client));
    client.on('notification', ({ payload = '' }) => onNotice(payload));
    try {
      await client.connect();
      await client.query(`listen "${channel}"`);
      this.#isListening = this.#listener === client;
    } catch (error) {
      this.#drop(client);
      throw error;
    }
  }

  async close(): Promise<void> {
    await Promise.all([this.#listener?.end(), this.ownsPool && this.pool.end()]);
    if (!this.ownsPool) this.pool.off('error', this.#ignore);
  }

  #drop(client: Client): void {
    if (this.#listener === client) [this.#listener, this.#isListening] = [undefined, false];
    client.end().catch(this.#ignore);
  }

  readonly #ignore = (): void => {};
}

class EmbeddedDatabase implements Database {
  #listening: Promise<() => Promise<void>> | undefined;

  constructor(private readonly pglite: PgliteDatabase) {}

  async query<Row>(text: string, values: readonly Value[] = []): Promise<Row[]> {
    // PGlite answers without a turn of the event loop, so a run of queries would starve the sockets.
    await new Promise(setImmediate);
    return (await this.pglite.query(text, values.map(scalarOf))).rows as Row[];
  }

  async script(text: string): Promise<void> {
    await this.pglite.exec(text);
  }

  async keepListening(channel: string, onNotice: (payload: string) => void): Promise<void> {
    await (this.#listening ??= this.pglite.listen(`"${channel}"`, onNotice));
  }

  async close(): Promise<void> {
    // The app may have closed its database already.
    await this.#listening?.then((stop) => stop()).catch(() => {});
  }
}
