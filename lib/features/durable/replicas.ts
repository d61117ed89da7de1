import { Audience } from '../../core/message/envelope.js';
import { hears, isOtherVersion } from '../../core/message/route.js';
import { Trait, type NodeDescription } from '../../core/rendezvous/offer.js';
import { Affinity } from '../../core/router/affinity.js';
import { isReachable, isResponsive } from '../../core/router/target.js';
import type { NodeApi } from '../../node/node-api.js';
import type { Copy } from './copy.js';
import { Replica, type Lane } from './lane.js';
import type { Subscription } from './store.js';
import { versionsOf, type Address } from './stored-message.js';

const MAX_CACHED_ROUTES = 1_000;

/** A replica that takes a message: in which version, and on which of its routes. */
export interface Taker {
  readonly replica: Replica;
  readonly version: number;
  readonly lanes: readonly Lane[];
}

interface Takers {
  readonly all: readonly Taker[];
  /** Those that can be reached, and do not lack a handler which another has beside their own. */
  readonly best: readonly Taker[];
  readonly affinity: Affinity;
}

/** The replicas of a subscription's service as they are now, and the choice among them. */
export class Replicas {
  readonly #byId = new Map<string, Replica>();
  readonly #takers = new Map<string, Takers>();
  #nodes: readonly NodeDescription[] = [];

  constructor(private readonly node: NodeApi) {}

  get isEmpty(): boolean {
    return this.#nodes.length === 0;
  }

  /** A replica that stays keeps its account of what it has been sent. */
  update({ routes }: Subscription, nodes: readonly NodeDescription[]): void {
    const ids = new Set(nodes.map(({ id }) => id));
    this.#nodes = nodes;
    this.#takers.clear();
    for (const id of this.#byId.keys()) if (!ids.has(id)) this.#byId.delete(id);
    for (const id of ids) if (!this.#byId.has(id)) this.#byId.set(id, new Replica(id));
    for (const replica of this.#byId.values()) replica.offered = [];
    for (const route of routes.map((each) => this.node.router.routes.get(each.route))) {
      // A node behind a bridge is listed once for each way to it, and one that works comes last.
      for (const target of route.targets.toSorted((a, b) => +isReachable(a) - +isReachable(b)))
        this.#byId.get(target.node.id)?.offers(route, target);
    }
  }

  /** The routes of the subscription that some replica has a handler of. */
  routes(): string[] {
    const lanes = [...this.#byId.values()].flatMap(({ offered }) => offered);
    return [...new Set(lanes.map(({ route }) => route))].toSorted();
  }

  /** What the policy has taken out of the replicas' offers. It changes when a right does. */
  barred(): string[] {
    return [
      ...new Set(this.#nodes.flatMap(({ barred = [] }) => Array.from(barred, String))),
    ].toSorted();
  }

  /** Whether some replica has a durable handler of this route, or of another version of it. */
  subscribesTo(route: string): boolean {
    const isDurable = ([own, { traits }]: [string, { traits: number }]): boolean =>
      (traits & Trait.Durable) !== 0 && (own === route || isOtherVersion(own, route));
    return this.#nodes.some(({ offers, barred }) => {
      // What a handler is refused waits for its right, so its route must not be retired.
      if (barred?.has(route)) return true;
      const offer = offers.get(route);
      return (offer && isDurable([route, offer])) || [...offers].some(isDurable);
    });
  }

  hasHandler(address: Address, had: readonly string[] | null = null): boolean {
    return this.#takersOf(address, had).all.length > 0;
  }

  /**
   * Whether a message that these routes have finished is still to be handled. It is if a replica has a
   * further handler beside them. One that has another in their place has only renamed its route.
   */
  isStillOwed(address: Address, had: readonly string[]): boolean {
    return this.#takersOf(address, null).all.some(({ lanes }) => {
      const routes = lanes.map(({ route }) => route);
      return (
        had.every((route) => routes.includes(route)) && routes.some((each) => !had.includes(each))
      );
    });
  }

  /** Whether a replica that was given a message may still be at work on it, though it takes no more. */
  isDraining(id: string): boolean {
    const { directory, peers } = this.node.router;
    return !this.#byId.has(id) && directory.has(id) && peers.linkState(id) !== 'down';
  }

  isUp(id: string): boolean {
    return this.#byId.get(id)?.offered.some(({ target }) => isReachable(target)) ?? false;
  }

  /**
   * The replica that has the message already, else the one that its key picks, else the least busy. A retry
   * avoids the replica that has just failed. Returns undefined if the message has to wait for room.
   */
  choose({ address, key, trail }: Copy, now: number): Taker | undefined {
    const { all, best, affinity } = this.#takersOf(address, trail.had);
    const isSuspect = trail.crashes !== null;
    const admits = ({ replica, lanes }: Taker): boolean =>
      replica.admits(isSuspect, now) && lanes.every((lane) => lane.hasRoom(now));
    const holder =
      trail.holder === null ? undefined : all.find(({ replica }) => replica.id === trail.holder);
    if (holder || best.length === 1)
      return admits(holder ?? best[0]!) ? (holder ?? best[0]) : undefined;
    if (!best.some(admits)) return undefined;

    const others =
      trail.failedOn === null ? best : best.filter(({ replica }) => replica.id !== trail.failedOn);
    if (key !== null) {
      const id = affinity.nodeFor(key);
      const usual = others.find(({ replica }) => replica.id === id);
      if (usual && admits(usual)) return usual;
      if (usual && !usual.lanes.some((lane) => lane.isStuck(now))) return undefined;
    }
    const open = others.filter(admits);
    const load = ({ lanes: [lane] }: Taker): number =>
      lane!.messages + (isResponsive(lane!.target) ? 0 : 1e6);
    return open.reduce<Taker | undefined>(
      (least, each) => (least && load(least) <= load(each) ? least : each),
      undefined,
    );
  }

  #takersOf(address: Address, had: readonly string[] | null): Takers {
    const { route, otherRoutes, isUnicast } = address;
    const name = isUnicast || otherRoutes || had ? `\0${JSON.stringify([address, had])}` : route;
    let takers = this.#takers.get(name);
    if (takers) return takers;
    if (this.#takers.size >= MAX_CACHED_ROUTES) this.#takers.clear();
    const all = [...this.#byId.values()].flatMap(
      (replica) => takerOf(replica, address, had ?? []) ?? [],
    );
    const reachable = all.filter(({ lanes }) => isReachable(lanes[0]!.target));
    const best = reachable.filter((one) => !reachable.some((other) => hasMoreHandlers(other, one)));
    takers = { all, best, affinity: new Affinity(best.map(({ replica }) => replica.id)) };
    this.#takers.set(name, takers);
    return takers;
  }
}

/** A replica takes the first version that it handles, on each of its routes that has not had the message. */
function takerOf(replica: Replica, address: Address, had: readonly string[]): Taker | undefined {
  const audience = address.isUnicast ? Audience.One : Audience.Service;
  for (const [version, route] of versionsOf(address).entries()) {
    const lanes = replica.offered.filter(
      (lane) =>
        lane.serves(audience) &&
        (lane.route === route || (!address.isUnicast && hears(lane.route, route))),
    );
    const left = lanes.filter((lane) => !had.includes(lane.route));
    if (lanes.length > 0) return left.length > 0 ? { replica, version, lanes: left } : undefined;
  }
  return undefined;
}

/** While a deploy adds a handler beside another, only the new replicas give a message to both. */
function hasMoreHandlers(one: Taker, other: Taker): boolean {
  const has = ({ route }: Lane): boolean => one.lanes.some((lane) => lane.route === route);
  return one.lanes.length > other.lanes.length && other.lanes.every(has);
}
