import { ClientKino } from '../../adapters/nest/client-kino.js';
import { KinoContext } from '../../adapters/nest/kino-context.js';
import { checkParent, DELIVERY_OPTION_CHECKS } from '../../core/message/call-options.js';
import { isMessage } from '../../core/message/message-class.js';
import type { DurableBacklog } from '../../core/monitoring/events.js';
import {
  flag,
  label,
  milliseconds,
  options,
  refuse,
  satisfying,
  text,
  wholeNumber,
} from '../../core/runtime/checks.js';
import { type CallOptions } from '../../node/message-options.js';
import type { DurableNode } from './durable-node.js';
import type { Storing } from './message-writer.js';
import { CENTURY_MS } from './options.js';
import type {
  DurableMessage,
  HistoryOptions,
  ParkedFilter,
  ParkedMessage,
  SubscriptionFilter,
} from './reports.js';
import { decodeStored, type StoredMessage } from './stored-message.js';
import { checkTransaction, runsSql, type DurableTransaction } from './transaction.js';

export interface DurableEmitOptions extends Pick<
  CallOptions,
  'key' | 'to' | 'partition' | 'metadata' | 'parent'
> {
  /** The message is sent if and only if this commits. Without one, the call commits by itself. */
  transaction?: DurableTransaction;
  /** Holds the message back for this long from now, across any restarts. */
  delayMs?: number;
  /** A second message of this route with this id is dropped while the first is retained, which is a day at least. */
  id?: string | number;
}

type OwnFilter<Filter> = Omit<Filter, 'producer'>;
type OneMessage = OwnFilter<ParkedFilter> & { messageId: string };
type OneService = OwnFilter<SubscriptionFilter> & { service: string };

const { key, to, partition, metadata } = DELIVERY_OPTION_CHECKS;
const checkEmitOptions = options({
  transaction: checkTransaction,
  delayMs: milliseconds(0, CENTURY_MS),
  id: key,
  key,
  to,
  partition,
  metadata,
  parent: checkParent,
});
const checkFilter = options({ service: label, route: text });
const checkParkedFilter = options({ service: label, route: text, messageId: text });
const checkHistoryOptions = options({ limit: wholeNumber(1), payload: flag });
const checkTime = satisfying<Date>(
  'a Date',
  (value) => value instanceof Date && !Number.isNaN(value.getTime()),
);

/** Stores messages in PostgreSQL, to be delivered until each durable listener has finished them. */
export class DurableHub {
  readonly #durable: DurableNode;
  readonly #client: ClientKino;

  /** @internal */
  constructor(durable: DurableNode, client: ClientKino) {
    this.#durable = durable;
    this.#client = client;
  }

  /**
   * To each service that listens. Resolves to the message's id when it is stored, as a part of `transaction`.
   * A list is the versions of one event, of which each service gets the first that it handles.
   */
  emit(message: object | readonly object[], options?: DurableEmitOptions): Promise<string>;
  emit(pattern: unknown, data: unknown, options?: DurableEmitOptions): Promise<string>;
  emit(...args: unknown[]): Promise<string> {
    return this.#add('emit', args);
  }

  /** As `emit`, but to the one service that has a durable handler for it. */
  sendOneWay(message: object | readonly object[], options?: DurableEmitOptions): Promise<string>;
  sendOneWay(pattern: unknown, data: unknown, options?: DurableEmitOptions): Promise<string>;
  sendOneWay(...args: unknown[]): Promise<string> {
    return this.#add('unicast', args);
  }

  /** Ends a timer whose transaction has committed, and frees its `id`. Resolves to false if it has fired, or is unknown. */
  async cancel(messageId: string): Promise<boolean> {
    const { producer } = await this.#own({});
    return await this.#durable.administration.cancel(producer, text(messageId, 'messageId'));
  }

  /**
   * True only the first time for a message and a handler, counting the transactions that commit. Do the
   * handler's work in the same transaction, and it happens once. Each handler of the message has an
   * answer of its own, and so has each `name`.
   */
  async once(
    context: KinoContext,
    transaction: DurableTransaction,
    name?: string,
  ): Promise<boolean> {
    if (!(context instanceof KinoContext)) refuse('context', "the handler's KinoContext", context);
    const { job } = KinoContext.invocationOf(context);
    const checked = checkTransaction(transaction, 'transaction');
    return await this.#durable.marks.set(
      job,
      name === undefined ? '' : label(name, 'name'),
      checked,
    );
  }

  /** What waits for each route of this producer's subscriptions. */
  async backlogs(filter: OwnFilter<SubscriptionFilter> = {}): Promise<DurableBacklog[]> {
    return await this.#durable.reports.backlogs(await this.#own(checkFilter(filter, 'filter')));
  }

  /** This producer's parked messages, the oldest first. */
  async parked(filter: OwnFilter<ParkedFilter> = {}, limit = 100): Promise<ParkedMessage[]> {
    const own = await this.#own(checkParkedFilter(filter, 'filter'));
    return await this.#durable.reports.parked(own, wholeNumber(1)(limit, 'limit'));
  }

  /** The retained messages with a key, the oldest first, and how each stands in each service. */
  async history(filter: { key: string | number } & HistoryOptions): Promise<DurableMessage[]> {
    const { key: given, ...rest } = Object(filter) as typeof filter;
    return await this.#history(
      { key: String(key(given, 'filter.key')) },
      checkHistoryOptions(rest, 'filter'),
    );
  }

  /** One message, and how it stands in each service. Undefined if it is not retained. */
  async show(
    messageId: string,
    given: Pick<HistoryOptions, 'payload'> = {},
  ): Promise<DurableMessage | undefined> {
    const which = { messageId: text(messageId, 'messageId') };
    return (await this.#history(which, checkHistoryOptions(given, 'options')))[0];
  }

  /** Gives parked messages all their attempts again. Resolves to how many there were. */
  async retry(filter: OwnFilter<ParkedFilter> = {}): Promise<number> {
    const own = await this.#own(checkParkedFilter(filter, 'filter'));
    return await this.#durable.administration.retry(own);
  }

  /** Parks one message, wherever it stands. It holds its key. Resolves to for how many services. */
  async park(filter: OneMessage): Promise<number> {
    return await this.#durable.administration.park(await this.#oneMessage(filter));
  }

  /** Gives up one message where it is parked, or with `service` wherever it stands. Its key goes on. Resolves to for how many services. */
  async discard(filter: OneMessage): Promise<number> {
    return await this.#durable.administration.discard(await this.#oneMessage(filter));
  }

  /** Has a service get all that is retained from `since` on, finished or not. Resolves to whether it subscribes. */
  async replay(filter: OneService & { since: Date }): Promise<boolean> {
    const { since, ...rest } = Object(filter) as typeof filter;
    const time = checkTime(since, 'filter.since');
    return (await this.#durable.administration.replay(await this.#oneService(rest), time)) > 0;
  }

  /** Sends a service nothing more until `resume`. Resolves to whether it subscribes. */
  pause(filter: Pick<OneService, 'service'>): Promise<boolean> {
    return this.#setPaused(filter, true);
  }

  resume(filter: Pick<OneService, 'service'>): Promise<boolean> {
    return this.#setPaused(filter, false);
  }

  /** Renames a service in the whole schema: as a listener, as a producer and in its marks. Resolves to whether it was known. */
  async rename(oldName: string, newName: string): Promise<boolean> {
    await this.#own({});
    const { administration, loop } = this.#durable;
    const isKnown = await administration.rename(
      label(oldName, 'oldName'),
      label(newName, 'newName'),
    );
    await loop.catchUp();
    return isKnown;
  }

  /**
   * Deletes the routes of a service that has gone for good, and resolves to how many there were. It rejects if
   * any message waits for them, unless `force` says to drop those.
   */
  async forget(filter: OneService & { force?: boolean }): Promise<number> {
    const { force = false, ...rest } = Object(filter) as typeof filter;
    const { count } = await this.#durable.administration.forget(
      await this.#oneService(rest),
      flag(force, 'filter.force'),
    );
    return count;
  }

  async #add(distribution: Storing['distribution'], [what, ...rest]: unknown[]): Promise<string> {
    const versions: unknown[] = Array.isArray(what) && what.some(isTyped) ? what : [what];
    const [data, given = {}] = versions.some(isTyped) ? [undefined, ...rest] : rest;
    // Options in the place of data would be sent outside their transaction, with its secrets in them.
    if (runsSql(Object(data).transaction)) {
      throw new TypeError(
        'The options of a pattern come after its data. A typed message must be an instance of its class, such as create(Class, fields).',
      );
    }
    const { transaction, delayMs, id, ...callOptions } = checkEmitOptions(given, 'durable options');
    const messages = versions.map((each) =>
      ClientKino.messageOf(this.#client, each, data, callOptions),
    );
    return await this.#durable.writer.add(messages, {
      distribution,
      transaction,
      delayMs,
      id: id?.toString(),
    });
  }

  async #history(
    which: { key: string } | { messageId: string },
    { limit = 100, payload }: HistoryOptions,
  ): Promise<DurableMessage[]> {
    const decode = (stored: StoredMessage): unknown =>
      decodeStored(stored, this.#durable.node.codecs);
    return await this.#durable.reports.history(
      await this.#own(which),
      limit,
      payload ? decode : undefined,
    );
  }

  async #setPaused(filter: Pick<OneService, 'service'>, isPaused: boolean): Promise<boolean> {
    const own = await this.#oneService(options({ service: label })(filter, 'filter'));
    const count = await this.#durable.administration.setPaused(own, isPaused);
    await this.#durable.loop.catchUp();
    return count > 0;
  }

  async #oneMessage(filter: unknown): Promise<ParkedFilter & { messageId: string }> {
    const { messageId, ...rest } = checkParkedFilter(filter, 'filter');
    const checked = { ...rest, messageId: text(messageId, 'filter.messageId') };
    // The message may have been committed only a moment ago.
    await this.#durable.loop.catchUp();
    return await this.#own(checked);
  }

  #oneService(filter: unknown): Promise<SubscriptionFilter & { service: string }> {
    const { service, ...rest } = checkFilter(filter, 'filter');
    return this.#own({ ...rest, service: label(service, 'filter.service') });
  }

  /** The tables first get what this replica has finished, so that a caller sees the effects of its own messages. */
  async #own<Filter extends object>(filter: Filter): Promise<Filter & { producer: string }> {
    await this.#durable.prepare();
    await this.#durable.loop.flush();
    return { ...filter, producer: this.#durable.store.producer };
  }
}

function isTyped(value: unknown): boolean {
  return typeof value === 'object' && isMessage(value);
}
