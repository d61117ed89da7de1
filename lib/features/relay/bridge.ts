import { filterOf } from '../../core/message/route-filter.js';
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
