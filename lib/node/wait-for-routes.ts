import type { CallOptions } from '../message/call-options.js';

import { KinoError, type KinoErrorCode } from '../message/kino-error.js';
import { hasWildcards, inPartition, quoted, routeName, tapOn } from '../message/route.js';
import { isReachable } from '../router/chooser.js';
import type { Post } from '../router/post.js';

/** The routes among `routes` that no node within reach is known to handle. */
export function missingRoutes(
  post: Post,
  routes: readonly string[],
  options: CallOptions,
): string[] {
  return routes
    .map((route) => inPartition(route, options.partition))
    .filter((route) => {
      const { local, remote } = post.router.routes
        .get(hasWildcards(route) ? tapOn(route) : route)
        .unicast(options.to, options.node);
      return !local && !remote.some(isReachable);
    });
}

export function waitForRoutes(
  post: Post,
  routes: readonly string[],
  options: CallOptions & { timeoutMs: number },
): Promise<void> {
  const { router, clock, signals } = post;
  const { timeoutMs, signal } = options;
  return new Promise((resolve, reject) => {
    const stop = (): void => {
      timer.cancel();
      unwatch?.();
      router.onChange.delete(check);
    };
    const fail = (code: KinoErrorCode, why: string): void => {
      stop();
      const missing = missingRoutes(post, routes, options);
      const message = `No handler for ${missing.map(quoted).join(', ')}: ${why} ${router.outage ?? ''}`;
      reject(
        new KinoError(code, message.trim(), { route: routeName(missing[0] ?? ''), node: post.id }),
      );
    };
    const cancel = (): void => fail('CANCELLED', 'the wait was cancelled.');
    const check = (): void => {
      if (missingRoutes(post, routes, options).length === 0) resolve(stop());
      else if (post.isClosed) fail('CLOSED', 'this node is closed.');
      else if (signal?.aborted) cancel();
    };
    const timer = clock.after(timeoutMs, () =>
      fail('NO_ROUTE', `none appeared within ${timeoutMs} ms.`),
    );
    const unwatch = signal && signals.watch(signal, cancel);
    router.onChange.add(check);
    check();
  });
}
