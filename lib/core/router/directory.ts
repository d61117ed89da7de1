import type { Access } from '../access/access.js';
import type { PeerIdentity } from '../link/hello.js';
import { hasWildcards, isListenerRoute, isWildcardRoute, patternOf } from '../message/route.js';
import { FADE_MS, type Departure, type Departures } from '../rendezvous/departures.js';
import type { NodeDescription, Offer } from '../rendezvous/offer.js';
import type { Update } from '../rendezvous/protocol.js';
import type { Registration, Screen } from '../rendezvous/registration.js';
import { screenDeparture, screenNode } from '../rendezvous/screening.js';

/** Whether this node's own link to a peer is up or down, if it knows. */
type LinkState = (id: string) => 'up' | 'down' | 'dialling' | undefined;

/** A service whose last replica has gone, less than `restartGraceMs` ago. */
export interface Absence {
  readonly service: string;
  /** What it offered of one route. */
  readonly offer: Offer;
  /** When this node stops waiting for it. */
  readonly until: number;
}

/** What one node knows of the network: itself, and what the rendezvous has told it. */
export class Directory {
  /** Changes whenever an answer of this directory may have. */
  epoch = 0;
  /** Whether it has ever heard from a rendezvous. */
  hasNews = false;
  /** Whether a route that it does not list has no handler, as far as anyone can know. */
  isComplete = false;
  /** Why the rendezvous cannot be reached, while it cannot. */
  outage: string | undefined;

  readonly #linkState: LinkState;
  readonly #registrations = new Map<string, Registration>();
  readonly #byRoute = new Map<string, Set<NodeDescription>>();
  /** Registrations go into `#byRoute` at the next look-up, so a node that sends nothing builds no index. */
  readonly #unindexed = new Set<Registration>();
  /** Nodes that the rendezvous has removed, and nodes that have yet to register at a new rendezvous. */
  readonly #struck = new Set<string>();
  #unheard = new Set<string>();
  readonly #doubted = new Set<string>();
  #families = { epoch: -1, routes: new Map<string, string[]>() };
  readonly #leaving = new Set<string>();
  #present = { epoch: -1, names: new Set<string>() };
  /** While the policy is enforced: what takes out the offers that it does not allow. */
  #screen: { node: Screen; departure(departure: Departure): Departure } | undefined;
  #wildcards = { epoch: -1, routes: [] as string[] };

  constructor(
    readonly self: NodeDescription,
    readonly departures: Departures,
    linkState: LinkState,
  ) {
    this.#linkState = linkState;
  }

  has(id: string): boolean {
    return this.#registrations.has(id);
  }

  get(id: string): Registration | undefined {
    return this.#registrations.get(id);
  }

  get size(): number {
    return this.#registrations.size;
  }

  registrations(): Iterable<Registration> {
    return this.#registrations.values();
  }

  /** Every other node, and for one behind a gateway, each way to it. */
  others(): NodeDescription[] {
    return [...this.#registrations.values()].flatMap(({ nodes }) => nodes);
  }

  /** The nodes that offer `route`, this one first. */
  offering(route: string): NodeDescription[] {
    const others = [...(this.#index().get(route) ?? [])];
    return this.self.offers.has(route) ? [this.self, ...others] : others;
  }

  /** The latest departure of each service. */
  departed(): Departure[] {
    const all = this.departures.list();
    return this.#screen ? all.map(this.#screen.departure) : all;
  }

  /** From now on it shows only the offers that this policy allows. */
  screenBy({ policy, enforces, service }: Access): void {
    const screened = new WeakMap<Departure['offers'], Departure['offers']>();
    const departure = (given: Departure): Departure => {
      const offers = screened.get(given.offers) ?? screenDeparture(policy!, given, service).offers;
      screened.set(given.offers, offers);
      return { ...given, offers };
    };
    const node: Screen = (given) => screenNode(policy!, given, service);
    this.#screen = enforces ? { node, departure } : undefined;
    this.#byRoute.clear();
    this.#unindexed.clear();
    for (const registration of this.#registrations.values())
      this.#list(registration.through(this.#screen?.node));
    this.epoch++;
  }

  /** The services that offered `route`, and have no replica at the moment. */
  absentFrom(route: string): Absence[] {
    const { keepMs, clock } = this.departures;
    return this.departed().flatMap((departure) => {
      const { service, offers, agoMs } = departure;
      const offer = offers.get(route);
      if (!offer) return [];
      const leftAt = clock.now() - agoMs;
      if (!this.isServing(service)) return { service, offer, until: leftAt + keepMs };
      return this.#isFading(departure, route)
        ? { service, offer, until: leftAt + Math.min(FADE_MS, keepMs) }
        : [];
    });
  }

  /**
   * Gateways withdraw the offers of a node that has gone one by one. While only such nodes are
   * listed of a service, a route that they have just lost counts as away, and not as given up.
   */
  #isFading({ service, nodes = [], agoMs }: Departure, route: string): boolean {
    if (agoMs >= FADE_MS) return false;
    return [this.self, ...this.others()]
      .filter((each) => each.service === service && each.offers.size > 0)
      .every(({ id, offers }) => nodes.includes(id) && !offers.has(route));
  }

  /** The node has said goodbye on a link, which may come before the rendezvous says so. */
  markLeaving(id: string): void {
    const registration = this.#registrations.get(id);
    if (!registration || this.#leaving.has(id)) return;
    this.#leaving.add(id);
    this.departures.compare(registration, undefined);
  }

  /** The other versions and partitions of a route that some node offers, or offered a moment ago. */
  relativesOf(route: string): readonly string[] {
    if (this.#families.epoch !== this.epoch) {
      const routes = new Map<string, string[]>();
      for (const name of this.#routes().filter((known) => !isListenerRoute(known))) {
        const family = routes.get(patternOf(name));
        if (family) family.push(name);
        else routes.set(patternOf(name), [name]);
      }
      this.#families = { epoch: this.epoch, routes };
    }
    return this.#families.routes.get(patternOf(route))?.filter((name) => name !== route) ?? [];
  }

  /** The listener routes with wildcards, and the patterns with wildcards that take requests. */
  wildcardRoutes(): readonly string[] {
    if (this.#wildcards.epoch !== this.epoch) {
      const routes = this.#routes().filter((each) => isWildcardRoute(each) || hasWildcards(each));
      this.#wildcards = { epoch: this.epoch, routes };
    }
    return this.#wildcards.routes;
  }

  apply({ isSnapshot, isComplete, registrations, removed, departures = [] }: Update): void {
    if (isSnapshot) this.#unheard = new Set(this.#registrations.keys());
    for (const given of registrations) {
      if (given.id === this.self.id) continue;
      const registration = given.through(this.#screen?.node);
      this.#remove(registration.id, registration);
      this.#list(registration);
    }
    for (const id of removed) if (this.#registrations.has(id)) this.#struck.add(id);
    for (const departure of departures) this.departures.adopt(departure);
    this.hasNews = true;
    this.isComplete ||= isComplete;
    this.prune();
  }

  /**
   * Called when known nodes have had time to register at a new rendezvous. One that has not may only
   * be busy, so each is dialled, and stays listed for as long as that connection lasts.
   */
  doubtUnheard(dial: (node: PeerIdentity) => void): void {
    for (const id of this.#unheard) {
      this.#doubted.add(id);
      if (this.#linkState(id) === undefined) dial(this.#registrations.get(id)!);
    }
  }

  /**
   * Removes the nodes that the rendezvous no longer lists. One with a working link stays, so call
   * this again when a link closes.
   */
  prune(): void {
    this.epoch++;
    for (const id of this.#struck) if (this.#linkState(id) !== 'up') this.#remove(id);
    for (const id of this.#unheard) if (this.#linkState(id) === 'down') this.#remove(id);
    for (const id of this.#doubted) if (this.#linkState(id) === undefined) this.#remove(id);
  }

  #routes(): string[] {
    const departed = this.departed().flatMap(({ offers }) => [...offers.keys()]);
    return [...new Set([...this.self.offers.keys(), ...this.#index().keys(), ...departed])];
  }

  /** Whether a node with this service name or id offers any route, and is not leaving. */
  isServing(name: string): boolean {
    if (this.#present.epoch !== this.epoch) {
      const serving = [this.self, ...this.others()].filter(
        ({ offers, gateway }) => offers.size > 0 && !this.#leaving.has(gateway.id),
      );
      this.#present = {
        epoch: this.epoch,
        names: new Set(serving.flatMap(({ id, service }) => [id, service])),
      };
    }
    return this.#present.names.has(name);
  }

  #index(): Map<string, Set<NodeDescription>> {
    for (const registration of this.#unindexed) {
      for (const node of registration.nodes) {
        for (const route of node.offers.keys()) {
          this.#byRoute.set(route, (this.#byRoute.get(route) ?? new Set()).add(node));
        }
      }
    }
    this.#unindexed.clear();
    return this.#byRoute;
  }

  #list(registration: Registration): void {
    this.#registrations.set(registration.id, registration);
    this.#unindexed.add(registration);
  }

  #remove(id: string, successor?: Registration): void {
    const registration = this.#registrations.get(id);
    if (registration) this.departures.compare(registration, successor);
    if (!successor) this.#leaving.delete(id);
    this.#registrations.delete(id);
    this.#struck.delete(id);
    this.#doubted.delete(id);
    this.#unheard.delete(id);
    if (!registration || this.#unindexed.delete(registration)) return;
    for (const node of registration.nodes) {
      for (const route of node.offers.keys()) {
        const nodes = this.#byRoute.get(route)!;
        nodes.delete(node);
        if (nodes.size === 0) this.#byRoute.delete(route);
      }
    }
  }
}
