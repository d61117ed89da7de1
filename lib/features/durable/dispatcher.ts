import { NO_OPTIONS } from '../../core/message/call-options.js';
import { Audience } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import { quoted } from '../../core/message/route.js';
import type { Destination } from '../../core/router/destination.js';
import type { NodeApi } from '../../node/node-api.js';
import { isTransient } from './database.js';
import type { CommittedMessage, Store } from './store.js';
import { envelopeOf, headersOf, type StoredHeaders } from './stored-message.js';
import type { SubscriptionBook } from './subscription-book.js';

interface Plan {
  readonly message: CommittedMessage;
  readonly headers: StoredHeaders;
  readonly takers: ReturnType<SubscriptionBook['takersOf']>;
}

/**
 * Turns committed messages into a copy for each subscription, and emits them to the listeners that
 * are not durable. Of replicas that try this together, one takes each message.
 */
export class Dispatcher {
  /** The events of a dispatch that failed, and so may or may not have been committed. */
  #doubtful: readonly Plan[] = [];

  constructor(
    private readonly node: NodeApi,
    private readonly store: Store,
    private readonly book: SubscriptionBook,
  ) {}

  /** Resolves to the subscriptions that may have got something. */
  async dispatch(messages: readonly CommittedMessage[]): Promise<Set<number>> {
    this.#settleDoubts(messages);
    if (messages.length === 0) return new Set();
    const plans = messages.map((message): Plan => {
      const headers = headersOf(message);
      return { message, headers, takers: this.book.takersOf(message.route, headers) };
    });
    const pairs = plans.flatMap(({ message, takers }) =>
      takers instanceof KinoError
        ? []
        : takers.map(({ id }) => ({ message: message.id, subscription: id })),
    );
    const parked = plans.flatMap(({ message, takers }) =>
      takers instanceof KinoError
        ? { message: message.id, reason: `${takers.code}: ${takers.message.toWellFormed()}` }
        : [],
    );
    const taken = await this.store.dispatch(pairs, parked).catch((error) => {
      // A statement that the database has refused was certainly not committed.
      if (isTransient(error)) this.#doubtful = plans.filter(isForPlainListeners);
      throw error;
    });
    for (const plan of plans) if (taken.has(plan.message.id)) this.#dispatched(plan);
    return new Set(pairs.map(({ subscription }) => subscription));
  }

  #dispatched(plan: Plan): void {
    const { message, headers, takers } = plan;
    const { messenger, runtime } = this.node;
    if (takers instanceof KinoError) {
      const line = `Parked a message: ${takers.message} "kino durable parked" lists it.`;
      runtime.log.warnSparingly(`parked ${message.route}`, line);
    }
    if (message.wasParked) return;
    const envelope = envelopeOf(message, headers);
    // An event is recorded as sent when it is published.
    if (headers.isUnicast) return messenger.recordSent(envelope, 'unicast');
    messenger.publish({
      envelope,
      distribution: 'emit',
      options: headers.to === undefined ? NO_OPTIONS : { to: headers.to },
      isServed: (destination) => hasCopy(plan, destination),
      observer: {},
    });
  }

  /**
   * A doubtful event that is no longer waiting was taken by the failed dispatch, or by another replica.
   * Emitting it could make it twice, so it is a dead letter, as a plain event of unknown fate is.
   */
  #settleDoubts(waiting: readonly CommittedMessage[]): void {
    if (this.#doubtful.length === 0) return;
    const { id: node, router, deadLetters } = this.node;
    const ids = new Set(waiting.map(({ id }) => id));
    for (const plan of this.#doubtful.filter(({ message }) => !ids.has(message.id))) {
      const { message, headers } = plan;
      for (const destination of router.routes.listeners(message.route, 'emit')) {
        const { service } = destination;
        if (hasCopy(plan, destination) || (headers.to ?? service) !== service) continue;
        const reason = `The database was lost while ${quoted(message.route)} was dispatched, so "${service}" may have missed it.`;
        const error = new KinoError('UNAVAILABLE', reason, { node, mayHaveRun: true });
        deadLetters.report(error, envelopeOf(message, headers), service);
      }
    }
    this.#doubtful = [];
  }
}

function isForPlainListeners({ message, headers }: Plan): boolean {
  return !headers.isUnicast && !message.wasParked;
}

function hasCopy({ takers }: Plan, { audience, route, service }: Destination): boolean {
  if (audience !== Audience.Service || takers instanceof KinoError) return false;
  return takers.some((each) => each.route === route && each.service === service);
}
