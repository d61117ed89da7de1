import type { Database } from './database.js';
import { checkFormat } from './migrations.js';
import type { StoredMessage } from './stored-message.js';
import type { RowReader } from './transaction.js';

/** One service's standing wish for the messages of one route, or of one wildcard. */
export interface DurableSubscription {
  readonly id: number;
  readonly service: string;
  readonly route: string;
  /** Of the offer that was last seen. */
  readonly traits: number;
}

export type SeenSubscription = Omit<DurableSubscription, 'id'>;

/** The columns of a new row of `messages`. */
export interface NewMessage extends Omit<StoredMessage, 'id' | 'payload'> {
  readonly messageId: string;
  readonly payload: Buffer;
  readonly delayMs: number | undefined;
}

export interface CommittedMessage extends StoredMessage {
  /** Whether it has been dispatched before, and so has reached the listeners that are not durable. */
  readonly wasParked: boolean;
}

export interface ClaimedCopy extends StoredMessage {
  /** Those that have failed so far, and how the last of them did. */
  readonly attempts: number;
  readonly error: string | null;
}

/** A copy whose handler failed. Without `delayMs` it is parked. */
export interface FailedCopy {
  readonly id: string;
  readonly attempts: number;
  readonly error: string;
  readonly delayMs: number | undefined;
}

/** What there is to do. */
export interface Outlook {
  /** Changes whenever the subscriptions do. */
  readonly revision: string;
  readonly messages: CommittedMessage[];
  /** The subscriptions that have a copy which is due and unclaimed. */
  readonly ready: number[];
}

/** How much is read in one go. The last message of a batch may go past `bytes`. */
export interface BatchSize {
  readonly messages: number;
  readonly bytes: number;
}

const MILLISECOND = `interval '1 millisecond'`;

/** The statements that one replica of one producer runs. Every value is a parameter. */
export class Store {
  readonly #database: Database;
  readonly #schemaName: string;
  readonly #schema: string;

  constructor(
    database: Database,
    schemaName: string,
    readonly producer: string,
    readonly replica: string,
  ) {
    this.#database = database;
    this.#schemaName = schemaName;
    this.#schema = `"${schemaName}"`;
  }

  /**
   * The parameters are all text, which every driver and ORM passes on alike. With `notifies`, the
   * commit wakes the producer's replicas.
   */
  async add(message: NewMessage, notifies: boolean, transaction?: RowReader): Promise<void> {
    const { messageId, route, key, headers, payload, delayMs } = message;
    const run: RowReader = transaction ?? ((text, values) => this.#database.query(text, values));
    const rows = await run(
      `insert into ${this.#schema}.messages (producer, message_id, route, key, headers, payload, due_at)
       values ($1::text, $2::text, $3::text, $4::text, $5::text, decode($6::text, 'base64'),
         clock_timestamp() + $7::text::float8 * ${MILLISECOND})
       returning case when $8::text <> '' then pg_notify($8::text, producer)::text end as notice`,
      [
        this.producer,
        messageId,
        route,
        key,
        headers,
        payload.toString('base64'),
        // PGlite's clock counts whole milliseconds, so a fraction would put a later message first.
        delayMs ? String(Math.floor(delayMs)) : null,
        notifies ? this.#schemaName : '',
      ],
    );
    if (rows.length !== 1) throw new TypeError('"transaction" did not run the statement.');
  }

  /**
   * Sets a mark, and resolves to undefined; or resolves to the handler that has set it already. It waits
   * for another transaction that has set the same. A handler that has been given a name keeps its old mark.
   */
  async mark(
    { messageId, name, handler }: { messageId: string; name: string; handler: string },
    transaction: RowReader,
  ): Promise<string | undefined> {
    const values = [this.producer, messageId, name];
    const added = await transaction(
      `with renamed as (
         update ${this.#schema}.marks set name = $3::text
         where $3::text <> '' and service = $1::text and message_id = $2::text and name = '' and handler = $4::text
         returning name)
       insert into ${this.#schema}.marks (service, message_id, name, handler)
       select $1::text, $2::text, $3::text, $4::text where not exists (select from renamed)
       on conflict do nothing returning handler`,
      [...values, handler],
    );
    if (added.length > 0) return undefined;
    const [earlier] = await transaction(
      `select handler from ${this.#schema}.marks where service = $1::text and message_id = $2::text and name = $3::text`,
      values,
    );
    // A mark that has just been pruned was there all the same.
    return (earlier as { handler: string } | undefined)?.handler ?? handler;
  }

  /** Resolves to whether there may be more to prune. */
  async pruneMarks(olderThanMs: number, limit: number): Promise<boolean> {
    const [row] = await this.#database.query<{ count: number }>(
      `with pruned as (
         delete from ${this.#schema}.marks where ctid = any(array(
           select ctid from ${this.#schema}.marks
           where service = $1 and created_at < now() - $2::float8 * ${MILLISECOND}
           order by created_at limit $3 for update skip locked))
         returning 1)
       select count(*)::integer from pruned`,
      [this.producer, olderThanMs, limit],
    );
    return row!.count === limit;
  }

  async subscriptions(): Promise<DurableSubscription[]> {
    return await this.#database.query(
      `select id, service, route, traits from ${this.#schema}.named_subscriptions where producer = $1 order by id`,
      [this.producer],
    );
  }

  async record(seen: readonly SeenSubscription[]): Promise<void> {
    await this.#database.query(
      `with listeners as (
         insert into ${this.#schema}.listeners (producer, service)
         select distinct $1::text, unnest($2::text[]) order by 2
         on conflict (producer, service) do update set changed_at = now() returning id, service)
       insert into ${this.#schema}.subscriptions (listener, route, traits)
       select id, route, traits
       from unnest($2::text[], $3::text[], $4::integer[]) seen (service, route, traits) join listeners using (service)
       on conflict (listener, md5(route)) do update set traits = excluded.traits, revision = default`,
      [
        this.producer,
        seen.map(({ service }) => service),
        seen.map(({ route }) => route),
        seen.map(({ traits }) => traits),
      ],
    );
  }

  /**
   * One statement that writes nothing, since an idle producer runs it several times a second. Timers that
   * are due are merged with the other messages by time, and those keep their order if the clock steps back.
   */
  async outlook(batch: BatchSize, subscriptions: readonly number[]): Promise<Outlook> {
    const schema = this.#schema;
    const columns = `id, route, key, headers, payload, was_parked,
      octet_length(payload) + octet_length(headers) as size`;
    const rows = await this.#database.query<CommittedMessage & Omit<Outlook, 'messages'>>(
      `select revision, ready, m.id::text, route, key, headers, payload, was_parked as "wasParked"
       from (
         select
           (select coalesce(sum(revision), 0)::text from ${schema}.named_subscriptions where producer = $1) as revision,
           array(select wanted from unnest($4::integer[]) wanted where (
             select due_at from ${schema}.deliveries where subscription = wanted and state = 'ready' and id not in (
               select unnest(ids) from ${schema}.claims where subscription = any($4::integer[]))
             order by due_at, id limit 1) <= now()) as ready
         offset 0
       ) summary left join (
         select *, sum(size) over (order by due_at, id rows unbounded preceding) - size as bytes_before from (
           (select ${columns}, due_at from ${schema}.messages
            where producer = $1 and error is null and due_at <= now() order by due_at, id limit $2)
           union all
           (select ${columns}, max(created_at) over (order by id rows unbounded preceding) from ${schema}.messages
            where producer = $1 and error is null and due_at is null order by id limit $2)
           order by due_at, id limit $2
         ) due
       ) m on bytes_before < $3::bigint
       order by due_at, m.id`,
      [this.producer, batch.messages, batch.bytes, subscriptions],
    );
    const { revision, ready } = rows[0]!;
    return { revision, ready, messages: rows.filter(({ id }) => id !== null) };
  }

  /** Resolves to the messages that this call took, which no other replica has. */
  async dispatch(
    pairs: readonly { message: string; subscription: number }[],
    parked: readonly { message: string; reason: string }[],
  ): Promise<Set<string>> {
    const rows = await this.#database.query<{ id: string }>(
      `select id::text from ${this.#schema}.dispatch($1::bigint[], $2::integer[], $3::bigint[], $4::text[]) id`,
      [
        pairs.map(({ message }) => message),
        pairs.map(({ subscription }) => subscription),
        parked.map(({ message }) => message),
        parked.map(({ reason }) => reason),
      ],
    );
    return new Set(rows.map(({ id }) => id));
  }

  /** Removes the `finished` copies, frees all others but `kept`, and claims more. They come oldest first. */
  exchange(
    subscription: number,
    { finished, kept }: { finished: readonly string[]; kept: readonly string[] },
    batch: BatchSize,
  ): Promise<ClaimedCopy[]> {
    return this.#database.query(
      `select id::text, route, key, headers, payload, attempts, error
       from ${this.#schema}.exchange($1, $2, $3::bigint[], $4::bigint[], $5, $6)`,
      [subscription, this.replica, finished, kept, batch.messages, batch.bytes],
    );
  }

  /** Notes the failures of copies that this replica has claimed. */
  async fail(subscription: number, failed: readonly FailedCopy[]): Promise<void> {
    await this.#database.query(
      `update ${this.#schema}.deliveries d
       set state = case when f.delay is null then 'parked' else 'ready' end, attempts = f.attempts,
         error = f.error, due_at = now() + coalesce(f.delay, 0) * ${MILLISECOND}
       from unnest($3::bigint[], $4::integer[], $5::text[], $6::float8[]) f (id, attempts, error, delay)
       where subscription = $1 and d.id = any($3::bigint[]) and d.id = f.id and f.id in (
         select unnest(ids) from ${this.#schema}.claims where subscription = $1 and replica = $2)`,
      [
        subscription,
        this.replica,
        failed.map(({ id }) => id),
        failed.map(({ attempts }) => attempts),
        failed.map(({ error }) => error),
        failed.map(({ delayMs }) => delayMs ?? null),
      ],
    );
  }

  /** Says that this replica lives. Throws if a later release has migrated the tables meanwhile. */
  async beat(): Promise<void> {
    const [row] = await this.#database.query<{ version: number }>(
      `insert into ${this.#schema}.replicas values ($1, $2, now())
       on conflict (id) do update set seen_at = now()
       returning (select version from ${this.#schema}.format)`,
      [this.replica, this.producer],
    );
    checkFormat(row!.version, this.#schemaName);
  }

  /** Frees the claims of the producer's replicas that have not been seen for this long. */
  async retireSilent(silentMs: number): Promise<void> {
    await this.#database.query(
      `delete from ${this.#schema}.replicas where producer = $1 and seen_at < now() - $2::float8 * ${MILLISECOND}`,
      [this.producer, silentMs],
    );
  }

  async retireSelf(): Promise<void> {
    await this.#database.query(`delete from ${this.#schema}.replicas where id = $1`, [
      this.replica,
    ]);
  }
}
