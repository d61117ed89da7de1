import { arrayOf, valueOf, type Database, type QueryOptions, type Value } from './database.js';
import { checkFormat } from './migrations.js';
import type { Address, StoredMessage } from './stored-message.js';

/** The statements of couriers that may run at once, which leaves a pool room for others. */
const MAX_EXCHANGES = 3;

/** One route, or wildcard, that a service has had a durable handler of. */
export interface SubscribedRoute {
  readonly id: number;
  readonly route: string;
  /** Of the offer that was last seen. */
  readonly traits: number;
  readonly isRetired: boolean;
}

/** One service's standing wish for a producer's messages. */
export interface Subscription {
  readonly id: number;
  readonly service: string;
  /** The replica of the producer that delivers it. */
  readonly owner: string | null;
  readonly isPaused: boolean;
  readonly routes: readonly SubscribedRoute[];
}

/** All that the tables say of a producer's subscriptions. */
export interface Ledger {
  readonly revision: string | null;
  readonly idPrefix: string;
  /** The ids of the producer's replicas. */
  readonly members: readonly string[];
  /** Each old name of a service, with its name now. */
  readonly renames: readonly [string, string][];
  readonly subscriptions: readonly Subscription[];
}

export interface OfferedRoute extends Pick<SubscribedRoute, 'route' | 'traits'> {
  /** How long ago its process started. */
  readonly ageMs: number;
}

/** Entries of the log that all go to the same services. */
export interface Topic extends Address {
  readonly topic: string;
  /** The only service that may get them. */
  readonly recipient: string | null;
  /** Whether this replica has put any of them into the log. */
  readonly isOwn: boolean;
  /** Why no subscription takes them, if none does. */
  readonly error: string | null;
}

/** How far a replica has polled. */
export interface Bookmark {
  readonly producer?: string;
  readonly server?: string;
  /** A snapshot. All that had committed before it is in the log. */
  readonly seen?: string | null;
  readonly upto?: number;
}

/** What a poll has found: the topics of the entries after `after`, up to `upto`. */
export interface News extends Required<Bookmark> {
  readonly revision: string | null;
  readonly after: number;
  readonly hasMore: boolean;
  /** When the next timer is due. */
  readonly timerMs: number | null;
  readonly topics: readonly Topic[];
}

/** The states of an exception that depend on which handlers there are. */
export type Standing = 'ready' | 'waiting' | 'retired';

/** Exceptions that are alike in all that decides their standing. */
export interface ExceptionGroup extends Address {
  readonly routeId: number;
  readonly topic: string;
  readonly state: Standing;
}

/** The right to deliver a subscription. It holds while `serial` and `server` are the database's. */
export interface Claim {
  readonly serial: number;
  readonly server: string;
  readonly position: number;
  readonly round: number;
  readonly groups: readonly ExceptionGroup[];
}

/** Messages that were finished under a claim which was void before that could be recorded. */
export interface Successes {
  readonly round: number | null;
  readonly messages: readonly { readonly messageId: string; readonly had: readonly string[] }[];
}

/** What an exception remembers of a message's deliveries to one service. */
export interface Trail {
  /** The attempts that have failed, and how many of those no longer count against `retry.attempts`. */
  readonly attempts: number;
  readonly forgiven: number;
  /** Null unless a listener has died while it had the message. Then, how often that was the message's own doing. */
  readonly crashes: number | null;
  /** The routes of the service that have finished it. */
  readonly had: readonly string[] | null;
  /** The listener's replica that was given it, and has not been heard from since. */
  readonly holder: string | null;
  readonly failedOn: string | null;
  readonly error: string | null;
}

export interface Change extends Partial<Trail> {
  readonly state: Standing | 'parked';
  readonly delayMs?: number;
}

/** What an owner has done since its last record. Each list of positions is an SQL array. */
export interface ProgressRecord {
  readonly position: number;
  readonly open: readonly OpenPart[];
  readonly shelved: readonly { route: number; had: Trail['had']; positions: string }[];
  readonly changed: readonly (Change & { position: number; key: string | null })[];
  readonly finished: string;
  readonly endsKeys: boolean;
}

/** Unfinished entries of one route, at one replica or at none. `count` are those without an exception. */
export interface OpenPart {
  readonly route: number;
  readonly holder: string | undefined;
  /** Each position, less the one before it. */
  readonly steps: string;
  readonly count: number;
  readonly oldest: number;
}

/** What an owner asks for. */
export interface Wants {
  /** How far it has read the log, and how many more entries to look at. */
  readonly after: number;
  readonly entries: number;
  readonly bytes: number;
  /** The routes whose due exceptions it has room for, and the exceptions that it has already. */
  readonly routes: readonly number[];
  readonly inHand: readonly number[];
  /** The routes whose new entries it would only shelve. */
  readonly blocked: readonly number[];
  readonly hasExceptions: boolean;
}

/** What a `Bundle` is made of. */
export interface BundleRow {
  readonly about: string;
  readonly headers: string | null;
  readonly payloads: Uint8Array | null;
}

export interface Exchanged {
  readonly rows: readonly BundleRow[];
  readonly upto: number;
  readonly head: number;
  /** When the next exception is due, if that was asked. */
  readonly dueMs: number | null;
  readonly hasExceptions: boolean;
  readonly isPaused: boolean;
}

const CARRIED = 'route, other_routes as "otherRoutes", key, headers, payload';

/** The statements that one replica of a producer runs to deliver its messages. */
export class Store {
  /** The service's name in the tables, which a rename changes. */
  producer: string;
  /** How the `messageId` of a message with an `id` starts. Undefined until the database has answered. */
  idPrefix: string | undefined;
  /** Whether the database can store any character. */
  isUnicode = true;
  readonly #schema: string;
  /** Marks the entries that this replica has put into the log. */
  readonly #sequencer: number;
  readonly #waiting: (() => void)[] = [];
  #exchanges = 0;

  constructor(
    private readonly database: Database,
    private readonly schemaName: string,
    private readonly own: { readonly id: string; readonly service: string },
    random: () => number,
  ) {
    this.producer = own.service;
    this.#schema = `"${schemaName}"`;
    this.#sequencer = 1 + Math.floor(random() * 2 ** 30);
  }

  /** Learns what it must know of the database. Resolves to whether its role may do more than emit. */
  async open(): Promise<boolean> {
    const [producer, idPrefix, encoding, mayDeliver] = await valueOf<
      [string, string, string, boolean]
    >(
      this.database,
      `json_build_array(${this.#schema}.current_name($1), ${this.#schema}.id_prefix($1),
         current_setting('server_encoding'), has_table_privilege('${this.#schema}.log', 'select'))`,
      [this.own.service],
    );
    this.producer = producer;
    this.idPrefix = idPrefix;
    this.isUnicode = encoding === 'UTF8';
    return mayDeliver;
  }

  /**
   * Says that this replica lives, and frees the subscriptions of those that have been silent for this long.
   * Throws if a later release has migrated the tables meanwhile.
   */
  async beat(silentMs: number | null): Promise<void> {
    const [version] = await valueOf<[number]>(
      this.database,
      `json_build_array((select version from ${this.#schema}.format), ${this.#schema}.beat($1, $2, $3))`,
      [this.own.id, this.own.service, silentMs],
      { isUrgent: true },
    );
    checkFormat(version, this.schemaName);
  }

  leave(): Promise<void> {
    return this.#call('leave', [this.own.id, this.producer]);
  }

  async poll(
    { producer, server, seen, upto }: Bookmark,
    how: { appends: boolean; absent: readonly string[]; notifies: boolean },
  ): Promise<News> {
    const known = JSON.stringify({ producer, server, seen, upto });
    const values = [
      this.own.service,
      this.#sequencer,
      known,
      how.appends,
      how.absent,
      how.notifies,
    ];
    const news = await this.#call<News>('poll', values);
    this.producer = news.producer;
    return news;
  }

  /**
   * The entries of these topics that this replica has put into the log. Those of `heard` have a listener
   * that is not durable, and are no longer parked. The update makes the commit wait for the disk: a crash
   * that undid these entries would have that listener get them twice.
   */
  ownEntries(
    { after, upto }: News,
    topics: readonly string[],
    heard: readonly string[],
  ): Promise<(StoredMessage & { topic: string })[]> {
    const range = `producer = $1 and pos > $2 and pos <= $3`;
    return this.database.query(
      `with flushed as (update ${this.#schema}.members set seen_at = clock_timestamp() where id = $7 and cardinality($6::bigint[]) > 0),
       taken as (delete from ${this.#schema}.untaken where ${range} and topic + 0 = any($6::bigint[]))
       select topic::text, ${CARRIED} from ${this.#schema}.log
       where ${range} and sequencer = $4 and topic + 0 = any($5::bigint[]) order by pos`,
      [this.producer, after, upto, this.#sequencer, topics, heard, this.own.id],
    );
  }

  async ledger(): Promise<Ledger> {
    const schema = this.#schema;
    const name = `${schema}.current_name($1)`;
    const ledger = await valueOf<Ledger>(
      this.database,
      `json_build_object(
         'revision', (select revision from ${schema}.producers where name = ${name}),
         'idPrefix', ${schema}.id_prefix($1),
         'members', array(select id from ${schema}.members where producer = ${name} order by id),
         'renames', array(select json_build_array(old_name, new_name) from ${schema}.renames),
         'subscriptions', array(
           select json_build_object('id', s.id, 'service', service, 'owner', owner, 'isPaused', is_paused, 'routes', array(
             select json_build_object('id', id, 'route', route, 'traits', traits, 'isRetired', until is not null)
             from ${schema}.routes where subscription = s.id order by id))
           from ${schema}.subscriptions s where producer = ${name} order by id))`,
      [this.own.service],
    );
    this.idPrefix = ledger.idPrefix;
    return ledger;
  }

  subscribe(
    service: string,
    offers: readonly OfferedRoute[],
    absent: readonly string[],
  ): Promise<void> {
    return this.#call('subscribe', [this.producer, service, JSON.stringify(offers), absent], {
      isSlow: true,
    });
  }

  retire(route: number): Promise<void> {
    return this.#call('retire', [route]);
  }

  /** Gives parked unicasts to a service that has become their one taker. */
  adoptUnicasts(absent: readonly string[]): Promise<number> {
    return this.#call('adopt', [this.producer, absent, true, []], { isSlow: true });
  }

  /** Resolves to the position from which to go on, or to null at the end of what has expired. */
  prune(after: number, keep: { ms: number; bytes: number }): Promise<number | null> {
    return this.#call('prune', [this.producer, after, keep.ms, keep.bytes]);
  }

  pruneRoutes(keepMs: number): Promise<void> {
    return this.#call('prune_routes', [this.producer, keepMs]);
  }

  /** Resolves to null if another replica owns the subscription, or it has gone. */
  claim(subscription: number, { round, messages }: Successes): Promise<Claim | null> {
    const values = [subscription, this.own.id, round, JSON.stringify(messages)];
    return this.#inTurn(() => this.#call('claim', values, { isSlow: true }));
  }

  release(subscription: number): Promise<void> {
    return this.#inTurn(() => this.#call('release', [subscription, this.own.id]));
  }

  async restate(subscription: number, changes: readonly [ExceptionGroup, Change][]): Promise<void> {
    const named = changes.map(([{ routeId, topic, state }, change]) => [
      `${routeId} ${topic} ${state}`,
      change,
    ]);
    const json = JSON.stringify(Object.fromEntries(named));
    for (let after: number | null = Number.MIN_SAFE_INTEGER; after !== null;) {
      const values: Value[] = [subscription, json, after];
      after = await this.#inTurn(() => this.#call<number | null>('restate', values));
    }
  }

  /** The last position after this one that a route of the subscription is owed, other than the `blocked`. */
  lastUnblocked(
    subscription: number,
    after: number,
    blocked: readonly number[],
  ): Promise<number | null> {
    return this.#inTurn(() => this.#call('last_unblocked', [subscription, after, blocked]));
  }

  /** Records progress and reads on. Resolves to undefined, having done neither, if the claim no longer holds. */
  async exchange(
    subscription: number,
    { serial, server }: Pick<Claim, 'serial' | 'server'>,
    record: ProgressRecord | undefined,
    wants: Wants,
  ): Promise<Exchanged | undefined> {
    const [routes, inHand, blocked] = [wants.routes, wants.inHand, wants.blocked].map(arrayOf);
    const asked = JSON.stringify({ ...wants, serial, server, routes, inHand, blocked });
    const rows = await this.#inTurn(() =>
      this.database.query<BundleRow>(
        `select about::text, headers, payloads from ${this.#schema}.exchange($1, $2, $3, $4)`,
        [subscription, this.own.id, record ? JSON.stringify(record) : null, asked],
      ),
    );
    const summary = rows.pop();
    return summary && { ...(JSON.parse(summary.about) as Exchanged), rows };
  }

  #call<T>(name: string, values: readonly Value[], options?: QueryOptions): Promise<T> {
    const places = values.map((_, index) => `$${index + 1}`).join(', ');
    return valueOf(this.database, `${this.#schema}.${name}(${places})`, values, options);
  }

  async #inTurn<T>(run: () => Promise<T>): Promise<T> {
    if (this.#exchanges < MAX_EXCHANGES) this.#exchanges++;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    try {
      return await run();
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.#exchanges--;
    }
  }
}
