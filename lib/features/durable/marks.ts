import type { HandlerDescription, JobControl } from '../../core/actors/handler.js';
import { isOtherVersion } from '../../core/message/route.js';
import type { NodeApi } from '../../node/node-api.js';
import type { Database } from './database.js';
import type { Store } from './store.js';
import { valueIn, type Transaction } from './transaction.js';

const PRUNE = { leastMs: 1_000, mostMs: 60_000, marks: 5_000 };

export interface MarksParts {
  readonly node: NodeApi;
  readonly database: Database;
  readonly store: Store;
  /** Quoted. */
  readonly schema: string;
  readonly keepMs: number;
}

/** A listener's memory of the messages whose work it has committed. */
export class Marks {
  constructor(private readonly parts: MarksParts) {}

  /**
   * Resolves to whether the job's message had no mark of this name yet. It waits for another transaction
   * that has set the same. Two handlers that shared a mark would each take the other's work for their own,
   * so that throws.
   */
  async set(
    { messageId, handler }: JobControl,
    name: string,
    { run }: Transaction,
  ): Promise<boolean> {
    const { node, schema } = this.parts;
    const own = this.#identify(handler);
    const mark = [node.settings.service!, messageId, name, own];
    const service = `${schema}.current_name($1::text)`;
    const ask = async (text: string): Promise<string> => valueIn(await run(text, mark));
    const added = await ask(
      `with added as (
         insert into ${schema}.marks (service, message_id, name, handler)
         values (${service}, $2::text, $3::text, $4::text)
         on conflict do nothing returning 1)
       select count(*)::text as value from added`,
    );
    if (added === '1') return true;
    // A mark that has just been pruned was there all the same.
    const earlier = await ask(
      `select coalesce(${schema}.marked_by(${service}, $2::text, $3::text), $4::text) as value`,
    );
    if (earlier === own) return false;
    const [route] = JSON.parse(earlier) as [string];
    const rival = node.handlersOf(route).find((each) => this.#identify(each) === earlier);
    // A handler that no longer exists was this one, before a deploy renamed it. One of another
    // version of the message has done the same work.
    if (!rival || isOtherVersion(route, handler.route)) return false;
    throw new Error(
      `${rival.method?.name} and ${handler.method?.name} both ask once() about one message. Give the newer of them a name of its own: once(ctx, transaction, 'name').`,
    );
  }

  /** Resolves to how long to wait before pruning again. */
  async prune(): Promise<number> {
    const { database, store, schema, keepMs } = this.parts;
    const [pruned] = await database.query<{ count: number }>(
      `with pruned as (
         delete from ${schema}.marks where ctid = any(array(
           select ctid from ${schema}.marks
           where service = $1 and created_at < now() - $2::float8 * interval '1 millisecond'
           order by created_at limit $3 for update skip locked))
         returning 1)
       select count(*)::integer from pruned`,
      [store.producer, keepMs, PRUNE.marks],
    );
    return pruned!.count === PRUNE.marks
      ? 0
      : Math.min(PRUNE.mostMs, Math.max(PRUNE.leastMs, keepMs));
  }

  #identify(handler: HandlerDescription): string {
    const { route, method } = handler;
    const namesakes = this.parts.node
      .handlersOf(route)
      .filter((each) => each.method?.name === method?.name);
    return JSON.stringify([route, method?.name, namesakes.findIndex((each) => each === handler)]);
  }
}
