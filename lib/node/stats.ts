import { routeName } from '../core/message/route.js';
import type { KinoStats } from '../core/monitoring/events.js';
import type { Core } from '../core/plugin.js';
import type { NodeDescription } from '../core/rendezvous/offer.js';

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

export function statsOf({ nodeId, router, counters, inbox, calls, schedules }: Core): KinoStats {
  const { policy, credential } = router.access;
  const links = router.peers.links();
  const waiting = router.waiting
    .list()
    .map(({ destination: { route, service, node }, count: messages }) => ({
      route: routeName(route),
      service,
      node,
      messages,
    }));
  return {
    node: nodeId,
    pendingCalls: calls.size,
    scheduled: schedules.size,
    inbox: { messages: inbox.messages, bytes: inbox.bytes, streams: inbox.streams.open },
    outbox: {
      bytes: router.outbox.bytes,
      waiting: waiting.reduce((sum, { messages }) => sum + messages, 0),
    },
    waiting,
    channels: links.flatMap(({ sender, peer }) =>
      [...sender.channels()]
        .filter(({ load }) => load.messages > 0)
        .map((channel) => ({
          route: routeName(channel.route),
          node: peer.id,
          messages: channel.unfinished,
          bytes: channel.load.bytes,
          blocked: channel.isBlocked || router.blockages.has(channel),
        })),
    ),
    links: links
      .filter(({ isLocal }) => !isLocal)
      .map(({ peer, state, isBusy, sender, wire, path }) => ({
        node: peer.id,
        path: path?.name ?? 'zeromq',
        ...(path?.problem !== undefined && { pathProblem: path.problem }),
        state: isBusy ? 'busy' : state === 'open' ? 'open' : 'opening',
        unfinished: sender.load,
        unreadReplyBytes: wire.unreadReplyBytes,
      })),
    counters: { ...counters },
    ...(policy && { access: { serial: policy.serial, mode: policy.mode, key: credential?.key } }),
  };
}
