import type { Inbox } from '../actors/inbox.js';
import type { Calls } from '../hub/calls.js';
import type { Schedules } from '../hub/schedules.js';
import { routeName } from '../message/route.js';
import type { KinoStats } from '../observe/events.js';
import type { NodeDescription } from '../rendezvous/offer.js';
import { routeOfChannel } from '../router/selector.js';

/** One node of the network, as `nodes()` lists it. */
export interface NodeInfo {
  readonly id: string;
  readonly service: string | undefined;
  /** Empty in a network of one. */
  readonly address: string;
  /** Its patterns, and its typed routes as `identity@version`. */
  readonly routes: string[];
  /** For a node of another network, the id of the bridge to it. `address` is then the bridge's. */
  readonly via?: string;
}

/** A node that several bridges lead to is listed once, with all that they offer of it. */
export function listNodes(nodes: readonly NodeDescription[]): NodeInfo[] {
  const byId = new Map<string, NodeInfo>();
  for (const { id, service, gateway, distance, offers } of nodes.toSorted(
    (a, b) => a.distance - b.distance,
  )) {
    const known = byId.get(id);
    const routes = [
      ...new Set([...(known?.routes ?? []), ...Array.from(offers.keys(), routeName)]),
    ];
    const way = { address: gateway.address, ...(distance > 0 && { via: gateway.id }) };
    byId.set(id, { id, service: service || undefined, ...way, ...known, routes });
  }
  return [...byId.values()];
}

export function statsOf({
  inbox,
  calls,
  schedules,
}: {
  inbox: Inbox;
  calls: Calls;
  schedules: Schedules;
}): KinoStats {
  const { id, router, monitor } = calls.post;
  const links = router.peers.links();
  const waiting = router.waiting().map(({ route, service, node, waiting: messages }) => ({
    route: routeName(route.name),
    service,
    node,
    messages,
  }));
  return {
    node: id,
    pendingCalls: calls.size,
    scheduled: schedules.size,
    inbox: { messages: inbox.messages, bytes: inbox.bytes, streams: inbox.streams },
    outbox: {
      bytes: router.outbox.bytes,
      waiting: waiting.reduce((sum, { messages }) => sum + messages, 0),
    },
    waiting,
    channels: links.flatMap(({ outbound, peer }) =>
      [...outbound.channels()]
        .filter(({ load }) => load.messages > 0)
        .map((channel) => ({
          route: routeName(routeOfChannel(channel.route)),
          node: peer.id,
          messages: channel.load.messages,
          bytes: channel.load.bytes,
          blocked: channel.isBlocked || router.blockages.has(channel),
        })),
    ),
    links: links
      .filter(({ isLocal }) => !isLocal)
      .map(({ peer, state, isBusy, outbound, wire }) => ({
        node: peer.id,
        state: isBusy ? 'busy' : state === 'open' ? 'open' : 'opening',
        unfinished: outbound.load,
        unreadReplyBytes: wire.unreadReplyBytes,
      })),
    counters: { ...monitor.counters },
  };
}
