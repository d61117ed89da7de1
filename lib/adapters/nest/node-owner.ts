import { ReplaySubject } from 'rxjs';
import { Listeners } from '../../core/monitoring/monitor.js';
import type { Check } from '../../core/runtime/checks.js';
import { KinoNode, type KinoStatus, type NodeExtras } from '../../node/kino-node.js';
import { settingsOf, type Settings } from '../../node/options.js';
import { nestRuntime, PACKET_OPTION_CHECKS, packetOptionsOf } from './options.js';
import type { ClientKinoOptions, PacketOptions } from './options.js';

export interface Ownership extends NodeExtras {
  /** The checks of options that only this owner has. */
  readonly checks?: Record<string, Check<unknown>>;
  /** Whether a call after `close` gets a new node, as a call through Nest's clients reconnects. */
  readonly reopens?: boolean;
}

/** Makes a node from an app's options when it is first needed. A server, a client or an app has one. */
export class NodeOwner {
  readonly options: PacketOptions;
  /** The listeners and the status outlast any one node, since a client can reconnect. */
  readonly listeners = new Listeners();
  readonly status = new ReplaySubject<KinoStatus>(1);
  /** The node that `activate` last returned. */
  active: KinoNode | undefined;
  readonly #settings: Settings;
  readonly #ownership: Ownership;
  #node: KinoNode | undefined;
  #isClosed = false;

  constructor(options: ClientKinoOptions, ownership: Ownership = {}) {
    this.#settings = settingsOf(options, { ...PACKET_OPTION_CHECKS, ...ownership.checks });
    this.#ownership = ownership;
    this.options = packetOptionsOf(options);
  }

  /** The latest node, which may be closed. Asking for it starts nothing. */
  get node(): KinoNode {
    return (this.#node ??= this.#create());
  }

  /** The node, if it has been started and can still be used. */
  get started(): KinoNode | undefined {
    const node = this.#node;
    return node?.isStarted && !(node.isClosing && this.#ownership.reopens) ? node : undefined;
  }

  get isClosed(): boolean {
    return this.#isClosed;
  }

  /** The node, started if need be. Messages wait in it until it has joined. */
  activate(): KinoNode {
    if (this.node.isClosing && this.#ownership.reopens) this.#node = this.#create();
    this.#isClosed = false;
    // A failure to start reaches each call as its error.
    if (!this.node.isStarted) this.node.start().catch(() => {});
    return (this.active = this.node);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#node?.close();
  }

  #create(): KinoNode {
    const node = new KinoNode(this.#settings, nestRuntime(), {
      ...this.#ownership,
      listeners: this.listeners,
    });
    node.status.subscribe((status) => node === this.#node && this.status.next(status));
    return node;
  }
}
