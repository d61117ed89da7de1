import type { Client, Pool, PoolConfig, QueryConfig } from 'pg';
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

/**
 * Each call is a whole transaction, and relies on nothing in its session. So it works behind a pooler,
 * and a process that freezes holds no lock.
 */
export interface Database {
  query<Row>(text: string, values?: unknown[]): Promise<Row[]>;
  /** Runs several statements, which may take their time. */
  script(text: string): Promise<void>;
  /** Listens to a channel from now on, or again if the connection for that has been lost. */
  keepListening(channel: string, onNotice: (payload: string) => void): Promise<void>;
  close(): Promise<void>;
}

/** A connection that has died silently is given up after this long. */
const STATEMENT_TIMEOUT_MS = 15_000;
const SERIALIZATION_FAILURE = '40001';
const MAX_TRIES = 10;

export async function openDatabase(
  { connectionString, pool, pglite }: DatabaseSource,
  timeoutMs = STATEMENT_TIMEOUT_MS,
): Promise<Database> {
  if (pglite) return new EmbeddedDatabase(pglite);
  const { default: pg } = await import('pg').catch((cause) => {
    throw new Error('PostgreSQL needs the package "pg". Run: npm install pg', { cause });
  });
  const config: PoolConfig = {
    connectionString,
    max: 5,
    connectionTimeoutMillis: 5_000,
    keepAlive: true,
    fallback_application_name: 'nestjs-kino',
  };
  const used = (pool as Pool | undefined) ?? new pg.Pool(config);
  return new ServerDatabase(used, !pool, () => new pg.Client(used.options), timeoutMs);
}

/** Whether the database may only be restarting, or out of reach for the moment. */
export function isTransient(error: unknown): boolean {
  const { severity, code = '', syscall } = Object(error) as Record<string, string | undefined>;
  if (severity !== undefined) return /^(?:08|53|57)/.test(code);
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

  constructor(
    private readonly pool: Pool,
    private readonly ownsPool: boolean,
    private readonly newClient: () => Client,
    private readonly timeoutMs: number,
  ) {
    // Without a listener, the loss of an idle connection would end the process.
    pool.on('error', this.#ignore);
  }

  async query<Row>(text: string, values: unknown[] = []): Promise<Row[]> {
    const query = { text, values, query_timeout: this.timeoutMs } as QueryConfig;
    for (let tries = 1; ; tries++) {
      try {
        return (await this.pool.query(query)).rows as Row[];
      } catch (error) {
        // Where the default isolation is stricter, a statement that lost a race has to be repeated.
        if (Object(error).code !== SERIALIZATION_FAILURE || tries === MAX_TRIES) throw error;
      }
    }
  }

  async script(text: string): Promise<void> {
    await this.pool.query(text);
  }

  /** It has a connection of its own, so that it cannot starve a small pool. */
  async keepListening(channel: string, onNotice: (payload: string) => void): Promise<void> {
    if (this.#listener) return;
    const client = (this.#listener = this.newClient());
    const drop = (): void => {
      if (this.#listener === client) this.#listener = undefined;
      client.end().catch(this.#ignore);
    };
    client.on('error', drop).on('notification', ({ payload = '' }) => onNotice(payload));
    try {
      await client.connect();
      await client.query(`listen "${channel}"`);
    } catch (error) {
      drop();
      throw error;
    }
  }

  async close(): Promise<void> {
    await Promise.all([this.#listener?.end(), this.ownsPool && this.pool.end()]);
    if (!this.ownsPool) this.pool.off('error', this.#ignore);
  }

  readonly #ignore = (): void => {};
}

class EmbeddedDatabase implements Database {
  #listening: Promise<() => Promise<void>> | undefined;

  constructor(private readonly pglite: PgliteDatabase) {}

  async query<Row>(text: string, values: unknown[] = []): Promise<Row[]> {
    // PGlite answers without a turn of the event loop, so a run of queries would starve the sockets.
    await new Promise(setImmediate);
    return (await this.pglite.query(text, values)).rows as Row[];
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
