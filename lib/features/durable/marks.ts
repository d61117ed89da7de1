import type { HandlerDescription, JobControl } from '../../core/actors/handler.js';
import type { NodeApi } from '../../node/node-api.js';
import type { Store } from './store.js';
import type { RowReader } from './transaction.js';

const PRUNE = { leastMs: 1_000, mostMs: 60_000, marks: 5_000 };

/** A listener's memory of the messages whose work it has committed. */
export class Marks {
  constructor(
    private readonly node: NodeApi,
    private readonly store: Store,
    private readonly keepMs: number,
  ) {}

  /**
   * Resolves to whether the job's message had no mark of this name yet. Two handlers that shared a
   * mark would each take the other's work for their own, so that throws.
   */
  async set(
    { messageId, handler }: JobControl,
    name: string,
    transaction: RowReader,
  ): Promise<boolean> {
    const own = this.#identify(handler);
    const earlier = await this.store.mark({ messageId, name, handler: own }, transaction);
    if (earlier === undefined || earlier === own) return earlier === undefined;
    const [route] = JSON.parse(earlier) as [string];
    const rival = this.node.handlersOf(route).find((each) => this.#identify(each) === earlier);
    // A handler that no longer exists was this one, before a deploy renamed it.
    if (!rival) return false;
    throw new Error(
      `${rival.method?.name} and ${handler.method?.name} both ask once() about one message. Give the newer of them a name of its own: once(ctx, transaction, 'name').`,
    );
  }

  /** Resolves to how long to wait before pruning again. */
  async prune(): Promise<number> {
    const hasMore = await this.store.pruneMarks(this.keepMs, PRUNE.marks);
    return hasMore ? 0 : Math.min(PRUNE.mostMs, Math.max(PRUNE.leastMs, this.keepMs));
  }

  #identify(handler: HandlerDescription): string {
    const { route, method } = handler;
    const namesakes = this.node
      .handlersOf(route)
      .filter((each) => each.method?.name === method?.name);
    return JSON.stringify([route, method?.name, namesakes.findIndex((each) => each === handler)]);
  }
}
