import { formatAddress } from '../core/network/address.js';
import { closeAtDisconnect } from '../core/network/cluster-worker.js';
import { listenInRange } from '../core/network/listen-in-range.js';
import type { Host, Listener } from '../core/network/network.js';
import { zmqNetwork } from '../core/network/zmq/zmq-network.js';
import type { Core } from '../core/plugin.js';
import type { Update } from '../core/rendezvous/protocol.js';
import type { Registration } from '../core/rendezvous/registration.js';
import { RendezvousClient } from '../core/rendezvous/rendezvous-client.js';
import type { Timer } from '../core/runtime/clock.js';
import { describeError } from '../core/runtime/log.js';
import { waitFor } from '../core/runtime/wait.js';
import { flushAtExit, reportUnsent, takeUnsent } from './exit-flush.js';
import type { Settings } from './options.js';
import { NoWayYet, place } from './placement.js';

/** How long start-up waits for a rendezvous that neither answers nor refuses. */
const PATIENCE_MS = 2_000;
const RETRY_MS = 500;
/** How much longer than a new rendezvous a node waits for the nodes that it knew to register. */
const DOUBT_MS = 3_000;

export interface MembershipParts extends Core {
  readonly settings: Settings;
  /** Its address is filled in here. */
  readonly identity: { readonly id: string; address: string };
  /** The registration to announce now. */
  registration(): Registration;
  statusChanged(isConnected: boolean): void;
  /** Drains and closes the whole node. */
  leave(): void;
}

/** The seam for how a node is known to others, and hears of them. */
export interface Presence {
  /** Rejects if the node cannot take part. */
  start(): Promise<void>;
  /** Sends the node's registration, if it has changed. */
  announce(registration: Registration): void;
  /** Resolves when the other nodes have been told of the latest registration, or cannot be. */
  settled(): Promise<void>;
  close(): Promise<void>;
}

/** A node's place in a network: its listening socket, and its registration at the rendezvous. */
export class Membership implements Presence {
  #listener: Listener | undefined;
  #client: RendezvousClient | undefined;
  #joining: Promise<void> | undefined;
  #retry: Timer | undefined;
  #doubt: Timer | undefined;
  #stopFlushingAtExit: (() => void) | undefined;
  #stopClosingAtDisconnect: (() => void) | undefined;
  #isConnected = false;
  #hasReportedLoss = false;
  #isClosed = false;

  constructor(private readonly parts: MembershipParts) {}

  /** Rejects if the options cannot work. A rendezvous that is down only makes it say so. */
  async start(): Promise<void> {
    const { settings, identity, log } = this.parts;
    const { network = zmqNetwork, secret, credential, peerTimeoutMs: timeoutMs } = settings;
    this.#stopClosingAtDisconnect = closeAtDisconnect(() => this.parts.leave());
    const attaching = network.attach({
      owner: identity.id,
      secrets: secret?.() ?? [],
      credential,
      timeoutMs,
      log,
      fastPath: settings.fastPath || undefined,
    });
    await (this.#joining = attaching.then((host) => this.#join(host)));
    await this.settled();
  }

  announce(registration: Registration): void {
    this.#client?.register(registration);
  }

  async settled(): Promise<void> {
    const isSettled = (): boolean => this.#isClosed || (this.#client?.isSettled ?? true);
    await waitFor(this.parts.clock, PATIENCE_MS, isSettled);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#isConnected = false;
    await this.#joining?.catch(() => {});
    this.#stopFlushingAtExit?.();
    this.#stopClosingAtDisconnect?.();
    this.#retry?.cancel();
    this.#stopDoubting();
    this.#client?.close();
    await this.#listener?.close();
  }

  async #join(host: Host): Promise<void> {
    const { settings, router, identity } = this.parts;
    const addresses = settings.rendezvous!;
    const where = addresses.map(formatAddress).join(', ');
    let placement;
    try {
      placement = await place(host, settings);
    } catch (error) {
      if (!(error instanceof NoWayYet)) throw error;
      if (!this.#retry) this.#lost(where, error.message);
      return this.#joinLater(host);
    }
    if (this.#isClosed) return;
    const { listen, advertise } = placement;
    this.#listener = await listenInRange(host, listen.host, listen.ports, (connection) =>
      router.peers.accept(connection),
    );
    if (this.#isClosed) return;
    identity.address = formatAddress({
      ...advertise,
      port: advertise.port || this.#listener.address.port,
    });
    router.peers.dialler = host;
    if (!settings.network) {
      this.#stopFlushingAtExit = flushAtExit(() => {
        host.prepareForExit?.();
        this.parts.monitor.isExiting = true;
        reportUnsent(this.parts, 'The process', takeUnsent(this.parts));
        this.parts.log.close();
        return router.peers.flush();
      });
    }
    router.directory.outage = `The rendezvous at ${where} has not answered.`;
    this.#client = new RendezvousClient(
      {
        addresses,
        host,
        runtime: this.parts,
        access: router.access,
        listener: {
          connected: (address) => this.#connected(address),
          lost: (address, reason) => this.#lost(address, reason),
          updated: (update) => this.#updated(update),
          excluded: (reason) => {
            router.access.exclusion = `The rendezvous does not admit this node, since ${reason}.`;
            router.reconsider();
          },
        },
      },
      this.parts.registration(),
    );
  }

  /** The app is running by now, so a failure that would have stopped its start-up is retried instead. */
  #joinLater(host: Host): void {
    const { clock, log } = this.parts;
    if (this.#isClosed) return;
    this.#retry = clock.after(RETRY_MS, () => {
      this.#joining = this.#join(host).catch((error) => {
        log.warnSparingly('join', `${describeError(error)} This node keeps trying.`);
        this.#joinLater(host);
      });
    });
  }

  #updated(update: Update): void {
    const { router, clock, settings } = this.parts;
    if (update.isSnapshot) this.#stopDoubting();
    router.directory.apply(update);
    router.reconsider();
    if (!update.isComplete) return;
    this.#doubt ??= clock.after(Math.min(DOUBT_MS, settings.peerTimeoutMs), () => {
      router.directory.doubtUnheard((node) => router.peers.linkTo(router.peers.of(node)));
      router.reconsider();
    });
  }

  #stopDoubting(): void {
    this.#doubt?.cancel();
    this.#doubt = undefined;
  }

  #connected(address: string): void {
    const { log, monitor, identity, router } = this.parts;
    this.#isConnected = true;
    router.directory.outage = router.access.exclusion = undefined;
    log.info(`Joined the rendezvous at ${address} as ${identity.id} (${identity.address})`);
    monitor.emit('rendezvousConnected', { address });
    this.parts.statusChanged(true);
  }

  #lost(address: string, reason: string): void {
    const { log, monitor, router } = this.parts;
    const isNews = this.#isConnected || !this.#hasReportedLoss;
    router.directory.outage = `Cannot reach the rendezvous at ${address}: ${reason}.`;
    const { exclusion } = router.access;
    const hint = reason.includes('lacks the key')
      ? ' If the rendezvous has a new key, issue this credential again.'
      : '';
    if (exclusion?.includes(reason)) log.error(`${exclusion} It keeps trying.`);
    else if (!router.balancer.isLeaving)
      log.warn(
        `${router.directory.outage} Known routes keep working, and this node keeps trying.${hint}`,
      );
    this.#isConnected = false;
    this.#hasReportedLoss = true;
    this.#stopDoubting();
    if (!isNews) return;
    monitor.emit('rendezvousLost', { address, reason });
    this.parts.statusChanged(false);
  }
}
