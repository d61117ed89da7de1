import { hears, INSPECTION, isOtherVersion, tapOn } from '../message/route.js';
import { INSPECTION_OFFER, type NodeDescription, type Offer } from '../rendezvous/offer.js';
import type { Clock } from '../runtime/clock.js';
import type { Directory } from './directory.js';
import type { Awaited, Lane, Target } from './lane.js';
import type { Peers } from './peers.js';
import { Route, type FanOut } from './route.js';

/** Idle routes are forgotten once there are this many more than were left the time before. */
const SLACK = 4096;

/** The routes that this node has sent on, each brought up to date when it is next used. */
export class RouteTable {
  readonly #directory: Directory;
  readonly #peers: Peers;
  readonly #clock: Clock;
  /** When the first of the absences that routes know of is overdue. */
  #reviewAt = Infinity;
  readonly #routes = new Map<string, Route>();
  /** Offers that their node has turned down since it announced them. */
  readonly #stale = new WeakSet<Offer>();
  #sweepAt = SLACK;

  constructor(directory: Directory, peers: Peers, clock: Clock) {
    this.#clock = clock;
    this.#directory = directory;
    this.#peers = peers;
  }

  get(name: string): Route {
    const known = this.#routes.get(name);
    if (known) return this.refresh(known);
    if (this.#routes.size >= this.#sweepAt) this.#sweep();
    return this.#open(name);
  }

  refresh(route: Route): Route {
    const directory = this.#directory;
    if (this.#reviewAt < Infinity && this.#clock.now() >= this.#reviewAt) {
      this.#reviewAt = Infinity;
      directory.epoch++;
    }
    const { name, epoch } = route;
    if (epoch !== directory.epoch) {
      route.aim(this.#targetsOf(name), this.#absencesOf(name), directory.epoch);
    }
    return route;
  }

  /** Wildcards are matched once for each route and change of the directory, not for each event. */
  subscribers(name: string, fanOut: FanOut): readonly Lane[] {
    const route = this.get(name);
    return (route.fanOut[fanOut] ??= [route, ...this.#tapsOn(name)].flatMap((each) =>
      each.subscribers(fanOut),
    ));
  }

  /** The services that listen to other versions of a typed route and not to it, with those versions. */
  otherVersions(name: string): ReadonlyMap<string, readonly string[]> {
    const route = this.get(name);
    if (route.otherVersions) return route.otherVersions;
    const versions = new Map<string, string[]>();
    for (const other of this.#directory.relativesOf(name)) {
      if (!isOtherVersion(other, name)) continue;
      for (const service of this.#open(other).services) {
        versions.set(service, [...(versions.get(service) ?? []), other]);
      }
    }
    for (const service of route.services) versions.delete(service);
    return (route.otherVersions = versions);
  }

  /** The node has no such handler any more. Its next record will say what it has. */
  strike({ node }: Target, route: Route): void {
    const offer = node.offers.get(route.name);
    // This node's own offers are always up to date.
    if (offer && node !== this.#directory.self) this.#stale.add(offer);
  }

  /** Whether an offer in the directory still holds, by what this node has seen for itself. */
  stands({ gateway }: NodeDescription, offer: Offer): boolean {
    return !this.#peers.of(gateway).hasLeft && !this.#stale.has(offer);
  }

  #open(name: string): Route {
    const route = this.#routes.get(name) ?? new Route(name);
    this.#routes.set(name, route);
    return this.refresh(route);
  }

  #tapsOn(name: string): Route[] {
    const taps = new Set(this.#directory.wildcardTaps().filter((tap) => hears(tap, name)));
    if (this.#directory.offering(tapOn(name)).length > 0) taps.add(tapOn(name));
    return Array.from(taps, (tap) => this.#open(tap));
  }

  #absencesOf(route: string): Awaited[] {
    return this.#directory.absentFrom(route).map(({ service, offer, leftMs }) => {
      const until = this.#clock.now() + leftMs;
      this.#reviewAt = Math.min(this.#reviewAt, until);
      return { service, offer, until };
    });
  }

  #targetsOf(route: string): Target[] {
    const directory = this.#directory;
    const nodes =
      route === INSPECTION
        ? directory.others().filter(({ distance }) => distance === 0)
        : directory.offering(route);
    return nodes
      .map((node) => ({
        node,
        offer: node.offers.get(route) ?? INSPECTION_OFFER,
        peer: this.#peers.of(node.gateway),
        isLocal: node === this.#directory.self,
        channelName: route,
        channel: undefined,
      }))
      .filter(({ node, offer }) => this.stands(node, offer));
  }

  #sweep(): void {
    for (const [name, route] of this.#routes) {
      // Its note may name the lanes of a tap that is being forgotten.
      route.fanOut = {};
      if (route.isIdle) this.#routes.delete(name);
    }
    this.#sweepAt = 2 * this.#routes.size + SLACK;
  }
}
