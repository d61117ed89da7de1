import { hasWildcards, hears, listenerRoute } from '../../core/message/route.js';
import type { NodeInfo } from '../../node/stats.js';
import type { Gain } from './gains.js';

const MAX_REMEMBERED = 10_000;

/** Knows which service handles each route, or last did, so that a caller's numbers meet its handler's. */
export class RouteOwners {
  #offered = new Map<string, Set<string>>();
  #wildcards: string[] = [];
  /** For each service that lies beyond a bridge, the bridge's service. */
  #bridges = new Map<string, string>();
  /** The service that offered a route last. The route that has been gone longest comes first. */
  readonly #former = new Map<string, string>();

  update(nodes: readonly NodeInfo[]): void {
    const before = this.#offered;
    const services = new Map(nodes.map(({ id, service = '' }) => [id, service]));
    const near = new Set(nodes.flatMap(({ via, service = '' }) => (via ? [] : service)));
    this.#offered = new Map();
    this.#bridges = new Map();
    for (const { service = '', routes, via } of nodes) {
      if (via && !near.has(service)) this.#bridges.set(service, services.get(via) ?? service);
      for (const route of routes) {
        this.#offered.set(route, (this.#offered.get(route) ?? new Set<string>()).add(service));
        this.#former.delete(route);
      }
    }
    this.#wildcards = [...this.#offered.keys()].filter(hasWildcards);
    for (const [route, [service, other]] of before) {
      if (!this.#offered.has(route) && other === undefined) this.#former.set(route, service!);
    }
    for (const route of this.#former.keys()) {
      if (this.#former.size <= MAX_REMEMBERED) break;
      this.#former.delete(route);
    }
  }

  /** Whether a node offers this very route, in or behind `service` if one is given. */
  isOffered(route: string, service: string | undefined): boolean {
    const isWanted = (each: string): boolean =>
      service === undefined || each === service || this.#bridges.get(each) === service;
    return [...(this.#offered.get(route) ?? [])].some(isWanted);
  }

  hasWildcardFor(route: string): boolean {
    return this.#wildcards.some((wildcard) => hears(listenerRoute(wildcard), route));
  }

  /** The one service that offers the route, or that did until it left. */
  serviceOf(route: string): string | undefined {
    const [service, other] = this.#offered.get(route) ?? [this.#former.get(route)];
    return other === undefined ? service : undefined;
  }

  /**
   * Files a caller's gain under the names that its handler reports: the wildcard that took the call,
   * and the bridge that it went through.
   */
  file(gain: Gain): Gain {
    if (gain.side === 'handler') return gain;
    const service = gain.service ?? this.serviceOf(gain.route);
    if (service === undefined) return gain;
    const takesIt = (wildcard: string): boolean =>
      this.isOffered(wildcard, service) && hears(listenerRoute(wildcard), gain.route);
    const isExact = this.isOffered(gain.route, service) || gain.codes.NO_ROUTE !== undefined;
    const route = isExact ? gain.route : (this.#wildcards.find(takesIt) ?? gain.route);
    return { ...gain, route, service: this.#bridges.get(service) ?? service };
  }
}
