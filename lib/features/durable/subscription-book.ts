import { KinoError } from '../../core/message/kino-error.js';
import { hears, isWildcardRoute, quoted } from '../../core/message/route.js';
import { Trait, type NodeDescription } from '../../core/rendezvous/offer.js';
import type { NodeApi } from '../../node/node-api.js';
import type { DurableSubscription, SeenSubscription, Store } from './store.js';
import { isStorable, type StoredHeaders } from './stored-message.js';

/** The traits that decide whether a subscription takes a message for one handler. */
const STORED_TRAITS = Trait.Answers | Trait.EventsOnly | Trait.Shared;

/** A producer's durable subscriptions: it records those that the network offers, and matches messages. */
export class SubscriptionBook {
  all: readonly DurableSubscription[] = [];
  #revision: string | undefined;
  #byRoute = new Map<string, DurableSubscription[]>();
  #wildcards: readonly DurableSubscription[] = [];
  /** What has been offered and is not known to be recorded, even if it has gone again. */
  readonly #seen = new Map<string, SeenSubscription>();
  #examined = new WeakSet<NodeDescription>();

  constructor(
    private readonly directory: NodeApi['router']['directory'],
    private readonly store: Store,
  ) {}

  /** Notes the durable handlers of the nodes that have changed. Call it whenever the directory has. */
  look(): void {
    const { self } = this.directory;
    // This node's own description changes in place.
    this.#examined.delete(self);
    for (const node of [self, ...this.directory.others()]) {
      if (this.#examined.has(node)) continue;
      this.#examined.add(node);
      for (const [route, { traits }] of node.offers) {
        if (!(traits & Trait.Durable) || !isStorable(node.service + route)) continue;
        const seen = { service: node.service, route, traits: traits & STORED_TRAITS };
        this.#seen.set(`${node.service}\n${route}`, seen);
      }
    }
  }

  /** Brings this copy up to `revision`, and the table up to what has been seen. */
  async update(revision: string): Promise<void> {
    if (revision !== this.#revision) {
      await this.#load();
      this.#revision = revision;
      // One that was forgotten while its service is still here is recorded again.
      this.#examined = new WeakSet();
      this.look();
    }
    const seen = [...this.#seen];
    const news = seen.map(([, each]) => each).filter((each) => this.#isNews(each));
    if (news.length > 0) {
      await this.store.record(news);
      await this.#load();
    }
    for (const [name, each] of seen) {
      const isRecorded = this.find(each)?.traits === each.traits;
      if (isRecorded && this.#seen.get(name) === each) this.#seen.delete(name);
    }
  }

  find({
    service,
    route,
  }: {
    readonly service: string | undefined;
    readonly route: string;
  }): DurableSubscription | undefined {
    return this.#byRoute.get(route)?.find((each) => each.service === service);
  }

  /** The subscriptions that get a message, or the reason to park it. */
  takersOf(route: string, { to, isUnicast }: StoredHeaders): DurableSubscription[] | KinoError {
    const matching = [
      ...(this.#byRoute.get(route) ?? []),
      ...this.#wildcards.filter((each) => !isUnicast && hears(each.route, route)),
    ].filter(({ service }) => (to ?? service) === service);
    const takers = isUnicast ? answering(matching) : matching;
    if (takers.length === 0) {
      const where = to === undefined ? '' : ` in "${to}"`;
      return new KinoError('NO_ROUTE', `No durable handler${where} takes ${quoted(route)}.`);
    }
    if (!isUnicast) return takers;
    const exclusive = takers.filter(({ traits }) => !(traits & Trait.Shared));
    // A message's key keeps its order only within one subscription, so the choice is always the same.
    if (exclusive.length <= 1) return [exclusive[0] ?? takers[0]!];
    const names = exclusive.map(({ service }) => `"${service}"`).join(', ');
    return new KinoError('AMBIGUOUS_ROUTE', `Several services handle ${quoted(route)}: ${names}.`);
  }

  /**
   * While a service rolls, its replicas may disagree. Each producer would then write its own view, and
   * make the others look again, so nothing is written until the recorded traits are no longer offered.
   */
  #isNews(seen: SeenSubscription): boolean {
    const recorded = this.find(seen);
    if (!recorded || recorded.traits === seen.traits) return !recorded;
    return !this.directory
      .offering(seen.route)
      .some(
        ({ service, offers }) =>
          service === seen.service &&
          (offers.get(seen.route)!.traits & STORED_TRAITS) === recorded.traits,
      );
  }

  async #load(): Promise<void> {
    this.all = await this.store.subscriptions();
    this.#wildcards = this.all.filter(({ route }) => isWildcardRoute(route));
    this.#byRoute = new Map();
    for (const each of this.all)
      this.#byRoute.set(each.route, [...(this.#byRoute.get(each.route) ?? []), each]);
  }
}

/** As for any unicast, a handler that is made for requests outranks an event handler. */
function answering(subscriptions: DurableSubscription[]): DurableSubscription[] {
  const able = subscriptions.filter(({ traits }) => !(traits & Trait.EventsOnly));
  const made = able.filter(({ traits }) => traits & Trait.Answers);
  return made.length > 0 ? made : able;
}
