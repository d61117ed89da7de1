import { hears, isOtherVersion } from '../../core/message/route.js';
import { Trait, type NodeDescription } from '../../core/rendezvous/offer.js';
import type { NodeApi } from '../../node/node-api.js';
import { describeFailure, isTransient } from './database.js';
import type { Ledger, OfferedRoute, Store, Subscription } from './store.js';
import { isStorable } from './stored-message.js';

/** The traits that decide where a new route starts, and whether it takes a message for one handler. */
const STORED_TRAITS = Trait.Answers | Trait.EventsOnly | Trait.Shared | Trait.FromBeginning;
const MAX_CACHED_ROUTES = 10_000;

interface SeenRoute extends Omit<OfferedRoute, 'ageMs'> {
  /** When its process started, on this node's clock. */
  readonly startedAt: number;
  /** Whether only the service's departure has told of it. That does not bring back one that was forgotten. */
  readonly isGone: boolean;
}

/** A producer's subscriptions: it has what the tables say of them, and records what the network offers. */
export class SubscriptionBook {
  /** Undefined until it has been read. */
  ledger: Ledger | undefined;
  #renames = new Map<string, string>();
  #byService = new Map<string, Subscription>();
  #byRoute = new Map<string, Subscription[]>();
  /** The nodes that offer anything, by the current name of their service. */
  #running = new Map<string, NodeDescription[]>();
  /** What has been offered and may not be recorded, even if it has gone again. By service, then by route. */
  #seen = new Map<string, Map<string, SeenRoute>>();
  #examined = new WeakSet<NodeDescription>();

  constructor(
    private readonly node: NodeApi,
    private readonly store: Store,
  ) {}

  get all(): readonly Subscription[] {
    return this.ledger?.subscriptions ?? [];
  }

  /** The subscribed services of which no replica runs. */
  get absent(): string[] {
    return this.all.map(({ service }) => service).filter((each) => !this.#running.has(each));
  }

  nameOf(service: string): string {
    return this.#renames.get(service) ?? service;
  }

  find(service: string): Subscription | undefined {
    return this.#byService.get(this.nameOf(service));
  }

  replicasOf(service: string): readonly NodeDescription[] {
    return this.#running.get(service) ?? [];
  }

  /** The subscriptions that may be owed a message of this route. */
  hearing(route: string): readonly Subscription[] {
    if (this.#byRoute.size >= MAX_CACHED_ROUTES) this.#byRoute.clear();
    const isHeard = ({ route: own }: { route: string }): boolean =>
      own === route || hears(own, route) || isOtherVersion(own, route);
    const found = this.#byRoute.get(route) ?? this.all.filter(({ routes }) => routes.some(isHeard));
    this.#byRoute.set(route, found);
    return found;
  }

  /** Notes who runs, and the durable handlers of the nodes that have changed. Call it when the directory has. */
  look(): void {
    const { directory, routes } = this.node.router;
    // This node's own description changes in place.
    this.#examined.delete(directory.self);
    this.#running = new Map();
    for (const node of [directory.self, ...directory.others()]) {
      const [offer] = node.offers.values();
      if (!offer || !routes.stands(node, offer)) continue;
      const service = this.nameOf(node.service);
      this.#running.set(service, [...this.replicasOf(service), node]);
      if (!this.#examined.has(node)) this.#examine(node);
    }
    // A listener may be restarting just when its producer first starts. It is owed what comes meanwhile.
    for (const { service, offers, agoMs } of this.ledger ? directory.departed() : []) {
      if (!this.find(service) && !this.#running.has(this.nameOf(service)))
        this.#note(service, offers, agoMs, true);
    }
  }

  async load(): Promise<void> {
    this.ledger = await this.store.ledger();
    this.#renames = new Map(this.ledger.renames);
    this.#byService = new Map(this.all.map((each) => [each.service, each]));
    this.#byRoute.clear();
    // A route that was forgotten or retired while its handler is here is recorded again.
    this.#examined = new WeakSet();
    this.look();
  }

  /** Brings the tables up to what has been seen. */
  async record(): Promise<void> {
    const { clock, log } = this.node.runtime;
    for (const [service, seen] of this.#seen) {
      const routes = [...seen.values()];
      const news = routes
        .filter((each) => this.#isNews(service, each))
        .map(({ startedAt, ...rest }) => ({ ...rest, ageMs: clock.now() - startedAt }));
      try {
        if (news.length > 0) await this.store.subscribe(service, news, this.absent);
      } catch (error) {
        if (isTransient(error)) throw error;
        // A name that the database cannot store must not keep other services from their messages.
        log.warnSparingly(service, `"${service}" cannot subscribe: ${describeFailure(error)}`);
      }
      for (const each of routes) if (seen.get(each.route) === each) seen.delete(each.route);
      if (seen.size === 0) this.#seen.delete(service);
    }
  }

  #examine(node: NodeDescription): void {
    const { service, offers, startedAt = Date.now() } = node;
    this.#examined.add(node);
    this.#note(service, offers, Math.max(0, Date.now() - startedAt), false);
  }

  #note(service: string, offers: NodeDescription['offers'], ageMs: number, isGone: boolean): void {
    const startedAt = this.node.runtime.clock.now() - ageMs;
    for (const [route, { traits }] of offers) {
      if (!(traits & Trait.Durable) || !isStorable(route)) continue;
      const seen = this.#seen.get(service) ?? new Map<string, SeenRoute>();
      this.#seen.set(service, seen);
      if (startedAt < (seen.get(route)?.startedAt ?? Infinity))
        seen.set(route, { route, traits: traits & STORED_TRAITS, startedAt, isGone });
    }
  }

  /**
   * While a service rolls, its replicas may disagree. Each producer would then write its own view, and
   * make the others look again, so nothing is written until the recorded traits are no longer offered.
   */
  #isNews(service: string, { route, traits }: SeenRoute): boolean {
    const recorded = this.find(service)?.routes.find((each) => each.route === route);
    if (!recorded || recorded.isRetired) return true;
    return (
      recorded.traits !== traits &&
      !this.replicasOf(this.nameOf(service)).some(
        ({ offers }) => ((offers.get(route)?.traits ?? ~0) & STORED_TRAITS) === recorded.traits,
      )
    );
  }
}
