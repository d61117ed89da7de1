import { parseChecked } from '../core/link/bytes.js';
import { Audience } from '../core/message/envelope.js';
import { Trait } from '../core/rendezvous/offer.js';
import { sharedTraits } from '../core/router/destination.js';
import type { IndirectTargets, Selector } from '../core/router/target.js';
import { count, oneOf, optional, shaped, text } from '../core/runtime/checks.js';

/*
 * How a sender reaches nodes behind a gateway: a bridge, or the thread pool of its own app. The name
 * of its channel tells the gateway where to pass the messages on to.
 */

/** Where a gateway is to pass a channel's messages on to. Each such channel has its own credit. */
export interface RelayRule extends Omit<Selector, 'failsFast'> {
  readonly route: string;
  /**
   * The gateway may use only nodes at a distance below this. It falls at each gateway, so no message
   * can loop.
   */
  readonly within: number;
}

const RELAY = '\u0003';

const checkRelayRule = shaped<RelayRule>({
  route: text,
  audience: oneOf(Audience.One, Audience.Service, Audience.Replica, Audience.All),
  service: optional(text),
  node: optional(text),
  within: count,
});

/** Throws a `ProtocolError` if the name is a malformed rule. */
export function relayRuleOf(channel: string): RelayRule | undefined {
  if (!channel.startsWith(RELAY)) return undefined;
  return parseChecked(channel.slice(1), 'a channel', checkRelayRule);
}

/** One target for each gateway, which then chooses among the nodes behind it. */
export const throughGateways: IndirectTargets = (route, { audience, service, node }, nodes) => {
  const rule: RelayRule = { route, audience, service, node, within: nodes[0]!.node.distance };
  const channelName = RELAY + JSON.stringify(rule);
  // The gateway may choose any of the nodes, so a second run is harmless only if it is for them all.
  const traitMask = sharedTraits(nodes) & Trait.Idempotent ? ~0 : ~Trait.Idempotent;
  const gateways = Array.from(
    new Map(nodes.map((each) => [each.peer, each])).values(),
    (target) => {
      const behind = nodes.filter(({ peer }) => peer === target.peer).map((each) => each.node.id);
      return { target, leadsTo: behind.toSorted().join() };
    },
  );
  return gateways.map(({ target, leadsTo }) => ({
    ...target,
    offer: { ...target.offer, traits: target.offer.traits & traitMask },
    channelName,
    // Two ways to one node would lose the order, so each sender keeps to one replica of a gateway.
    standsByFor: gateways
      .filter((other) => other.leadsTo === leadsTo && other.target.peer.rank > target.peer.rank)
      .map((other) => other.target.peer),
    channel: undefined,
    clearance: undefined,
  }));
};
