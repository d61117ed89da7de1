import { valueOf, type Database, type Value } from './database.js';
import type { ParkedFilter, Reports, RouteRow, SubscriptionFilter } from './reports.js';

const SLOW = { isSlow: true };

/** The routes of one subscription that a filter picks. */
interface Picked extends Omit<RouteRow, 'id' | 'route'> {
  readonly routes: number[];
}

/** What an operator changes in the tables, from an app or from the command line. */
export class Administration {
  readonly #schema: string;

  constructor(
    private readonly database: Database,
    schemaName: string,
    private readonly reports: Reports,
  ) {
    this.#schema = `"${schemaName}"`;
  }

  /** Gives parked messages all their attempts again. Resolves to how many there were. */
  async retry(filter: ParkedFilter): Promise<number> {
    let count = await this.#decide(filter, 'ready');
    const untaken = await this.reports.untaken(filter);
    for (const producer of new Set(untaken.map((each) => each.producer))) {
      const chosen = `array(select pos from ${this.#schema}.untaken u where producer = $3 and ${this.#isPicked})`;
      const values = [untaken.map(({ topic }) => topic), filter.messageId ?? null, producer];
      count += await this.#value<number>(
        `${this.#schema}.adopt($3, '{}', false, ${chosen})`,
        values,
      );
    }
    return count;
  }

  /** Parks one message, wherever it stands. Resolves to for how many services. */
  park(filter: ParkedFilter & { messageId: string }): Promise<number> {
    return this.#decide(filter, 'parked');
  }

  /**
   * Gives up one message, or without an id all that are parked. The later ones of their
   * keys go on. Resolves to how many there were.
   */
  async discard(filter: ParkedFilter): Promise<number> {
    const services = await this.#losersOf(filter);
    const untaken = await this.reports.untaken(filter);
    const gone = await this.database.query(
      `delete from ${this.#schema}.untaken u where ${this.#isPicked} returning 1`,
      [untaken.map(({ topic }) => topic), filter.messageId ?? null],
      SLOW,
    );
    let count = gone.length;
    for (const service of services)
      count += await this.#decide({ ...filter, service }, 'discarded');
    return count;
  }

  /**
   * Deletes routes of a subscription, or frees a name that a rename has left. It resolves to how many routes
   * there were, and to what the name stood for. Without `force` it throws if any message waits for them.
   */
  async forget(
    filter: SubscriptionFilter & { service: string },
    force: boolean,
  ): Promise<{ count: number; newName: string | undefined }> {
    const { service, route } = filter;
    const backlogs = force ? [] : await this.reports.backlogs(filter);
    const waiting = backlogs.reduce((sum, { backlog, parked }) => sum + backlog + parked, 0);
    if (waiting > 0) {
      const messages = waiting === 1 ? '1 unfinished message' : `${waiting} unfinished messages`;
      throw new Error(
        `"${service}" has ${messages}, which forgetting would drop. If you mean that, add --force, or "force: true" in code. If it has a new name, use "rename".`,
      );
    }
    const picked = await this.#pick(filter);
    for (const each of picked) await this.#call('forget', each, [each.routes]);
    const [rename] = await this.database.query<{ new_name: string }>(
      `delete from ${this.#schema}.renames where old_name = $1 and $2 returning new_name`,
      [service, route === undefined],
    );
    return { count: picked.flatMap(({ routes }) => routes).length, newName: rename?.new_name };
  }

  /** Has a service get all that is retained from this time on again. Resolves to from how many producers. */
  async replay(filter: SubscriptionFilter & { service: string }, since: Date): Promise<number> {
    const picked = await this.#pick(filter);
    for (const each of picked) await this.#call('replay', each, [each.routes, since.toISOString()]);
    return picked.length;
  }

  /** Resolves to for how many producers that was done. */
  async setPaused(
    filter: SubscriptionFilter & { service: string },
    isPaused: boolean,
  ): Promise<number> {
    const picked = await this.#pick(filter);
    for (const each of picked) await this.#call('set_paused', each, [isPaused]);
    return picked.length;
  }

  /** Resolves to whether anything in the schema had the old name. */
  async rename(oldName: string, newName: string): Promise<boolean> {
    if (oldName === newName) throw new Error('The new name must differ from the old one.');
    return await this.#value(`${this.#schema}.rename($1, $2)`, [oldName, newName]);
  }

  /** Resolves to whether there was such a timer. */
  cancel(producer: string, messageId: string): Promise<boolean> {
    return this.#value(`${this.#schema}.cancel($1, $2)`, [producer, messageId]);
  }

  /** Whether the untaken entry `u` is parked, has one of the topics `$1`, and the id `$2` if that is given. */
  get #isPicked(): string {
    return `topic = any($1::bigint[]) and adopters = '{}' and ($2::text is null or (producer, pos) in (
      select producer, pos from ${this.#schema}.log where message_id = $2))`;
  }

  /** To discard a message where it is parked must not take it from a service that is only behind. */
  async #losersOf({ producer, service, messageId }: ParkedFilter): Promise<(string | undefined)[]> {
    if (service !== undefined || messageId === undefined) return [service];
    const [message] = await this.reports.history({ producer, messageId }, 1);
    const deliveries = message?.deliveries ?? [];
    const parked = deliveries.filter(({ state }) => state === 'parked');
    const open = deliveries.filter(({ state }) => state !== 'finished' && state !== 'discarded');
    if (parked.length > 0 || open.length === 0 || deliveries.length === 1)
      return (parked.length > 0 ? parked : open).flatMap((each) => each.service ?? []);
    const names = open.map((each) => `"${each.service}"`).join(', ');
    throw new Error(
      `The message is parked nowhere, so name the service that is to do without it: ${names}.`,
    );
  }

  async #decide(filter: ParkedFilter, state: 'ready' | 'parked' | 'discarded'): Promise<number> {
    const { messageId } = filter;
    const entries = await this.database.query<{ producer: string; position: number }>(
      `select producer, pos::float8 as position from ${this.#schema}.log where message_id = $1`,
      [messageId ?? null],
    );
    let count = 0;
    for (const each of await this.#pick(filter)) {
      const own = entries.filter(({ producer }) => producer === each.producer);
      for (const position of messageId === undefined ? [null] : own.map((entry) => entry.position))
        count +=
          (await this.#call<number | null>('decide', each, [each.routes, position, state])) ?? 0;
    }
    return count;
  }

  async #pick(filter: SubscriptionFilter): Promise<Picked[]> {
    const picked = new Map<number, Picked>();
    for (const row of await this.reports.routes(filter)) {
      if (!picked.get(row.subscription)?.routes.push(row.id))
        picked.set(row.subscription, { ...row, routes: [row.id] });
    }
    return [...picked.values()];
  }

  /** Calls a function whose first argument is a subscription, unless that has gone meanwhile. */
  #call<T>(name: string, { subscription }: Picked, values: readonly Value[]): Promise<T> {
    const places = values.map((_, index) => `$${index + 2}`).join(', ');
    const call = `(select ${this.#schema}.${name}(s, ${places}) from ${this.#schema}.subscriptions s where id = $1)`;
    return this.#value(call, [subscription, ...values]);
  }

  #value<T>(expression: string, values: readonly Value[]): Promise<T> {
    return valueOf(this.database, expression, values, SLOW);
  }
}
