import { isSenderOf, nameIn } from '../access/ids.js';
import type { Policy } from '../access/policy.js';
import { isListenerRoute } from '../message/route.js';
import type { Departure } from './departures.js';
import { Barred, HEARS, likelyRight, Trait, type NodeDescription, type Offer } from './offer.js';

/*
 * An offer without its right does not exist. It is taken out here, as the directory is read, so that
 * nothing which looks at offers needs to know of the policy.
 */

type Allows = (right: 'handle' | 'hear', route: string) => boolean;

/** What the nodes of `reader` may believe of a node. Those of one service may always talk. */
export function screenNode(
  policy: Policy,
  node: NodeDescription,
  reader?: string,
): NodeDescription {
  const { gateway, id, service, distance } = node;
  const isNamedRight = nameIn(gateway.id) === gateway.service && isSenderOf(service, id);
  if (!isNamedRight) return { ...node, offers: new Map(), barred: undefined };
  if (gateway.service === reader && service === reader) return node;
  const mayRelay = distance === 0 || policy.allows(gateway.service, 'relay', service);
  const allows: Allows = (right, route) =>
    mayRelay && (gateway.service === reader || policy.allows(gateway.service, right, route));
  return { ...node, ...screenOffers(node.offers, allows, node.barred) };
}

/** A departure does not say whether its service was behind a bridge, so any bridge's rights will do. */
export function screenDeparture(policy: Policy, departure: Departure, reader: string): Departure {
  const { service } = departure;
  if (service === reader) return departure;
  const holders = [service, ...policy.bridgesTo(service)];
  const allows: Allows = (right, route) =>
    holders.some((each) => policy.allows(each, right, route));
  return { ...departure, offers: screenOffers(departure.offers, allows).offers };
}

function screenOffers(
  given: ReadonlyMap<string, Offer>,
  allows: Allows,
  barredBefore?: ReadonlyMap<string, number>,
): Pick<NodeDescription, 'offers' | 'barred'> {
  const offers = new Map<string, Offer>();
  const barred = new Map(barredBefore);
  for (const [route, offer] of given) {
    const offered =
      (offer.traits & Trait.EventsOnly || isListenerRoute(route) ? 0 : Barred.handle) |
      (offer.traits & HEARS ? Barred.hear : 0);
    const allowed =
      (allows('handle', route) ? Barred.handle : 0) | (allows('hear', route) ? Barred.hear : 0);
    let { traits } = offer;
    if (!(allowed & Barred.handle))
      traits = (traits | Trait.EventsOnly) & ~(Trait.Answers | Trait.HasRivals);
    if (!(allowed & Barred.hear)) traits &= ~HEARS;
    if (offered & allowed) offers.set(route, { ...offer, traits });
    const hint = likelyRight(route, offer) === 'hear' ? Barred.mostLikelyHears : 0;
    if (offered & ~allowed)
      barred.set(route, (barred.get(route) ?? 0) | (offered & ~allowed) | hint);
  }
  return { offers, barred };
}
