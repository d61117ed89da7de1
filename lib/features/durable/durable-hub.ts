import { ClientKino } from '../../adapters/nest/client-kino.js';
import { KinoContext } from '../../adapters/nest/kino-context.js';
import { checkParent, DELIVERY_OPTION_CHECKS } from '../../core/message/call-options.js';
import { isMessage } from '../../core/message/message-class.js';
import type { DurableBacklog } from '../../core/monitoring/events.js';
import {
  label,
  milliseconds,
  options,
  refuse,
  text,
  wholeNumber,
} from '../../core/runtime/checks.js';
import { type CallOptions } from '../../node/message-options.js';
import type { ParkedFilter, ParkedMessage, SubscriptionFilter } from './administration.js';
import type { DurableNode } from './durable-node.js';
import type { Storing } from './message-writer.js';
import { checkTransaction, runsSql, type DurableTransaction } from './transaction.js';

export interface DurableEmitOptions extends Pick<
  CallOptions,
  'key' | 'to' | 'partition' | 'metadata' | 'parent'
> {
  /** The message is sent if and only if this commits. Without one, the call commits by itself. */
  transaction?: DurableTransaction;
  /** Holds the message back for this long from now, across any restarts. */
  delayMs?: number;
}

type OwnFilter<Filter> = Omit<Filter, 'producer'>;

const { key, to, partition, metadata } = DELIVERY_OPTION_CHECKS;
const checkEmitOptions = options({
  transaction: checkTransaction,
  delayMs: milliseconds(0, 100 * 365 * 24 * 3_600_000),
  key,
  to,
  partition,
  metadata,
  parent: checkParent,
});
const checkFilter = options({ service: label, route: text });
const checkParkedFilter = options({ service: label, route: text, messageId: text });

/** Stores messages in PostgreSQL, to be delivered until each durable listener has finished them. */
export class DurableHub {
  readonly #durable: DurableNode;
  readonly #client: ClientKino;

  /** @internal */
  constructor(durable: DurableNode, client: ClientKino) {
    this.#durable = durable;
    this.#client = client;
  }

  /** To each service that listens. Resolves when the message is stored, as a part of `transaction`. */
  emit(message: object, options?: DurableEmitOptions): Promise<void>;
  emit(pattern: unknown, data: unknown, options?: DurableEmitOptions): Promise<void>;
  emit(...args: unknown[]): Promise<void> {
    return this.#add('emit', args);
  }

  /** As `emit`, but to the one service that has a durable handler for it. */
  sendOneWay(message: object, options?: DurableEmitOptions): Promise<void>;
  sendOneWay(pattern: unknown, data: unknown, options?: DurableEmitOptions): Promise<void>;
  sendOneWay(...args: unknown[]): Promise<void> {
    return this.#add('unicast', args);
  }

  /**
   * True only the first time for a message and a service, counting the transactions that commit. Do the
   * handler's work in the same transaction, and it happens once. A second handler of the same message
   * needs a `name` of its own.
   */
  async once(
    context: KinoContext,
    transaction: DurableTransaction,
    name?: string,
  ): Promise<boolean> {
    if (!(context instanceof KinoContext)) refuse('context', "the handler's KinoContext", context);
    const { job } = KinoContext.invocationOf(context);
    const run = checkTransaction(transaction, 'transaction');
    return await this.#durable.marks.set(job, name === undefined ? '' : label(name, 'name'), run);
  }

  /** What waits for each of this producer's subscriptions. */
  async backlogs(filter: OwnFilter<SubscriptionFilter> = {}): Promise<DurableBacklog[]> {
    const own = await this.#own(checkFilter(filter, 'filter'));
    return await this.#durable.administration.backlogs(own);
  }

  /** This producer's parked messages, the oldest first. */
  async parked(filter: OwnFilter<ParkedFilter> = {}, limit = 100): Promise<ParkedMessage[]> {
    const own = await this.#own(checkParkedFilter(filter, 'filter'));
    return await this.#durable.administration.parked(own, wholeNumber(1)(limit, 'limit'));
  }

  /** Gives parked messages all their attempts again. Resolves to how many there were. */
  async retry(filter: OwnFilter<ParkedFilter> = {}): Promise<number> {
    const own = await this.#own(checkParkedFilter(filter, 'filter'));
    return await this.#durable.administration.retry(own);
  }

  /** Deletes one parked message, which lets the later ones of its key go. Resolves to how many copies it had. */
  async discard(filter: OwnFilter<ParkedFilter> & { messageId: string }): Promise<number> {
    const own = await this.#own(checkParkedFilter(filter, 'filter'));
    text(own.messageId, 'filter.messageId');
    return await this.#durable.administration.discard(own);
  }

  /** Deletes a retired service's subscriptions, and all that waits for them. Resolves to how many there were. */
  async forget(filter: OwnFilter<SubscriptionFilter> & { service: string }): Promise<number> {
    const own = await this.#own(checkFilter(filter, 'filter'));
    label(own.service, 'filter.service');
    return await this.#durable.administration.forget(own);
  }

  async #add(distribution: Storing['distribution'], [what, ...rest]: unknown[]): Promise<void> {
    const isTyped = typeof what === 'object' && isMessage(what);
    const [data, given = {}] = isTyped ? [undefined, ...rest] : rest;
    // Options in the place of data would be sent outside their transaction, with its secrets in them.
    if (runsSql(Object(data).transaction)) {
      throw new TypeError(
        'The options of a pattern come after its data. A typed message must be an instance of its class, such as create(Class, fields).',
      );
    }
    const { transaction, delayMs, ...callOptions } = checkEmitOptions(given, 'durable options');
    const message = ClientKino.messageOf(this.#client.with(callOptions), what, data);
    await this.#durable.writer.add(message, { distribution, transaction, delayMs });
  }

  async #own<Filter extends object>(filter: Filter): Promise<Filter & { producer: string }> {
    await this.#durable.prepare();
    return { ...filter, producer: this.#durable.store.producer };
  }
}
