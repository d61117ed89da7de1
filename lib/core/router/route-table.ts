import { Audience } from '../message/envelope.js';
import {
  bySpecificity,
  hears,
  isOtherVersion,
  listenerRoute,
  matchesWildcard,
} from '../message/route.js';
import { Trait, type NodeDescription, type Offer } from '../rendezvous/offer.js';
import type { Clock } from '../runtime/clock.js';
import type { Destination } from './destination.js';
import type { Absence, Directory } from './directory.js';
import type { Peers } from './peers.js';
import { withoutReplacedRoutes } from './replaced-routes.js';
import { Route } from './route.js';
import type { IndirectTargets, Target } from './target.js';

/** Idle routes are swept out when the table has doubled since the last sweep, plus this many. */
const SLACK = 4096;

export interface RouteTableParts {
  readonly directory: Directory;
  readonly peers: Peers;
  readonly clock: Clock;
  readonly indirectTargets: IndirectTargets;
  /** The seam for routes that every node takes without announcing them. */
  readonly unlistedOffers: ReadonlyMap<string, Offer>;
}

/** The routes that this node has sent on, each brought up to date when it is next used. */
export class RouteTable {
  readonly #routes = new Map<string, Route>();
  /** Offers that are out of date: their node has returned a message for lack of a handler. */
  readonly #stale = new WeakSet<Offer>();
  readonly #unlisted = new WeakMap<NodeDescription, Offer>();
  /** The earliest time at which a cached route must stop waiting for a service that is away. */
  #reviewAt = Infinity;
  #sweepAt = SLACK;

  constructor(private readonly parts: RouteTableParts) {}

  get(name: string): Route {
    const known = this.#routes.get(name);
    if (known) return this.#refresh(known);
    if (this.#routes.size >= this.#sweepAt) this.#sweep();
    return this.#open(name);
  }

  /**
   * Where a unicast goes now: to its own route if that has a handler for requests, and else to the most
   * specific wildcard that has. A gateway is told its route, and does not choose again.
   */
  resolve(addressed: Destination): Destination {
    const { audience, failsFast, service, node } = addressed;
    if (audience !== Audience.One || failsFast) return addressed;
    if (addressed.targets.length > 0 && addressed.traits & Trait.Answers) return addressed;
    const route = this.get(addressed.route);
    const exact = route.unicast(service, node);
    const { directory } = this.parts;
    // Until the directory is complete, an exact handler may only be unknown.
    const mayAppear = !exact.hasTargets && !directory.isComplete && !directory.outage;
    if (exact.isAnswered || mayAppear) return exact;
    route.wildcards ??= directory
      .wildcardRoutes()
      .filter((each) => matchesWildcard(each, route.name))
      .toSorted(bySpecificity);
    for (const wildcard of route.wildcards) {
      const destination = this.#open(wildcard).unicast(service, node);
      if (destination.isAnswered) return destination;
    }
    return exact;
  }

  /** Wildcards are matched once for each route and change of the directory, not for each event. */
  listeners(name: string, distribution: 'emit' | 'broadcast'): readonly Destination[] {
    const route = this.get(name);
    return (route.fanOut[distribution] ??= withoutReplacedRoutes(
      [route, ...this.#listenerRoutesOf(name)].flatMap((each) => each.listeners(distribution)),
      (each) => this.#open(each).targets.map(({ node }) => node),
    ));
  }

  /** The services that listen to other versions of a typed route and not to it, with those versions. */
  otherVersions(name: string): ReadonlyMap<string, readonly string[]> {
    const route = this.get(name);
    if (route.otherVersions) return route.otherVersions;
    const versions = new Map<string, string[]>();
    for (const other of this.parts.directory.relativesOf(name)) {
      if (!isOtherVersion(other, name)) continue;
      for (const service of this.#open(other).services) {
        versions.set(service, [...(versions.get(service) ?? []), other]);
      }
    }
    for (const service of route.services) versions.delete(service);
    return (route.otherVersions = versions);
  }

  /** The node has returned a message for lack of a handler. Its next registration will say what it has. */
  markStale({ node, offer }: Target, route: string): void {
    // This node's own offers are always up to date.
    if (node !== this.parts.directory.self) this.#stale.add(node.offers.get(route) ?? offer);
  }

  /** Whether an offer in the directory still holds, by what this node has seen for itself. */
  stands({ gateway }: NodeDescription, offer: Offer): boolean {
    return this.parts.peers.of(gateway).state !== 'left' && !this.#stale.has(offer);
  }

  #open(name: string): Route {
    const route = this.#routes.get(name) ?? new Route(name, this.parts.indirectTargets);
    this.#routes.set(name, route);
    return this.#refresh(route);
  }

  #refresh(route: Route): Route {
    const { directory, clock } = this.parts;
    if (this.#reviewAt < Infinity && clock.now() >= this.#reviewAt) {
      this.#reviewAt = Infinity;
      directory.epoch++;
    }
    if (route.epoch === directory.epoch) return route;
    const all = this.#targetsOf(route.name);
    const targets = all.filter(({ node, offer }) => this.stands(node, offer));
    const absences = [
      ...directory.absentFrom(route.name),
      ...this.#unconfirmedAbsences(all, targets),
    ];
    for (const { until } of absences) this.#reviewAt = Math.min(this.#reviewAt, until);
    route.update(targets, absences, directory.epoch);
    return route;
  }

  /**
   * A gateway returns messages for a service that has left, a moment before its registration says so. The
   * service must count as away already, or events sent in that moment would not be kept for it.
   */
  #unconfirmedAbsences(all: readonly Target[], standing: readonly Target[]): Absence[] {
    const { clock, directory } = this.parts;
    const { keepMs } = directory.departures;
    if (keepMs === 0 || all.length === standing.length) return [];
    const present = new Set(standing.map(({ node }) => node.service));
    return all
      .filter(
        ({ node, offer }) =>
          node.distance > 0 && this.#stale.has(offer) && !present.has(node.service),
      )
      .map(({ node, offer }) => ({ service: node.service, offer, until: clock.now() + keepMs }));
  }

  #listenerRoutesOf(name: string): Route[] {
    const { directory } = this.parts;
    const names = new Set(directory.wildcardRoutes().filter((each) => hears(each, name)));
    if (directory.offering(listenerRoute(name)).length > 0) names.add(listenerRoute(name));
    return Array.from(names, (each) => this.#open(each));
  }

  #targetsOf(route: string): Target[] {
    const { directory, peers, unlistedOffers } = this.parts;
    const unlisted = unlistedOffers.get(route);
    const nodes = unlisted
      ? directory.others().filter(({ distance }) => distance === 0)
      : directory.offering(route);
    return nodes.map((node) => ({
      node,
      offer: unlisted ? this.#ownCopy(node, unlisted) : node.offers.get(route)!,
      peer: peers.of(node.gateway),
      isLocal: node === directory.self,
      channelName: route,
      standsByFor: [],
      channel: undefined,
      clearance: undefined,
    }));
  }

  /** A node in another language may return what every node is taken to offer. Only its own offer is then stale. */
  #ownCopy(node: NodeDescription, offer: Offer): Offer {
    const copy = this.#unlisted.get(node) ?? { ...offer };
    this.#unlisted.set(node, copy);
    return copy;
  }

  #sweep(): void {
    for (const [name, route] of this.#routes) {
      // The cache may hold destinations of a wildcard route that is forgotten here. Those would
      // never be updated again, and events would go on being sent to nodes that have left.
      route.fanOut = {};
      if (route.isIdle) this.#routes.delete(name);
    }
    this.#sweepAt = 2 * this.#routes.size + SLACK;
  }
}
