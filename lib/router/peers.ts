import type { PeerIdentity } from '../link/hello.js';
import { Link, type LinkEnd, type LinkOwner, type Traffic } from '../link/link.js';
import { TICK_MS } from '../link/liveness.js';
import { WindowBudget } from '../link/read-window.js';
import type { Reply } from '../message/envelope.js';
import { dialAddress } from '../network/address.js';
import type { Connection, Dialler } from '../network/network.js';
import { pipe } from '../network/pipe.js';
import type { PeerEvent } from '../observe/events.js';
import type { Monitor } from '../observe/monitor.js';
import type { Timer } from '../runtime/clock.js';
import type { Runtime } from '../runtime/runtime.js';
import { backoffMs, waitFor } from '../runtime/wait.js';
import { Account, type Outbox } from './outbox.js';

const REDIAL = { firstMs: 50, maxMs: 2_000 };
/** How long the last words on a link may take to be read. */
const FAREWELL_MS = 500;

/** Another node, or this one, across however many links it takes. */
export class Peer {
  /** The link that carries this node's messages. One at a time, to keep them in order. */
  link: Link | undefined;
  /** Why its last link closed. While this is set it gets no messages, and is dialled now and then. */
  problem: string | undefined;
  hasLeft = false;
  isWanted = false;
  failures = 0;
  redial: Timer | undefined;
  /** What `on(...)` last said about it. */
  reported: 'peerUp' | 'peerBusy' | undefined;

  /** `rank` is drawn by each node for itself, which spreads senders over the replicas of a bridge. */
  constructor(
    public identity: PeerIdentity,
    readonly rank: number,
  ) {}
}

/** What the router must hear about its peers. */
export interface PeerWatcher {
  isListed(id: string): boolean;
  /** The peer has said goodbye. */
  left(id: string): void;
  /** Waiting messages may now be able to move, or bound to fail. */
  changed(): void;
  progressed(): void;
}

export interface PeersParts {
  readonly runtime: Runtime;
  readonly identity: PeerIdentity;
  readonly limits: { readonly maxMessageBytes: number; readonly maxInboxBytes: number };
  readonly monitor: Monitor;
  readonly outbox: Outbox;
  readonly traffic: Traffic;
  readonly watcher: PeerWatcher;
}

/** The links of a node: it dials them, accepts them, ticks them, and redials those that it needs. */
export class Peers {
  /** Set once the node has a network. Until then it knows no peer but itself. */
  dialler: Dialler | undefined;
  readonly #parts: PeersParts;
  readonly #owner: LinkOwner;
  readonly #peers = new Map<string, Peer>();
  /** Every link that is not closed, with its unread replies. */
  readonly #links = new Map<Link, Account>();
  #ticker: Timer | undefined;
  #isClosed = false;

  constructor(parts: PeersParts) {
    this.#parts = parts;
    const { runtime, identity, limits, traffic, watcher } = parts;
    this.#owner = {
      ...traffic,
      runtime,
      identity,
      maxPayloadBytes: limits.maxMessageBytes,
      windows: new WindowBudget(limits.maxInboxBytes, traffic.inboxBytes),
      opened: (link) => this.#opened(link),
      changed: (link) => this.#changed(link),
      closed: (link, reason) => this.#closed(link, reason),
      progressed: (link) => {
        this.#countReplies(link);
        watcher.progressed();
      },
    };
  }

  links(): Link[] {
    return [...this.#links.keys()];
  }

  of(identity: PeerIdentity): Peer {
    let peer = this.#peers.get(identity.id);
    if (!peer)
      this.#peers.set(identity.id, (peer = new Peer(identity, this.#parts.runtime.random())));
    return peer;
  }

  /** What this node has seen of a peer for itself, if anything. */
  linkState(id: string): 'up' | 'down' | 'dialling' | undefined {
    const peer = this.#peers.get(id);
    if (peer?.link?.state === 'open') return 'up';
    if (peer?.problem !== undefined || peer?.hasLeft) return 'down';
    return peer?.link && 'dialling';
  }

  /** The peer's link, dialled if it has none. Throws if its address is malformed. */
  linkTo(peer: Peer): Link {
    if (peer.link) return peer.link;
    const { identity } = peer;
    const isSelf = identity.id === this.#parts.identity.id;
    const address = isSelf ? undefined : dialAddress(identity.address, `address of ${identity.id}`);
    const connect = (link: Link): Connection =>
      address
        ? this.dialler!.dial(address, link)
        : pipe(this.#parts.runtime.clock, link, (far) => this.accept(far, identity));
    return (peer.link = this.#add({ connect, isDialler: true, peer: identity }));
  }

  accept(connection: Connection, peer?: PeerIdentity): Link {
    const link = this.#add({ connect: () => connection, isDialler: false, peer });
    if (this.#isClosed) link.close('this node is closed');
    return link;
  }

  /** What the outbox holds in replies that `link`'s peer has not read. */
  accountOf(link: Link): Account | undefined {
    return this.#links.get(link);
  }

  reply(link: Link, reply: Reply): void {
    link.reply(reply);
    this.#countReplies(link);
  }

  /**
   * Sends at once what the links have written. Returns the bytes that their peers have not read,
   * or `undefined` if they have read everything.
   */
  flush(): number | undefined {
    const owing = this.links().filter(({ wire, isLocal }) => !isLocal && wire.owesDelivery);
    for (const { wire } of owing) wire.flush();
    if (owing.length === 0) return undefined;
    return owing.reduce(
      (sum, { wire }) => sum + wire.unreadMessageBytes + wire.unreadReplyBytes,
      0,
    );
  }

  /** Forgets the peers that have no link and that the directory no longer lists. */
  prune(): void {
    for (const [id, peer] of this.#peers) {
      if (peer.link || this.#parts.watcher.isListed(id)) continue;
      peer.redial?.cancel();
      this.#peers.delete(id);
    }
  }

  /**
   * Closing a socket says nothing of what it has sent, and Nest may end the process right after.
   * So each peer is asked to hang up, which shows that it has read everything.
   */
  async close(): Promise<void> {
    this.#isClosed = true;
    for (const { redial } of this.#peers.values()) redial?.cancel();
    const isParting = (link: Link): boolean => link.state === 'open' && !link.isLocal;
    for (const link of this.links().filter(isParting)) link.askToClose();
    await waitFor(this.#parts.runtime.clock, FAREWELL_MS, () => !this.links().some(isParting));
    for (const link of this.links()) link.close('this node closed');
    this.#ticker?.cancel();
  }

  #add(end: LinkEnd): Link {
    const link = new Link(this.#owner, end);
    this.#links.set(link, new Account());
    if (!link.isLocal && !this.#isClosed) this.#ticker ??= this.#tickLater();
    return link;
  }

  #tickLater(): Timer {
    return this.#parts.runtime.clock.after(TICK_MS, () => {
      const remote = this.links().filter((link) => !link.isLocal);
      this.#ticker = remote.length > 0 ? this.#tickLater() : undefined;
      for (const link of this.links()) link.tick();
    });
  }

  #countReplies(link: Link): void {
    const account = this.#links.get(link);
    if (!account) return;
    const { outbox } = this.#parts;
    outbox.add(account, link.wire.unreadReplyBytes - account.bytes);
    // Even refusals take room, and a peer that sends on without reading would pile them up.
    if (account.bytes > 2 * outbox.maxBytes + 64 * 1024 * 1024) {
      link.close('it sends requests and does not read their replies');
    }
  }

  #opened(link: Link): void {
    const peer = this.of(link.peer);
    peer.identity = link.peer;
    peer.link ??= link;
    if (peer.link === link) {
      peer.problem = undefined;
      peer.failures = 0;
      peer.redial?.cancel();
    }
    this.#parts.traffic.opened(link);
    this.#changed(link);
  }

  #changed(link: Link): void {
    const peer = this.of(link.peer);
    this.#noteLeaving(peer, link);
    const state = link.isBusy ? 'peerBusy' : 'peerUp';
    if (peer.link === link && link.state === 'open' && !link.isLocal && peer.reported !== state) {
      peer.reported = state;
      this.#parts.monitor.emit(state, eventOf(link.peer));
    }
    this.#parts.watcher.changed();
  }

  #noteLeaving(peer: Peer, link: Link): void {
    if (!link.isPeerLeaving) return;
    peer.hasLeft = true;
    this.#parts.watcher.left(peer.identity.id);
  }

  #closed(link: Link, reason: string): void {
    const { outbox, traffic, watcher, runtime } = this.#parts;
    const account = this.#links.get(link)!;
    this.#links.delete(link);
    if (account.bytes > 0 && !link.isPeerLeaving && !link.isLocal && !this.#isClosed) {
      const line = `Replies to ${link.peer.id} at ${link.peer.address} may be lost: ${reason}.`;
      runtime.log.warnSparingly('replies', line);
    }
    outbox.remove(account, account.bytes);

    const peer = this.#peers.get(link.peer.id);
    if (peer) this.#noteLeaving(peer, link);
    if (peer?.link === link) {
      peer.link = this.links().find((l) => l.peer.id === link.peer.id && l.state === 'open');
      peer.problem = peer.link ? undefined : reason;
      if (!peer.link && !this.#isClosed) this.#lost(peer, reason);
    }
    traffic.closed(link, reason);
    link.outbound.abandon(reason);
    watcher.changed();
  }

  #lost(peer: Peer, reason: string): void {
    const { monitor, runtime } = this.#parts;
    const { id, address } = peer.identity;
    if (peer.reported) {
      monitor.counters.peersLost++;
      monitor.emit('peerLost', { ...eventOf(peer.identity), reason });
    }
    peer.reported = undefined;
    if (peer.hasLeft || !peer.isWanted) {
      // It owed this node nothing, so a first message may dial it afresh.
      peer.problem = undefined;
      return;
    }
    if (peer.failures === 0) {
      runtime.log.warnSparingly(`peer ${id}`, `Lost ${id} at ${address}: ${reason}.`);
    }
    peer.redial?.cancel();
    const waitMs = backoffMs(peer.failures++, REDIAL, runtime.random);
    peer.redial = runtime.clock.after(waitMs, () => this.linkTo(peer));
  }
}

function eventOf({ id, service, address }: PeerIdentity): PeerEvent {
  return { node: id, service: service || undefined, address };
}
