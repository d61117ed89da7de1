import { KinoError } from '../../core/message/kino-error.js';
import {
  isTypedRoute,
  patternOf,
  quoted,
  routeName,
  withoutPartition,
} from '../../core/message/route.js';
import type { NodeDescription } from '../../core/rendezvous/offer.js';
import { waitFor } from '../../core/runtime/wait.js';
import type { CallOptions } from '../../node/message-options.js';
import type { NodeApi } from '../../node/node-api.js';
import { lookUp, wantedBy, withBarred } from '../messages/route-lookup.js';
import { hasVersion, typedRouteNamed } from '../messages/typed-names.js';

const MAX_REMEMBERED = 1_024;

/**
 * Finds the routes that the app's names stand for, as the command line does. But a bare name never means another
 * version than 1, or a deploy of its handler would pass the app's old payloads off as the new version.
 */
export class RouteNames {
  readonly #known = new Map<string, string>();
  #nodes: readonly NodeDescription[] | undefined;

  constructor(private readonly node: NodeApi) {
    node.router.onChange.add(() => {
      this.#known.clear();
      this.#nodes = undefined;
    });
  }

  known(name: string, isEvent: boolean, options: CallOptions): string | undefined {
    return this.#known.get(keyOf(name, isEvent, options));
  }

  /** A request waits for a handler to appear, and an event only for the directory. */
  async find(name: string, isEvent: boolean, options: CallOptions): Promise<string> {
    const { settings, runtime, router } = this.node;
    let found = this.#lookUp(name, isEvent, options);
    let lookedAt = this.#nodes;
    const isSettled = (): boolean => {
      if (lookedAt !== this.#nodes) found = this.#lookUp(name, isEvent, options);
      lookedAt = this.#nodes;
      return typeof found === 'string' || (isEvent && router.directory.isComplete);
    };
    await waitFor(
      runtime.clock,
      Math.min(settings.routeTimeoutMs, options.timeoutMs ?? Infinity),
      isSettled,
    );
    if (typeof found === 'string') {
      if (this.#known.size >= MAX_REMEMBERED) this.#known.clear();
      if (lookedAt === this.#nodes) this.#known.set(keyOf(name, isEvent, options), found);
      return found;
    }
    const { outage } = router.directory;
    if (!isEvent) throw outage ? new KinoError('UNAVAILABLE', outage) : found;
    // The router makes a dead letter of an event that nobody hears.
    const wanted = wantedBy(name, true, []);
    return wanted.mayBeTyped && hasVersion(name) ? typedRouteNamed(name) : wanted.name;
  }

  #lookUp(name: string, isEvent: boolean, options: CallOptions): string | KinoError {
    const nodes = (this.#nodes ??= this.#everyNode());
    const wanted = wantedBy(name, isEvent, nodes);
    const isOtherVersion = (route: string): boolean =>
      isTypedRoute(route) &&
      patternOf(route) === name &&
      routeName(withoutPartition(route)) !== `${name}@1`;
    const without = nodes.map((node) => ({
      ...node,
      offers: new Map([...node.offers].filter(([route]) => !isOtherVersion(route))),
    }));
    const found = lookUp(wanted, options, without);
    const other = nodes.flatMap(({ offers }) => [...offers.keys()]).find(isOtherVersion);
    if (typeof found === 'string' || !other || !wanted.mayBeTyped) return found;
    const message = `"${name}" means version 1, and the network has ${quoted(other)}. Name the version that the app sends.`;
    throw new KinoError('NO_ROUTE', message, { route: name });
  }

  /** A service that is restarting counts too, since events are kept for it. */
  #everyNode(): NodeDescription[] {
    const { directory } = this.node.router;
    const away = directory
      .departed()
      .map(({ service, offers }) => ({ ...directory.self, service, offers }));
    return [...directory.others().map(withBarred), ...away];
  }
}

function keyOf(name: string, isEvent: boolean, { to, partition }: CallOptions): string {
  return `${isEvent}\n${to}\n${partition}\n${name}`;
}
