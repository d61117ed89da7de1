import { Audience } from '../core/message/envelope.js';
import { KinoError, type KinoErrorCode } from '../core/message/kino-error.js';
import {
  hasWildcards,
  inPartition,
  quoted,
  routeName,
  listenerRoute,
} from '../core/message/route.js';
import { isReachable } from '../core/router/target.js';
import type { KinoNode } from './kino-node.js';
import type { CallOptions } from './message-options.js';

/** The routes among `routes` that no node within reach is known to handle. */
export function missingRoutes(
  { router }: KinoNode,
  routes: readonly string[],
  options: CallOptions,
): string[] {
  return routes
    .map((route) => inPartition(route, options.partition))
    .filter((route) => {
      const { to: service, node } = options;
      const { routes: table } = router;
      const known = table.get(route);
      // A handler that is `eventsOnly` counts too, since the caller may be about to emit.
      const targets = [
        ...known.targets,
        ...(hasWildcards(route) ? table.get(listenerRoute(route)).targets : []),
      ].filter(
        (target) =>
          (service ?? target.node.service) === target.node.service &&
          (node ?? target.node.id) === target.node.id,
      );
      const answering = table.resolve(known.unicast(service, node));
      return ![...targets, ...answering.targets].some(isReachable);
    });
}

export function waitForRoutes(
  node: KinoNode,
  routes: readonly string[],
  options: CallOptions & { timeoutMs: number },
): Promise<void> {
  const { router, signals, clock } = node.core;
  const { timeoutMs, signal } = options;
  return new Promise((resolve, reject) => {
    const stop = (): void => {
      timer.cancel();
      unwatch?.();
      router.onChange.delete(check);
    };
    const fail = (code: KinoErrorCode, why: string): void => {
      stop();
      const missing = missingRoutes(node, routes, options);
      const message = `No handler for ${missing.map(quoted).join(', ')}: ${why} ${router.directory.outage ?? ''}`;
      reject(
        new KinoError(code, message.trim(), { route: routeName(missing[0] ?? ''), node: node.id }),
      );
    };
    const cancel = (): void => fail('CANCELLED', 'the wait was cancelled.');
    const check = (): void => {
      if (missingRoutes(node, routes, options).length === 0) resolve(stop());
      else if (router.closure) fail('CLOSED', 'this node is closed.');
      else if (signal?.aborted) cancel();
    };
    const giveUp = (): void => {
      const selector = { service: options.to, node: options.node };
      const [need] = missingRoutes(node, routes, options).flatMap((route) => [
        ...router.permits.barring(route, { ...selector, audience: Audience.One }),
        ...router.permits.barringListeners(route, options),
      ]);
      const refusal = need ? router.access.refuse(need) : router.access.excluded();
      fail(
        refusal?.code ?? 'NO_ROUTE',
        refusal?.message ?? `none appeared within ${timeoutMs} ms.`,
      );
    };
    const timer = clock.after(timeoutMs, giveUp);
    const unwatch = signal && signals.watch(signal, cancel);
    router.onChange.add(check);
    check();
  });
}
