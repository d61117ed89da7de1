import { explain } from '../../core/access/refusal-log.js';
import { NO_OPTIONS } from '../../core/message/call-options.js';
import { Audience } from '../../core/message/envelope.js';
import { quoted } from '../../core/message/route.js';
import { Trait } from '../../core/rendezvous/offer.js';
import type { Listener } from '../../core/router/fan-out.js';
import type { NodeApi } from '../../node/node-api.js';
import type { News, Store, Topic } from './store.js';
import { envelopeOf, headersOf, versionsOf, type StoredMessage } from './stored-message.js';
import type { SubscriptionBook } from './subscription-book.js';

/**
 * Emits durable events to the listeners that are not durable. The replica that has put an event into
 * the log does that, so it happens once.
 */
export class PlainListeners {
  constructor(
    private readonly node: NodeApi,
    private readonly store: Store,
    private readonly book: SubscriptionBook,
  ) {}

  async serve(news: News): Promise<void> {
    const { messenger, runtime, router } = this.node;
    const own = news.topics.filter(({ isOwn }) => isOwn);
    const heard = own.filter((topic) => this.#isHeard(topic));
    const wanted = new Map((messenger.isRecording ? own : heard).map((each) => [each.topic, each]));
    if (wanted.size > 0) {
      const heardTopics = heard.map(({ topic }) => topic);
      for (const entry of await this.store.ownEntries(news, [...wanted.keys()], heardTopics))
        this.#publish(entry, wanted.get(entry.topic)!);
    }
    for (const topic of own) {
      if (topic.error === null || heard.includes(topic)) continue;
      const [need] = router.permits.barringListeners(topic.route, NO_OPTIONS);
      const line = `Parked a message of ${quoted(topic.route)}. ${topic.error} "kino durable parked" lists it.${need ? ` ${explain(need)}` : ''}`;
      runtime.log.warnSparingly(`parked ${topic.route}`, line);
    }
  }

  #isHeard(topic: Topic): boolean {
    const { routes } = this.node.router;
    const isMeant = ({ service }: Listener): boolean =>
      topic.recipient === null || this.book.nameOf(service ?? '') === topic.recipient;
    return (
      !topic.isUnicast &&
      versionsOf(topic).some((route) =>
        routes.listeners(route, 'emit').some((each) => isMeant(each) && !this.#isDurable(each)),
      )
    );
  }

  #publish(entry: StoredMessage, topic: Topic): void {
    const { messenger, router } = this.node;
    const headers = headersOf(entry);
    // An event is recorded as sent when it is published.
    if (topic.isUnicast) return messenger.recordSent(envelopeOf(entry, headers), 'unicast');
    const versions = versionsOf(topic);
    for (const version of versions.keys()) {
      const hasEarlier = ({ service, audience }: Listener): boolean =>
        versions
          .slice(0, version)
          .flatMap((route) => router.routes.listeners(route, 'emit'))
          .some((each) => each.service === service && each.audience === audience);
      messenger.publish({
        envelope: envelopeOf(entry, headers, version),
        distribution: 'emit',
        options: headers.to === undefined ? NO_OPTIONS : { to: headers.to },
        isServed: (listener) => this.#isDurable(listener) || hasEarlier(listener),
        observer: {},
      });
    }
  }

  /** While a deploy makes a handler durable, or no longer so, its subscription has the message. */
  #isDurable({ route, service = '', audience }: Listener): boolean {
    if (audience !== Audience.Service) return false;
    const { book } = this;
    return (
      book.find(service)?.routes.some((each) => each.route === route && !each.isRetired) ||
      book
        .replicasOf(book.nameOf(service))
        .some(({ offers }) => (offers.get(route)?.traits ?? 0) & Trait.Durable)
    );
  }
}
