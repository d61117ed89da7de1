import type { Access } from '../access/access.js';
import type { PeerIdentity } from '../link/hello.js';
import {
  Link,
  type DeliverySink,
  type LinkEnd,
  type LinkObserver,
  type LinkParts,
  type ReplySink,
} from '../link/link.js';
import { TICK_MS } from '../link/liveness.js';
import { WindowBudget } from '../link/read-window.js';
import type { Callback } from '../message/envelope.js';
import type { Basics } from '../monitoring/basics.js';
import type { PeerEvent } from '../monitoring/events.js';
import { dialAddress } from '../network/address.js';
import type { Connection, Dialler } from '../network/network.js';
import { pipe } from '../network/pipe.js';
import type { Registration } from '../rendezvous/registration.js';
import type { Timer } from '../runtime/clock.js';
import { backoffMs, waitFor } from '../runtime/wait.js';
import { Peer } from './peer.js';

const REDIAL = { firstMs: 50, maxMs: 2_000 };
/** How long a peer has to read the last frames of a node that closes. */
const FAREWELL_MS = 500;

export interface PeersParts
  extends Basics, Pick<LinkParts, 'identity' | 'outbox' | 'router' | 'plugins'> {
  readonly access: Access;
  listed(id: string): Registration | undefined;
  /** The peer with this id has said goodbye. */
  onGoodbye(id: string): void;
  /** A peer has changed, so that waiting copies may now be able to move, or be bound to fail. */
  onChange(): void;
}

/** The links of a node: it dials them, accepts them, ticks them, and redials those that it needs. */
export class Peers implements LinkObserver {
  /** Set once the node has a network. Until then it knows no peer but itself. */
  dialler: Dialler | undefined;
  readonly #peers = new Map<string, Peer>();
  /** Every link that is not closed. */
  readonly #links = new Set<Link>();
  #linkParts!: LinkParts;
  #ticker: Timer | undefined;
  #isClosed = false;

  constructor(private readonly parts: PeersParts) {}

  /**
   * Says where messages and replies go. The inbox and the calls need the router, so they cannot be
   * given to the constructor.
   */
  deliverTo(inbox: DeliverySink, calls: ReplySink): void {
    const { maxInboxBytes, maxMessageBytes: maxPayloadBytes } = this.parts.limits;
    const windows = new WindowBudget(maxInboxBytes, () => inbox.bytes);
    this.#linkParts = { ...this.parts, maxPayloadBytes, windows, inbox, calls, peers: this };
  }

  links(): Link[] {
    return [...this.#links];
  }

  of(identity: PeerIdentity): Peer {
    let peer = this.#peers.get(identity.id);
    if (!peer) {
      peer = new Peer(identity, this.parts.random());
      this.#peers.set(identity.id, peer);
    }
    return peer;
  }

  /** Whether this node's own link to the peer is up or down, if it knows. */
  linkState(id: string): 'up' | 'down' | 'dialling' | undefined {
    const peer = this.#peers.get(id);
    if (!peer || peer.state === 'idle') return undefined;
    if (peer.link?.state === 'open') return 'up';
    return peer.state === 'dialling' ? 'dialling' : 'down';
  }

  /** The peer's link, dialled if it has none. Throws if its address is malformed. */
  linkTo(peer: Peer): Link {
    if (peer.link) return peer.link;
    const { identity } = peer;
    const isSelf = identity.id === this.parts.identity.id;
    const { access } = this.parts;
    // Under a policy, the rendezvous's word on where a node is counts for more than that of any peer.
    const listed = access.policy && this.parts.listed(identity.id);
    const address = isSelf
      ? undefined
      : dialAddress((listed ?? identity).address, `address of ${identity.id}`);
    const connect = (link: Link): Connection =>
      address
        ? this.dialler!.dial(address, link, access.keysOf(identity.id, listed?.nodes[0]?.key))
        : pipe(this.parts.clock, link, (far) => this.accept(far, identity));
    const link = this.#add({ connect, isDialler: true, peer: identity });
    peer.dialled(link);
    return link;
  }

  /** A link to the caller of a flow, unless that cannot be dialled or this node has closed. */
  linkToCaller({ node, address }: Callback): Link | undefined {
    const canDial =
      node === this.parts.identity.id || (address !== '' && this.dialler !== undefined);
    if (this.#isClosed || !canDial) return undefined;
    return this.linkTo(this.of({ id: node, service: '', address }));
  }

  accept(connection: Connection, peer?: PeerIdentity): Link {
    const link = this.#add({ connect: () => connection, isDialler: false, peer });
    if (this.#isClosed) link.close('this node is closed');
    return link;
  }

  /**
   * Sends at once what the links have written. Returns the bytes that their peers have not read, or
   * `undefined` if they have read everything.
   */
  flush(): number | undefined {
    const wires = this.links().flatMap(({ wire, isLocal }) =>
      !isLocal && wire.owesDelivery ? wire : [],
    );
    for (const wire of wires) wire.flush();
    if (wires.length === 0) return undefined;
    return wires.reduce((sum, wire) => sum + wire.unreadMessageBytes + wire.unreadReplyBytes, 0);
  }

  /** The policy has changed. Links that it does not allow close, and what is not written is placed anew. */
  review(): void {
    for (const link of this.links()) {
      const refusal = link.state === 'open' ? link.refusalOf(link.peer) : undefined;
      if (refusal) link.close(refusal);
      else link.sender.recall();
    }
  }

  /** Forgets the peers that have no link and are not listed any more. */
  prune(isListed: (id: string) => boolean): void {
    for (const [id, peer] of this.#peers) {
      if (peer.link || isListed(id)) continue;
      peer.stopRedialling();
      this.#peers.delete(id);
    }
  }

  /**
   * Closing a socket says nothing of what it has sent, and Nest may end the process right after.
   * So each peer is asked to hang up, which shows that it has read everything.
   */
  async close(): Promise<void> {
    this.#isClosed = true;
    for (const peer of this.#peers.values()) peer.stopRedialling();
    const isParting = (link: Link): boolean => link.state === 'open' && !link.isLocal;
    for (const link of this.links().filter(isParting)) link.askToClose();
    await waitFor(this.parts.clock, FAREWELL_MS, () => !this.links().some(isParting));
    for (const link of this.links()) link.close('this node closed');
    this.#ticker?.cancel();
  }

  opened(link: Link): void {
    const peer = this.of(link.peer);
    peer.identity = link.peer;
    if ((peer.link ?? link) === link) peer.connected(link);
    this.#linkParts.inbox.opened(link);
    this.busyChanged(link);
  }

  busyChanged(link: Link): void {
    if (this.#peers.get(link.peer.id)?.link === link && link.state === 'open' && !link.isLocal) {
      this.parts.monitor.emit(link.isBusy ? 'peerBusy' : 'peerUp', eventOf(link.peer));
    }
    this.parts.onChange();
  }

  changed(link: Link): void {
    this.#noteGoodbye(link);
    this.parts.onChange();
  }

  closed(link: Link, reason: string): void {
    const { inbox, calls, log } = this.#linkParts;
    const { peer: identity, wire, isPeerLeaving, isLocal } = link;
    this.#links.delete(link);
    if (wire.unreadReplyBytes > 0 && !isPeerLeaving && !isLocal && !this.#isClosed) {
      const line = `Replies to ${identity.id} at ${identity.address} may be lost: ${reason}.`;
      log.warnSparingly('replies', line);
    }
    const peer = this.#peers.get(identity.id);
    this.#noteGoodbye(link);
    if (peer?.link === link) {
      const other = this.links().find(
        (each) => each.peer.id === identity.id && each.state === 'open',
      );
      if (other) peer.connected(other);
      else peer.disconnected(reason);
      if (!other && !this.#isClosed) this.#lost(peer, reason, link.hasOpened && !isLocal);
    }
    inbox.closed(link, reason);
    calls.closed(link, reason);
    link.sender.abandon(reason);
    this.parts.onChange();
  }

  #add(end: LinkEnd): Link {
    const link = new Link(this.#linkParts, end);
    this.#links.add(link);
    if (!link.isLocal && !this.#isClosed) this.#ticker ??= this.#tickLater();
    return link;
  }

  /** A node that has only its link to itself sets no timer, so that its process can exit. */
  #tickLater(): Timer {
    return this.parts.clock.after(TICK_MS, () => {
      const links = this.links();
      this.#ticker = links.some(({ isLocal }) => !isLocal) ? this.#tickLater() : undefined;
      for (const link of links) link.tick();
    });
  }

  #noteGoodbye({ isPeerLeaving, peer }: Link): void {
    if (!isPeerLeaving) return;
    this.#peers.get(peer.id)?.saidGoodbye();
    this.parts.onGoodbye(peer.id);
  }

  #lost(peer: Peer, reason: string, wasUp: boolean): void {
    const { monitor, log, clock, random } = this.parts;
    const { identity, outage } = peer;
    if (wasUp) {
      monitor.counters.peersLost++;
      monitor.emit('peerLost', { ...eventOf(identity), reason });
    }
    if (!outage) return;
    if (outage.failures === 0) {
      const line = `Lost ${identity.id} at ${identity.address}: ${reason}.`;
      log.warnSparingly(`peer ${identity.id}`, line);
    }
    const waitMs = backoffMs(outage.failures, REDIAL, random);
    outage.redial = clock.after(waitMs, () => this.linkTo(peer));
  }
}

function eventOf({ id, service, address }: PeerIdentity): PeerEvent {
  return { node: id, service: service || undefined, address };
}
