import type { Observer } from 'rxjs';
import { KinoNode, type KinoStatus } from '../node/kino-node.js';
import { settingsOf } from '../node/options.js';
import { Listeners } from '../observe/monitor.js';
import { flag, label } from '../runtime/checks.js';
import type { AppNode } from './app-node.js';
import {
  nestRuntime,
  PACKET_OPTION_CHECKS,
  packetOptionsOf,
  type ClientKinoOptions,
  type PacketOptions,
} from './options.js';

/** Where a client, and each view of it, gets its node. */
export interface ClientSource {
  readonly options: PacketOptions;
  readonly listeners: Listeners;
  /** The node, if it has been started. */
  readonly started: KinoNode | undefined;
  /** The node, started if need be. Messages wait in it until it has joined. */
  node(): KinoNode;
  close(): Promise<void>;
}

const ignore = (): void => {};

/** The app's node. `KinoModule` closes it, after every other module has had its turn to send. */
export function sharedSource(
  { node, options }: AppNode,
  status: Observer<KinoStatus>,
): ClientSource {
  node.status.subscribe(status);
  return {
    options,
    listeners: node.listeners,
    get started() {
      return node.isStarted ? node : undefined;
    },
    node() {
      // A failure to start reaches each call as its error.
      if (!node.isStarted) node.start().catch(ignore);
      return node;
    },
    close: async () => {},
  };
}

/** A node of the client's own. As with Nest's clients, a call after `close` connects again. */
export function ownSource(options: ClientKinoOptions, status: Observer<KinoStatus>): ClientSource {
  const settings = settingsOf(options, { ...PACKET_OPTION_CHECKS, to: label, receipt: flag });
  const listeners = new Listeners();
  let current: KinoNode | undefined;
  return {
    options: packetOptionsOf(options),
    listeners,
    get started() {
      return current?.isClosing ? undefined : current;
    },
    node() {
      if (current && !current.isClosing) return current;
      const node = (current = new KinoNode(settings, nestRuntime(), { listeners }));
      node.status.subscribe((value) => node === current && status.next(value));
      node.start().catch(ignore);
      return node;
    },
    close: async () => current?.close(),
  };
}
