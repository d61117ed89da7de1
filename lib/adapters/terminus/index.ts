import { Inject, Injectable, Optional } from '@nestjs/common';
import { HealthIndicatorService, type HealthIndicatorResult } from '@nestjs/terminus';
import { routeName } from '../../core/message/route.js';
import { isReachable } from '../../core/router/target.js';
import { waitFor } from '../../core/runtime/wait.js';
import type { KinoNode } from '../../node/kino-node.js';
import type { CallOptions } from '../../node/message-options.js';
import { missingRoutes } from '../../node/wait-for-routes.js';
import { boundToItself } from '../nest/behind-proxies.js';
import { ClientKino } from '../nest/client-kino.js';
import { routeOf } from '../nest/patterns.js';

/** Short enough for a probe's usual timeout of a second. A slower dial counts at the next check. */
const DIAL_MS = 500;

export interface KinoHealthOptions {
  /** The patterns and message classes that this app cannot work without. */
  routes?: readonly unknown[];
  /** The client to ask, whose call options such as `to` apply. Default: that of `KinoModule`. */
  client?: ClientKino;
}

/** A Terminus health indicator. List it in the `providers` of a module that imports `TerminusModule`. */
@Injectable()
export class KinoHealthIndicator {
  readonly #indicators: HealthIndicatorService;
  readonly #client: ClientKino | undefined;

  constructor(
    @Inject(HealthIndicatorService) indicators: HealthIndicatorService,
    @Optional() @Inject(ClientKino) client?: ClientKino,
  ) {
    this.#indicators = indicators;
    this.#client = client;
    boundToItself(this);
  }

  /**
   * Down when one of `routes` has no handler that can be reached, when the service that the client
   * sends `to` is absent, or when the node is draining. An outage of the rendezvous is only
   * mentioned, since known routes keep working.
   */
  async check<const Key extends string>(
    key: Key,
    { routes = [], client = this.#client }: KinoHealthOptions = {},
  ): Promise<HealthIndicatorResult<Key>> {
    if (!client)
      throw new Error(
        'KinoHealthIndicator needs KinoModule, or a ClientKino as the option "client".',
      );
    const indicator = this.#indicators.check(key);
    const { node, callOptions } = ClientKino.internalsOf(client);
    await node.start();
    const rendezvous = node.settings.rendezvous && {
      rendezvous: node.router.directory.outage ? 'unreachable' : 'connected',
    };
    if (node.isDraining)
      return indicator.down({ message: 'The node is draining.', draining: true });
    if (node.router.directory.outage) await dialCandidates(node, routes.map(routeOf), callOptions);
    const missing = missingRoutes(node, routes.map(routeOf), callOptions).map(routeName);
    if (missing.length > 0) {
      const message = `No handler for ${missing.join(', ')}.`;
      return indicator.down({ message, missingRoutes: missing, ...rendezvous });
    }
    const target = callOptions.node ?? callOptions.to;
    if (target === undefined || isWithinReach(node, callOptions))
      return indicator.up({ ...rendezvous });
    const message = `"${target}" is absent, or handles nothing.`;
    return indicator.down({ message, missingTarget: target, ...rendezvous });
  }
}

/** While the rendezvous is down nobody says that a node has gone, so only a link to it can tell. */
async function dialCandidates(
  { router, runtime }: KinoNode,
  routes: readonly string[],
  { to, node }: CallOptions,
): Promise<void> {
  const peers = router.directory
    .others()
    .filter(
      ({ id, service, offers }) =>
        id === node || service === to || routes.some((route) => offers.has(route)),
    )
    .map(({ gateway }) => router.peers.of(gateway));
  // Only the loss of a link that is in use makes its peer unreachable.
  for (const peer of peers.filter(({ state }) => state === 'idle' || state === 'connected'))
    router.peers.linkTo(peer).sender.isUsed = true;
  await waitFor(runtime.clock, DIAL_MS, () => peers.every(({ state }) => state !== 'dialling'));
}

/** Whether the service or node that a client is limited to has some handler that can be reached. */
function isWithinReach({ router }: KinoNode, { to, node }: CallOptions): boolean {
  const { directory, routes } = router;
  return [directory.self, ...directory.others()]
    .filter(({ id, service }) => (to ?? service) === service && (node ?? id) === id)
    .some(({ id, offers }) =>
      [...offers.keys()].some((route) =>
        routes.get(route).targets.some((target) => target.node.id === id && isReachable(target)),
      ),
    );
}
