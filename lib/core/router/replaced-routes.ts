import { Audience } from '../message/envelope.js';
import type { NodeDescription } from '../rendezvous/offer.js';
import type { Destination } from './destination.js';

/**
 * Leaves out the routes that a rolling deploy is replacing. While old replicas hear an event as `orders.placed` and
 * new ones as `orders.*`, one copy for each route would have the service handle it twice.
 *
 * A route counts as replaced if the service's newest replica lacks it, and has another that none of its replicas has.
 */
export function withoutReplacedRoutes(
  destinations: readonly Destination[],
  nodesOffering: (route: string) => readonly NodeDescription[],
): readonly Destination[] {
  const services = new Map<string | undefined, Destination[]>();
  for (const each of destinations) {
    if (each.audience === Audience.Service && each.hasTargets)
      services.set(each.service, [...(services.get(each.service) ?? []), each]);
  }
  const replicasOf = ({ route, service }: Destination): NodeDescription[] =>
    nodesOffering(route).filter((node) => node.service === service);
  const replaced = [...services.values()].flatMap((routes) => {
    if (routes.length === 1) return [];
    const newest = routes.flatMap(replicasOf).reduce((a, b) => (isNewer(b, a) ? b : a));
    const current = routes.filter(({ route }) => newest.offers.has(route));
    return routes.filter(
      (old) =>
        !current.includes(old) &&
        current.some(({ route }) => !replicasOf(old).some(({ offers }) => offers.has(route))),
    );
  });
  return destinations.filter((each) => !replaced.includes(each));
}

function isNewer(a: NodeDescription, b: NodeDescription): boolean {
  return (a.startedAt ?? 0) > (b.startedAt ?? 0);
}
