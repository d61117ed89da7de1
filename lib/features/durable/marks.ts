import type { HandlerDescription, JobControl } from '../../core/actors/handler.js';
import { hears, isOtherVersion } from '../../core/message/route.js';
import type { NodeApi } from '../../node/node-api.js';
import type { Database } from './database.js';
import type { Store } from './store.js';
import { valueIn, type Transaction } from './transaction.js';

const PRUNE = { leastMs: 1_000, mostMs: 60_000, marks: 5_000 };

type Identity = [route: string, method: string | null, namesake: number];
/** The handler that set a mark, and the other handlers that its service had for the message then. */
type Author = [...Identity, others?: string[]];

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
   * Resolves to whether the job's handler had no mark of this name for its message yet. It waits for another
   * transaction that has set the same. Handlers that ask under one name take places in the order in which they come.
   */
  async set(job: JobControl, name: string, transaction: Transaction): Promise<boolean> {
    const { messageId, handler } = job;
    const author = JSON.stringify(this.#authorOf(job));
    for (let place = 0; ; place++) {
      const markName = place === 0 ? name : `${name}\x01${place}`;
      const earlier = await this.#insert([messageId, markName, author], transaction);
      if (earlier === undefined) return true;
      if (this.#isOwn(JSON.parse(earlier), handler)) return false;
    }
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

  /** Resolves to the author of the mark that was there already, if one was. */
  async #insert(
    mark: [messageId: string, name: string, author: string],
    { run }: Transaction,
  ): Promise<string | undefined> {
    const { node, schema } = this.parts;
    const service = `${schema}.current_name($1::text)`;
    const ask = async (text: string): Promise<string> =>
      valueIn(await run(text, [node.settings.service!, ...mark]));
    const added = await ask(
      `with added as (
         insert into ${schema}.marks (service, message_id, name, handler)
         values (${service}, $2::text, $3::text, $4::text)
         on conflict do nothing returning 1)
       select count(*)::text as value from added`,
    );
    if (added === '1') return undefined;
    // A mark that has just been pruned was there all the same.
    return await ask(
      `select coalesce(${schema}.marked_by(${service}, $2::text, $3::text), $4::text) as value`,
    );
  }

  #authorOf({ handler, envelope }: JobControl): Author {
    const { node } = this.parts;
    const offered = [...node.router.directory.self.offers.keys()];
    const routes = offered.filter((route) => hears(route, envelope.route));
    const others = [...new Set([handler.route, envelope.route, ...routes])]
      .flatMap((route) => node.handlersOf(route))
      .filter((each) => !isSameMethod(each, handler))
      .map((each) => this.#identify(each));
    const identity = this.#identityOf(handler);
    return others.length > 0 ? [...identity, others] : identity;
  }

  /**
   * Whether a mark stands for this handler's work. The same method on another route has done that work,
   * and so has a handler of another version of the message. One that no longer exists was this one
   * before a deploy renamed it, unless the two ran side by side.
   */
  #isOwn([route, method, index, others = []]: Author, handler: HandlerDescription): boolean {
    if (isOtherVersion(route, handler.route)) return true;
    const author = JSON.stringify([route, method, index]);
    const present = this.parts.node
      .handlersOf(route)
      .find((each) => this.#identify(each) === author);
    return present ? isSameMethod(present, handler) : !others.includes(this.#identify(handler));
  }

  #identify(handler: HandlerDescription): string {
    return JSON.stringify(this.#identityOf(handler));
  }

  #identityOf(handler: HandlerDescription): Identity {
    const { route, method } = handler;
    const namesakes = this.parts.node
      .handlersOf(route)
      .filter((each) => each.method?.name === method?.name);
    return [route, method?.name ?? null, namesakes.findIndex((each) => each === handler)];
  }
}

function isSameMethod(
  { method: one }: HandlerDescription,
  { method: other }: HandlerDescription,
): boolean {
  return one?.type === other?.type && one?.name === other?.name;
}
