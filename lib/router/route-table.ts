import type { Offer } from '../rendezvous/node-record.js';
import type { Directory } from './directory.js';
import { Route, type Target } from './lane.js';
import type { Peers } from './peers.js';

/** Idle routes are forgotten once there are this many more than were left the time before. */
const SLACK = 4096;

/** The routes that this node has sent on, each brought up to date when it is next used. */
export class RouteTable {
  readonly #directory: Directory;
  readonly #peers: Peers;
  readonly #selfId: string;
  readonly #routes = new Map<string, Route>();
  /** Offers that their node has turned down since it announced them. */
  readonly #stale = new WeakSet<Offer>();
  #sweepAt = SLACK;

  constructor(directory: Directory, peers: Peers, selfId: string) {
    this.#directory = directory;
    this.#peers = peers;
    this.#selfId = selfId;
  }

  get(name: string): Route {
    let route = this.#routes.get(name);
    if (!route) {
      if (this.#routes.size >= this.#sweepAt) this.#sweep();
      this.#routes.set(name, (route = new Route(name)));
    }
    return this.refresh(route);
  }

  refresh(route: Route): Route {
    const { epoch } = this.#directory;
    if (route.epoch !== epoch) route.aim(this.#targetsOf(route.name), epoch);
    return route;
  }

  strike({ offer }: Target): void {
    this.#stale.add(offer);
    this.#directory.epoch++;
  }

  #targetsOf(route: string): Target[] {
    return this.#directory
      .offering(route)
      .map((node) => ({
        node,
        offer: node.offers.get(route)!,
        peer: this.#peers.of(node),
        isLocal: node.id === this.#selfId,
        channel: undefined,
      }))
      .filter(({ offer, peer }) => !peer.hasLeft && !this.#stale.has(offer));
  }

  #sweep(): void {
    for (const [name, route] of this.#routes) if (route.isIdle) this.#routes.delete(name);
    this.#sweepAt = 2 * this.#routes.size + SLACK;
  }
}
