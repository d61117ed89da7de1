import {
  hasWildcards,
  hears,
  isListenerRoute,
  patternOf,
  routeName,
} from '../../core/message/route.js';
import { listenerRoute, withoutPartition } from '../../core/message/route.js';
import { Listeners } from '../../core/monitoring/monitor.js';
import type { Runtime } from '../../core/runtime/runtime.js';
import { createNode, type NodeApi } from '../../node/node-api.js';
import type { Settings } from '../../node/options.js';
import { Gateway } from './gateway.js';

export interface BridgeSettings {
  /** The network that has the handlers. */
  readonly from: Settings;
  /** The network that gets to call them. */
  readonly to: Settings;
  /** Names, wildcards, and prefixes that end in `*`, `>` or a dot. */
  readonly routes: readonly string[];
}

/** A member of two networks, which offers some routes of one in the other. */
export class Bridge {
  /** What both of its nodes report. */
  readonly listeners = new Listeners();
  readonly near: NodeApi;
  readonly far: NodeApi;
  readonly #gateway: Gateway;

  constructor({ from, to, routes }: BridgeSettings, runtime: Runtime) {
    const { listeners } = this;
    this.near = createNode(to, runtime, { listeners });
    this.far = createNode(from, runtime, { listeners });
    this.near.inspector.otherSide = this.far.router.directory;
    this.far.inspector.otherSide = this.near.router.directory;
    this.#gateway = new Gateway({
      near: this.near,
      far: this.far,
      lets: filterOf(routes),
      keepsSender: true,
    });
  }

  async start(): Promise<void> {
    try {
      await this.far.start();
      await this.near.announce();
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  /** Takes no more messages, and waits for the answers to those that it has passed on. */
  drain(): Promise<void> {
    return this.near.drain();
  }

  async close(): Promise<void> {
    await this.near.close();
    this.#gateway.close();
    await this.far.close();
  }
}

/** A name means a pattern, or an identity in any version or in one; in any partition or in one. */
function filterOf(entries: readonly string[]): (route: string) => boolean {
  const names = new Set(entries);
  const prefixes = entries
    .filter((entry) => /[*>.]$/.test(entry))
    .map((entry) => entry.replace(/[*>]$/, ''));
  const wildcards = entries.filter(hasWildcards).map(listenerRoute);
  return (route) => {
    const pattern = patternOf(route);
    const spellings = [pattern, routeName(withoutPartition(route)), routeName(route)];
    // A wildcard crosses only if all that it can match does. So its words before the first `*` or `>`
    // must start with one of the prefixes.
    const fixed =
      isListenerRoute(route) && hasWildcards(pattern)
        ? pattern.replace(/(?<=^|\.)[*>](?:\..*)?$/s, '')
        : pattern;
    return (
      spellings.some((name) => names.has(name)) ||
      prefixes.some((prefix) => fixed.startsWith(prefix)) ||
      wildcards.some((wildcard) => !hasWildcards(pattern) && hears(wildcard, pattern))
    );
  };
}
