import { routeName } from '../../core/message/route.js';
import type { DurableBacklog } from '../../core/monitoring/events.js';
import { valueOf, type Database, type Value } from './database.js';
import type { StoredMessage } from './stored-message.js';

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
  /** Undefined for a message that no listener takes. */
  readonly service: string | undefined;
  readonly route: string;
  readonly messageId: string;
  readonly key: string | undefined;
  readonly attempts: number;
  readonly error: string;
  readonly ageMs: number;
}

/** How a message stands in one service. */
export interface DurableDelivery {
  /** Undefined if no listener has taken the message. */
  readonly service: string | undefined;
  /** One that is `held` is behind an earlier message of its key, and one that is `waiting` lacks a handler. */
  readonly state: 'pending' | 'held' | 'retrying' | 'waiting' | 'parked' | 'finished' | 'discarded';
  readonly attempts: number;
  /** The last one, even if a later attempt has succeeded. */
  readonly error: string | undefined;
}

/** A stored message, and what has become of it. */
export interface DurableMessage {
  readonly producer: string;
  readonly messageId: string;
  /** That of each version. */
  readonly routes: readonly string[];
  readonly key: string | undefined;
  /** When it was committed, or for a timer when it is due. */
  readonly at: Date;
  /** Empty until it is in the log, as while a timer is not due. */
  readonly deliveries: readonly DurableDelivery[];
  /** That of its first version, if it was asked for. */
  readonly payload?: unknown;
}

export interface HistoryOptions {
  /** How many of the newest messages to give. Default: 100. */
  limit?: number;
  /** Whether to read their payloads. */
  payload?: boolean;
}

/** A route of a subscription. Its name is not what is stored, so routes are matched here and not in SQL. */
export interface RouteRow {
  readonly id: number;
  readonly subscription: number;
  readonly producer: string;
  readonly service: string;
  readonly route: string;
}

/** The entries of one topic that no listener has taken. */
export interface UntakenRow extends Pick<RouteRow, 'producer' | 'route'> {
  readonly topic: string;
}

type HistoryRow = StoredMessage & {
  producer: string;
  messageId: string;
  atMs: number;
  deliveries: string;
};

/** A replica that has not been seen for this long no longer counts as running. */
const SILENCE = `interval '10 seconds'`;
const ageMs = (time: string): string =>
  `greatest(0, round(extract(epoch from now() - ${time}) * 1000))::float8`;

/** What an operator reads in the tables, from an app or from the command line. */
export class Reports {
  readonly #schema: string;

  constructor(
    private readonly database: Database,
    schemaName: string,
  ) {
    this.#schema = `"${schemaName}"`;
  }

  /** One for each route of each subscription, then one for each route that has messages without a listener. */
  async backlogs(filter: SubscriptionFilter): Promise<DurableBacklog[]> {
    const rows = await this.#backlogs('producer = coalesce($1, producer)', [
      filter.producer ?? null,
    ]);
    return rows.filter((row) => fits(row, filter)).map(named);
  }

  /** The backlogs of the producers that have no replica. */
  async orphans(): Promise<DurableBacklog[]> {
    return (await this.#backlogs(`not ${this.#isRunning}`, [])).map(named);
  }

  /** The oldest first. */
  async parked(filter: ParkedFilter, limit: number): Promise<ParkedMessage[]> {
    const schema = this.#schema;
    const [routes, untaken] = [await this.routes(filter), await this.untaken(filter)];
    const rows = await this.database.query<ParkedMessage>(
      `select l.producer, service, l.route, message_id as "messageId", l.key, attempts, error, ${ageMs('created_at')} as "ageMs"
       from (
         select producer, pos, service, attempts, error
         from ${schema}.exceptions e join ${schema}.subscriptions s on s.id = subscription
         where route = any($1::integer[]) and state in ('parked', 'retired')
         union all
         select producer, pos, null, 0, error from ${schema}.untaken where topic = any($2::bigint[]) and adopters = '{}'
       ) p join ${schema}.log l on l.producer = p.producer and l.pos = p.pos
       where $3::text is null or message_id = $3 order by created_at, l.pos limit $4`,
      [
        routes.map(({ id }) => id),
        untaken.map(({ topic }) => topic),
        filter.messageId ?? null,
        limit,
      ],
      { isSlow: true },
    );
    return rows.map((row) => ({ ...named(row), key: row.key ?? undefined }));
  }

  /** The messages with a key or an id, the oldest first. With `decode`, each has its payload. */
  async history(
    which: { producer?: string | undefined } & ({ key: string } | { messageId: string }),
    limit: number,
    decode?: (message: StoredMessage) => unknown,
  ): Promise<DurableMessage[]> {
    const schema = this.#schema;
    const [column, value] = 'key' in which ? ['key', which.key] : ['message_id', which.messageId];
    const carried = `message_id, route, other_routes, key, headers, ${decode ? 'payload' : `''::bytea as payload`}`;
    const rows = await this.database.query<HistoryRow>(
      `select producer, message_id as "messageId", route, other_routes as "otherRoutes", key, headers, payload,
         extract(epoch from at)::float8 * 1000 as "atMs",
         coalesce((select ${schema}.deliveries_of(l) from ${schema}.log l where l.producer = m.producer and l.pos = m.pos), '[]')::text as deliveries
       from (
         select * from (
           select producer, pos, logged_at, created_at as at, ${carried} from ${schema}.log where ${column} = $1
           union all
           select producer, null, null, due_at, ${carried} from ${schema}.timers where ${column} = $1
           union all
           select ${schema}.current_name(producer), null, null, coalesce(due_at, created_at), ${carried}
           from ${schema}.messages where ${column} = $1
         ) found where producer = coalesce($2, producer) order by logged_at desc, pos desc, at desc limit $3
       ) m order by logged_at, pos, at`,
      [value, which.producer ?? null, limit],
    );
    return rows.map((row) => ({
      producer: row.producer,
      messageId: row.messageId,
      routes: [row.route, ...(JSON.parse(row.otherRoutes ?? '[]') as string[])].map(routeName),
      key: row.key ?? undefined,
      at: new Date(row.atMs),
      deliveries: JSON.parse(
        row.deliveries,
        (_, each: unknown) => each ?? undefined,
      ) as DurableDelivery[],
      ...(decode && { payload: decode(row) }),
    }));
  }

  async routes(filter: SubscriptionFilter): Promise<RouteRow[]> {
    const rows = await this.database.query<RouteRow>(
      `select r.id, subscription, producer, service, route
       from ${this.#schema}.routes r join ${this.#schema}.subscriptions s on s.id = subscription order by subscription`,
    );
    return rows.filter((row) => fits(row, filter));
  }

  async untaken(filter: SubscriptionFilter): Promise<UntakenRow[]> {
    const rows = await this.database.query<UntakenRow>(
      `select producer, u.topic::text, route from (${this.#untaken}) u join ${this.#schema}.log using (producer, pos)`,
    );
    return rows.filter((row) => fits(row, filter));
  }

  get #untaken(): string {
    return `select producer, topic, min(pos) as pos, count(*) from ${this.#schema}.untaken where adopters = '{}' group by 1, 2`;
  }

  /** Whether a replica of the service has been given a message, and no producer has heard how that ended. */
  isAnyWithReplica({
    producer,
    service,
  }: SubscriptionFilter & { service: string }): Promise<boolean> {
    const schema = this.#schema;
    return valueOf(
      this.database,
      `exists (
         select from ${schema}.subscriptions s, ${schema}.latest_progress(s.id) p
         where service = $1 and producer = coalesce($2, producer) and (
           exists (select from json_array_elements(p.open) part where part ->> 'holder' is not null)
           or exists (select from ${schema}.exceptions where subscription = s.id and state = 'ready' and holder is not null)))`,
      [service, producer ?? null],
    );
  }

  get #isRunning(): string {
    return `producer in (select producer from ${this.#schema}.members where seen_at > now() - ${SILENCE})`;
  }

  #backlogs(condition: string, values: Value[]): Promise<DurableBacklog[]> {
    const schema = this.#schema;
    return valueOf(
      this.database,
      `array(
         with figures as materialized (
           select b.* from (select distinct producer from ${schema}.subscriptions where ${condition}) p, ${schema}.backlogs(producer) b)
         select json_build_object('producer', producer, 'service', service, 'route', route, 'backlog', backlog,
           'oldestMs', coalesce(${ageMs('oldest')}, 0), 'parked', parked, 'retrying', retrying, 'timers', timers,
           'state', case when ${this.#isRunning} then state else 'orphaned' end)
         from (
           select producer, service, r.route, coalesce(backlog, 0) as backlog, oldest, coalesce(parked, 0) as parked,
             coalesce(retrying, 0) as retrying, 0 as timers,
             case when until is not null then 'retired' when not is_paused then 'active'
               when owner is null then 'paused' else 'pausing' end as state
           from ${schema}.subscriptions s join ${schema}.routes r on r.subscription = s.id left join figures f on f.route = r.id
           where ${condition}
           union all
           select producer, null, route, sum(backlog), min(oldest), sum(parked), 0, sum(timers), 'active' from (
             select ${schema}.current_name(producer) as producer, route, count(*) filter (where at <= now()) as backlog,
               min(at) filter (where at <= now()) as oldest, 0 as parked, count(*) filter (where at > now()) as timers
             from (
               select producer, route, coalesce(due_at, least(created_at, now())) as at from ${schema}.messages
               union all
               select producer, route, due_at from ${schema}.timers) m
             group by m.producer, route
             union all
             select producer, route, 0, null, count, 0 from (${this.#untaken}) u join ${schema}.log using (producer, pos)
           ) unheard where ${condition} group by producer, route
         ) all_rows order by producer, service, route)`,
      values,
    );
  }
}

function named<Row extends { service: string | undefined; route: string }>(row: Row): Row {
  return { ...row, service: row.service ?? undefined, route: routeName(row.route) };
}

function fits(
  row: { producer: string; service?: string | undefined; route: string },
  { producer = row.producer, service = row.service, route }: SubscriptionFilter,
): boolean {
  const isRoute = route === undefined || route === routeName(row.route);
  return isRoute && producer === row.producer && service === row.service;
}
