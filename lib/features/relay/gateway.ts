import type { Handler, JobControl } from '../../core/actors/handler.js';
import { KinoError } from '../../core/message/kino-error.js';
import { hears, matchesWildcard, quoted } from '../../core/message/route.js';
import type { NodeDescription, Offer } from '../../core/rendezvous/offer.js';
import type { Timer } from '../../core/runtime/clock.js';
import { describeError } from '../../core/runtime/log.js';
import { relayRuleOf, type RelayRule } from '../../node/gateway-channel.js';
import type { NodeApi } from '../../node/node-api.js';
import { Relay } from './relay.js';

/**
 * The most bridges in a row. Without this limit, bridges that form a ring would keep offering each
 * other a route whose handler has gone.
 */
const MAX_DISTANCE = 8;
/** Changes in the far network are passed on at most this often. */
const GATHER_MS = 20;
const MAX_CACHED_RULES = 10_000;

export interface GatewayParts {
  /** Where the callers are, and where the handlers are. They run on one clock. */
  readonly near: NodeApi;
  readonly far: NodeApi;
  /** Nothing but the routes that pass this is offered or relayed. */
  lets(route: string): boolean;
  readonly keepsSender: boolean;
}

/**
 * Makes one node offer the handlers that another can reach, and relay to them.
 *
 * It lists the far nodes under their own ids and services, one step further away. So senders treat
 * them as any others: an event gets one copy for each service, by the shortest way, however many
 * bridges lead there.
 */
export class Gateway {
  readonly #parts: GatewayParts;
  readonly #relay: Relay;
  readonly #handlers = new Map<string, Handler>();
  /**
   * The nodes of the near network, which must not be offered back to it. A bridge in the other
   * direction lists them in the far network, and does so for a moment after they have left.
   */
  #natives = new Set<string>();
  #gathering: Timer | undefined;

  constructor(parts: GatewayParts) {
    const { near, far, keepsSender } = (this.#parts = parts);
    const relaying = {
      revision: 0,
      nodes: () => this.#beyond(),
      handlerOf: (channel: string) => this.#handlerOf(channel),
    };
    const giveBack = (job: JobControl, error: KinoError): boolean => {
      // A sender stops using an offer whose message was returned, until the gateway's registration changes.
      // So the registration must change, even if the route comes back at once.
      relaying.revision++;
      this.#changed();
      return job.giveBack(error);
    };
    this.#relay = new Relay(near, far, { keepsSender, isBridge: keepsSender, giveBack });
    near.relay(relaying);
    for (const node of [near, far]) node.router.onChange.add(this.#changed);
  }

  close(): void {
    const { near, far } = this.#parts;
    for (const node of [near, far]) node.router.onChange.delete(this.#changed);
    this.#gathering?.cancel();
  }

  readonly #changed = (): void => {
    const { near } = this.#parts;
    this.#gathering ??= near.runtime.clock.after(GATHER_MS, () => {
      this.#gathering = undefined;
      try {
        near.reannounce();
      } catch (error) {
        near.runtime.log.warnSparingly(
          'gateway',
          `Cannot offer the relayed routes: ${describeError(error)}`,
        );
      }
    });
  };

  #beyond(): NodeDescription[] {
    const { near, far, lets } = this.#parts;
    const { threshold, maxMessageBytes } = near.settings;
    const { directory, routes, peers } = far.router;
    const nodes = [directory.self, ...directory.others()];
    this.#natives = new Set(
      nodes
        .map(({ id }) => id)
        .filter((id) => this.#natives.has(id) || near.router.directory.has(id)),
    );

    const seen = new Set<string>();
    return nodes
      .filter(({ id, distance }) => !this.#natives.has(id) && distance < MAX_DISTANCE)
      .toSorted((a, b) => a.distance - b.distance)
      .map((node) => {
        const offers = new Map<string, Offer>();
        for (const [route, offer] of node.offers) {
          const way = `${node.id}\n${route}`;
          if (!lets(route) || seen.has(way) || !routes.stands(node, offer)) continue;
          offers.set(route, { traits: offer.traits, threshold });
          seen.add(way);
        }
        return {
          ...node,
          offers,
          barred: new Map([...(node.barred ?? [])].filter(([route]) => lets(route))),
          // A node that this gateway cannot reach is listed one step further, so senders prefer
          // another bridge.
          distance: node.distance + (peers.linkState(node.gateway.id) === 'down' ? 2 : 1),
          maxMessageBytes: Math.min(node.maxMessageBytes, maxMessageBytes),
        };
      })
      .filter(({ offers, barred }) => offers.size + barred.size > 0);
  }

  #handlerOf(channel: string): Handler | undefined {
    let handler = this.#handlers.get(channel);
    if (handler) return handler;
    const rule = relayRuleOf(channel);
    if (!rule || !this.#parts.lets(rule.route)) return undefined;
    if (this.#handlers.size >= MAX_CACHED_RULES) this.#handlers.clear();
    this.#handlers.set(channel, (handler = this.#handlerFor(rule)));
    return handler;
  }

  #handlerFor(rule: RelayRule): Handler {
    const { near, far, lets } = this.#parts;
    const { routes, directory } = far.router;
    // A gateway does not wait for a handler to appear, since its sender may know another way.
    const selector = { ...rule, failsFast: true };
    // A caller may not `expect` a message that the far network handles and does not share. The
    // message would go to the caller in place of its handler, which would leak it and end the flow.
    const isPrivateStep = (route: string): boolean =>
      !lets(route) && directory.offering(route).length > 0;
    // Nor may a flow bring one along as an undo message, which the far network would then send. One
    // that is only bridged there from the caller's own network is no secret from the caller.
    const isPrivateUndo = (route: string): boolean =>
      isPrivateStep(route) &&
      (directory.offering(route).some(({ distance }) => distance === 0) ||
        near.router.directory.offering(route).length === 0);
    return {
      route: rule.route,
      kind: 'message',
      ignoresKeys: true,
      options: {},
      gates: [],
      prepare: (job) => {
        const { route, replyTo, undo = [] } = job.envelope;
        const barred =
          route === rule.route || hears(rule.route, route) || matchesWildcard(rule.route, route)
            ? (replyTo?.callback.expect.find(isPrivateStep) ??
              undo.map((each) => each.route).find(isPrivateUndo))
            : route;
        if (barred === undefined)
          return this.#relay.prepare(job, [routes.get(rule.route).destination(selector)]);
        const error = new KinoError('NO_ROUTE', `${quoted(barred)} does not cross this bridge.`);
        return { start: () => job.reject(error) };
      },
    };
  }
}
