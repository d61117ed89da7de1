import { routeName } from '../../core/message/route.js';
import type { DurableBacklog } from '../../core/monitoring/events.js';
import type { Database } from './database.js';

/** Narrows to some subscriptions. `route` is as `backlogs()` shows it. */
export interface SubscriptionFilter {
  /** The service that emits. */
  producer?: string;
  /** The service that listens. */
  service?: string;
  route?: string;
}

export interface ParkedFilter extends SubscriptionFilter {
  messageId?: string;
}

export interface ParkedMessage {
  readonly producer: string;
  /** Undefined for a message that no durable listener takes. */
  readonly service: string | undefined;
  readonly route: string;
  readonly messageId: string;
  readonly key: string | undefined;
  readonly attempts: number;
  readonly error: string;
  readonly ageMs: number;
}

interface SubscriptionRow {
  readonly id: number;
  readonly producer: string;
  readonly service: string;
  readonly route: string;
}

const AGE_MS = `greatest(0, round(extract(epoch from now() - created_at) * 1000))::float8`;

/** What an operator does with the tables, from an app or from the command line. */
export class Administration {
  readonly #database: Database;
  readonly #schema: string;

  constructor(database: Database, schemaName: string) {
    this.#database = database;
    this.#schema = `"${schemaName}"`;
  }

  /** One for each subscription, then one for each route that has messages which no listener has got. */
  async backlogs(filter: SubscriptionFilter): Promise<DurableBacklog[]> {
    const schema = this.#schema;
    const rows = await this.#database.query<DurableBacklog>(
      `select producer, service, route,
         (select count(*) from ${schema}.deliveries where subscription = s.id)::float8 - parked as backlog,
         parked,
         coalesce((select ${AGE_MS} from ${schema}.deliveries
           where subscription = s.id and state <> 'parked' order by id limit 1), 0) as "oldestMs"
       from ${schema}.named_subscriptions s, lateral (
         select count(*)::float8 as parked from ${schema}.deliveries
         where subscription = s.id and state = 'parked') p
       where producer = coalesce($1, producer)
       union all
       select producer, null, route, count(*) filter (where error is null), count(error),
         coalesce(max(${AGE_MS}) filter (where error is null), 0)
       from (
         select producer, route, error, created_at from ${schema}.messages where error is not null
         union all
         select producer, route, error, created_at from ${schema}.messages where error is null and due_at is null
         union all
         select producer, route, error, due_at from ${schema}.messages where error is null and due_at <= now()
       ) m
       where producer = coalesce($1, producer) group by producer, route
       order by producer, service, route`,
      [filter.producer ?? null],
    );
    return rows
      .filter((row) => fits(row, filter))
      .map((row) => ({ ...row, service: row.service ?? undefined, route: routeName(row.route) }));
  }

  /** The oldest first. */
  async parked(filter: ParkedFilter, limit: number): Promise<ParkedMessage[]> {
    const schema = this.#schema;
    const { deliveries, messages, values } = await this.#parkedRows(filter);
    const rows = await this.#database.query<ParkedMessage>(
      `select producer, service, route, message_id as "messageId", key, attempts, error, ${AGE_MS} as "ageMs"
       from (
         select producer, service, d.route, message_id, key, attempts, error, created_at
         from (select * from ${schema}.deliveries where ${deliveries}) d
         join ${schema}.named_subscriptions s on s.id = subscription
         union all
         select producer, null, route, message_id, key, 0, error, created_at
         from ${schema}.messages where ${messages}
       ) parked order by created_at limit $5`,
      [...values, limit],
    );
    return rows.map((row) => ({
      ...row,
      service: row.service ?? undefined,
      route: routeName(row.route),
      key: row.key ?? undefined,
    }));
  }

  /** Gives parked messages all their attempts again. Resolves to how many there were. */
  async retry(filter: ParkedFilter): Promise<number> {
    const { deliveries, messages, values } = await this.#parkedRows(filter);
    return await this.#count(
      `with d as (
         update ${this.#schema}.deliveries set state = 'ready', attempts = 0, due_at = now()
         where ${deliveries} returning 1
       ), m as (
         update ${this.#schema}.messages set error = null, was_parked = true where ${messages} returning 1
       ) select ((select count(*) from d) + (select count(*) from m))::float8 as count`,
      values,
    );
  }

  /** Deletes parked messages, which lets the later ones of their keys go. Resolves to how many. */
  async discard(filter: ParkedFilter): Promise<number> {
    const schema = this.#schema;
    const { deliveries, messages, values } = await this.#parkedRows(filter);
    return await this.#count(
      `with d as (
         select count(*), ${schema}.remove(subscription, array_agg(id))::text
         from (select subscription, id from ${schema}.deliveries where ${deliveries} for update) locked
         group by subscription order by subscription
       ), m as (
         delete from ${schema}.messages where ${messages} returning 1
       ) select (coalesce((select sum(count) from d), 0) + (select count(*) from m))::float8 as count`,
      values,
    );
  }

  /** Deletes subscriptions with all that waits for them. Resolves to how many there were. */
  async forget(filter: SubscriptionFilter): Promise<number> {
    const retired = (await this.#subscriptions()).filter((row) => fits(row, filter));
    for (const { id } of retired)
      await this.#database.query(`select ${this.#schema}.forget($1)::text`, [id]);
    return retired.length;
  }

  /** The conditions for the parked rows of each table that fit, with the parameters of both. */
  async #parkedRows(
    filter: ParkedFilter,
  ): Promise<{ deliveries: string; messages: string; values: unknown[] }> {
    const schema = this.#schema;
    // A route's name is not what is stored, so routes are matched here and not in SQL.
    const untaken = await this.#database.query<Omit<SubscriptionRow, 'id' | 'service'>>(
      `select distinct producer, route from ${schema}.messages where error is not null`,
    );
    const subscriptions = (await this.#subscriptions()).filter((row) => fits(row, filter));
    const routes = untaken.filter((row) => fits(row, filter)).map(({ route }) => route);
    const hasId = 'message_id = coalesce($4::text, message_id)';
    return {
      deliveries: `state = 'parked' and subscription = any($1::integer[]) and ${hasId}`,
      messages: `error is not null and route = any($2::text[]) and producer = coalesce($3::text, producer) and ${hasId}`,
      values: [
        subscriptions.map(({ id }) => id),
        routes,
        filter.producer ?? null,
        filter.messageId ?? null,
      ],
    };
  }

  #subscriptions(): Promise<SubscriptionRow[]> {
    return this.#database.query(
      `select id, producer, service, route from ${this.#schema}.named_subscriptions`,
    );
  }

  async #count(text: string, values: unknown[]): Promise<number> {
    const [row] = await this.#database.query<{ count: number }>(text, values);
    return row!.count;
  }
}

function fits(
  row: { producer: string; service?: string | undefined; route: string },
  { producer = row.producer, service = row.service, route }: SubscriptionFilter,
): boolean {
  const isRoute = route === undefined || route === routeName(row.route);
  return isRoute && producer === row.producer && service === row.service;
}
