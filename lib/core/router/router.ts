import type { Access } from '../access/access.js';
import type { Feature, PeerIdentity } from '../link/hello.js';
import type { LinkPlugin } from '../link/link.js';
import type { CopyTracker } from '../link/link-sender.js';
import { isRepeatable, MAX_ATTEMPTS } from '../link/message-record.js';
import { Outbox } from '../link/outbox.js';
import { Audience, OVERHEAD_BYTES } from '../message/envelope.js';
import { amend, type KinoError, type KinoErrorCode } from '../message/kino-error.js';
import { setbackOf, type Outcome } from '../message/outcome.js';
import { isPacked, surelyFits } from '../message/payload.js';
import { routeName } from '../message/route.js';
import type { Basics } from '../monitoring/basics.js';
import { Departures } from '../rendezvous/departures.js';
import { Trait, type NodeDescription } from '../rendezvous/offer.js';
import { Balancer, type BalancerPlugin } from './balancer.js';
import { Blockages } from './blockages.js';
import type { Destination } from './destination.js';
import { Directory } from './directory.js';
import { LastWaits } from './last-waits.js';
import { verdictOn } from './patience.js';
import { Peers } from './peers.js';
import { Permits } from './permits.js';
import { RestartBuffer } from './restart-buffer.js';
import { RouteTable, type RouteTableParts } from './route-table.js';
import type { RoutedCopy } from './routed-copy.js';
import {
  ambiguous,
  dropped,
  failedThere,
  leftUnstarted,
  notBackByShutdown,
  peerLost,
  tooOld,
} from './routing-errors.js';
import { isReachable, type Target } from './target.js';
import { WaitingRoom } from './waiting-room.js';

export interface RouterParts
  extends Basics, Pick<RouteTableParts, 'indirectTargets' | 'unlistedOffers'> {
  /** This node, with the offers that it makes to itself. */
  readonly self: NodeDescription;
  readonly identity: PeerIdentity;
  readonly access: Access;
  readonly plugins: readonly (BalancerPlugin & LinkPlugin)[];
}

/** Takes each copy to a channel, and keeps it until its receiver has finished it. See `CopyState`. */
export class Router implements CopyTracker {
  readonly directory: Directory;
  readonly routes: RouteTable;
  readonly peers: Peers;
  readonly outbox: Outbox;
  readonly waiting: WaitingRoom;
  readonly blockages: Blockages;
  readonly balancer: Balancer;
  readonly access: Access;
  readonly permits: Permits;
  /** Called when the directory has changed, before waiting copies move. */
  readonly onChange = new Set<() => void>();
  /** Once the node has closed: the error of all that is sent from then on. */
  closure: KinoError | undefined;

  readonly #parts: RouterParts;
  readonly #restartBuffer: RestartBuffer;
  readonly #lastWaits: LastWaits;
  /** What the copies that links have take up in the outbox. */
  #linkedBytes = 0;
  /** While it is set, new copies must queue, or they would pass older ones that are being retried. */
  #isRetrying = false;
  #isReviewDue = false;

  constructor(parts: RouterParts) {
    const { clock, monitor, self, limits, plugins, access } = (this.#parts = parts);
    const departures = new Departures(clock, limits.restartGraceMs);
    const directory = (this.directory = new Directory(self, departures, (id) =>
      this.peers.linkState(id),
    ));
    this.outbox = new Outbox(limits.maxOutboxBytes, monitor.counters);
    this.peers = new Peers({
      ...parts,
      outbox: this.outbox,
      router: this,
      listed: (id) => directory.get(id),
      onGoodbye: (id) => directory.markLeaving(id),
      onChange: () => this.reconsider(),
    });
    this.routes = new RouteTable({ ...parts, directory, peers: this.peers });
    this.#restartBuffer = new RestartBuffer(this.outbox);
    this.waiting = new WaitingRoom(clock, this.#restartBuffer, () => this.resume());
    this.#lastWaits = new LastWaits(parts, this.waiting, (copy, error) => this.giveUp(copy, error));
    this.blockages = new Blockages(parts);
    this.balancer = new Balancer(this.peers, this.blockages, plugins);
    this.access = access;
    this.permits = new Permits(access, directory);
    access.onChange.add(() => {
      directory.screenBy(access);
      this.peers.review();
      this.reconsider();
    });
  }

  /** The copy's owner may hear of the outcome before this returns. */
  send(copy: RoutedCopy): void {
    const destination = (copy.destination = this.#destinationOf(copy));
    const { heldSize: size, share } = copy;
    const { route, account, absence } = destination;
    const ownBytes = (share?.copiesHeld ? 0 : size) + OVERHEAD_BYTES;
    if (this.closure) return this.#fail(copy, this.closure);
    const buffer = absence && copy.audience !== Audience.One ? this.#restartBuffer : undefined;
    const charged = buffer?.account ?? account;
    const wouldWait = buffer && destination.drops && !buffer.hasRoomFor(copy);
    if (wouldWait || !this.outbox.hasRoom(charged, ownBytes)) {
      return this.#fail(copy, this.outbox.refusal(route, charged), destination.drops);
    }
    if (share) share.copiesHeld++;
    this.outbox.add(account, size + OVERHEAD_BYTES, ownBytes);
    copy.state = 'linked';

    const isFirstInLine = !this.#isRetrying && !this.waiting.routes.has(route);
    if (!isFirstInLine || !this.#place(copy)) this.#enqueue(copy);
    this.#retryWaiting();
    if (copy.id > 0) return;
    if (this.balancer.isLeaving) this.#lastWaits.limit(copy);
    const now = this.#parts.clock.now();
    for (const { peer } of destination.remote) peer.link?.wire.nudge(now);
  }

  /** Its owner no longer wants it. One that has been written stays until it is finished. */
  withdraw(copy: RoutedCopy): void {
    copy.isWithdrawn = true;
    if (copy.state === 'waiting') this.#release(copy);
    else if (copy.state === 'linked' && copy.id === 0) {
      copy.link!.sender.remove(copy);
      this.#leaveLink(copy);
      this.#release(copy);
      this.#retryWaiting();
    }
  }

  /** Fails a copy that is waiting. */
  giveUp(copy: RoutedCopy, error: KinoError): void {
    if (copy.state === 'waiting') this.#fail(copy, error);
  }

  /** Credit may have come back, so waiting copies get another try. */
  resume(): void {
    if (this.#isReviewDue) this.reconsider();
    else this.#retryWaiting();
  }

  /** The directory, a peer or this node's own handlers have changed. */
  reconsider(): void {
    const { directory, waiting } = this;
    this.#isReviewDue = false;
    directory.prune();
    this.peers.prune((id) => id === directory.self.id || directory.has(id));
    const wasRetrying = this.#isRetrying;
    this.#isRetrying = true;
    for (const listener of this.onChange) listener();
    this.#followRedeclared();
    this.#isRetrying = wasRetrying;
    for (const route of Array.from(waiting.routes.keys())) {
      this.#readdress(route);
      waiting.changed.add(route);
    }
    this.#retryWaiting();
    if (this.balancer.isLeaving) this.#lastWaits.limitAll();
  }

  /** Fails what is waiting, what its peers never read, and all that is sent from now on. */
  async close(error: KinoError): Promise<void> {
    this.closure = error;
    for (const link of this.peers.links()) link.sender.recall();
    this.reconsider();
    this.#lastWaits.close();
    await this.peers.close();
    this.blockages.close();
  }

  written(copy: RoutedCopy): void {
    copy.owner.progressed?.(copy, 'written');
  }

  read(copy: RoutedCopy): void {
    copy.owner.progressed?.(copy, 'read');
  }

  finished(copy: RoutedCopy, failure: KinoErrorCode | undefined): void {
    this.#leaveLink(copy);
    this.#release(copy);
    const step = copy.envelope;
    const outcome: Outcome = failure
      ? { kind: 'failed', step, error: failedThere(copy, failure) }
      : { kind: 'succeeded', step };
    if (!copy.endsWithCall) this.balancer.ended(copy, outcome);
    copy.owner.finished(copy, outcome);
  }

  returned(copy: RoutedCopy, isRouteGone: boolean): void {
    const { destination, target, link } = copy;
    this.#leaveLink(copy);
    copy.id = 0;
    if (copy.isWithdrawn) this.#release(copy);
    else this.#enqueue(copy);
    if (!isRouteGone) return;
    if (link!.isPeerLeaving) copy.loss ??= leftUnstarted(destination, target!);
    this.routes.markStale(target!, destination.route);
    this.#isReviewDue = true;
  }

  unsupported(copy: RoutedCopy, feature: Feature): void {
    const { destination, target } = copy;
    const avoids = (copy.avoids ??= new Set()).add(target!.peer.identity.id);
    const isOther = (each: Target): boolean =>
      !avoids.has(each.peer.identity.id) && isReachable(each);
    this.#leaveLink(copy);
    if (!destination.targets.some(isOther))
      return this.#fail(copy, tooOld(destination, target!, feature));
    this.#enqueue(copy);
  }

  lost(copy: RoutedCopy, reason: string, wasRead: boolean): void {
    const target = copy.target!;
    this.#leaveLink(copy);
    if (copy.isWithdrawn) return this.#release(copy);
    // A receiver finishes what it has read, whether or not its sender stays to see it.
    if (this.closure && wasRead) {
      this.#release(copy);
      return copy.owner.abandoned?.(copy, this.closure);
    }
    const error = this.closure ?? peerLost(copy.destination, target, reason);
    const mayRedeliver =
      target.offer.traits & Trait.Idempotent &&
      copy.attempt < MAX_ATTEMPTS &&
      isRepeatable(copy.envelope);
    if (!mayRedeliver) return this.#fail(copy, error);
    this.#parts.counters.redelivered++;
    copy.loss = error;
    copy.attempt++;
    copy.wasLost = true;
    copy.id = 0;
    this.#enqueue(copy);
  }

  #retryWaiting(): void {
    const { waiting } = this;
    if (this.#isRetrying || waiting.changed.size === 0) return;
    this.#isRetrying = true;
    try {
      while (waiting.changed.size > 0) {
        // Looking a route up brings its destinations up to date.
        for (const route of waiting.changed) this.routes.get(route);
        waiting.retry((copy) => this.#place(copy));
      }
    } finally {
      this.#isRetrying = false;
    }
  }

  /** Gives the copy to a channel or ends it. Returns false if it has to wait. */
  #place(copy: RoutedCopy): boolean {
    const { destination } = copy;
    const closure =
      this.closure && destination.absence
        ? notBackByShutdown(destination, this.#parts.nodeId)
        : this.closure;
    const refusal = closure ?? (destination.rivals && ambiguous(destination));
    const target = refusal ? undefined : this.balancer.choose(copy);
    if (refusal) this.#fail(copy, refusal);
    else if (target) return this.#offer(copy, target);
    else if (destination.drops && destination.hasTargets)
      this.#fail(copy, dropped(destination), true);
    else if (!destination.local && !destination.remote.some(isReachable))
      return this.#placeNowhere(copy);
    else {
      destination.unreachableSince = undefined;
      return false;
    }
    return true;
  }

  /** As `#place`, for a copy that `target` has room for, as long as it is packed. */
  #offer(copy: RoutedCopy, target: Target): boolean {
    const { maxMessageBytes, id } = target.node;
    const denial = this.permits.ofPlaced(copy, target);
    if (denial) {
      this.#fail(copy, denial.error, denial.isExcused);
      return true;
    }
    const { payload, envelope } = copy;
    const isUnreadable = target.peer.link?.readsPacked === false && isPacked(payload);
    if (isUnreadable || !surelyFits(payload, maxMessageBytes)) {
      try {
        copy.unpackAs(this.#parts.codecs.unpack(payload, envelope.route, maxMessageBytes));
      } catch (error) {
        this.#fail(copy, amend(error as KinoError, { node: id }));
        return true;
      }
      // Its size has changed, and now that it is plain, any target can read it.
      if (!this.balancer.admits(target, copy)) return this.#place(copy);
    }
    this.#give(copy, target);
    return true;
  }

  #give(copy: RoutedCopy, target: Target): void {
    const { destination } = copy;
    if (copy.state === 'waiting') this.waiting.remove(copy);
    const channel = this.balancer.channelOf(target, destination.route);
    destination.unreachableSince = undefined;
    copy.state = 'linked';
    copy.target = target;
    copy.link = target.peer.link;
    // A gateway's acknowledgement would say nothing of the node behind it.
    copy.needsAcknowledgement = copy.owner.needsAcknowledgement && target.node.distance === 0;
    this.#parts.counters.sent++;
    channel.sender.take(copy, channel);
    this.#countLinked(copy.heldSize + OVERHEAD_BYTES);
    // A copy on extra credit holds up its producer, which a listener that drops must never do.
    if (copy.isOverdrawn && destination.drops) this.written(copy);
  }

  /** As `#place`, for a copy none of whose targets can be reached. */
  #placeNowhere(copy: RoutedCopy): boolean {
    const { clock, limits } = this.#parts;
    const denial = this.permits.ofUnplaced(copy);
    if (denial) {
      this.#fail(copy, denial.error, denial.isExcused);
      return true;
    }
    const verdict = verdictOn(copy, clock.now(), limits, this.directory);
    if (verdict.kind === 'fail') this.#fail(copy, verdict.error, copy.audience !== Audience.One);
    else if (verdict.kind === 'discard') {
      this.#release(copy);
      copy.owner.finished(copy, { kind: 'succeeded', step: copy.envelope });
    } else if (copy.state === 'waiting') {
      this.waiting.retryAt(copy.destination, verdict.until);
      if (verdict.kind === 'keep') this.waiting.keep(copy.destination);
    }
    return verdict.kind === 'fail' || verdict.kind === 'discard';
  }

  #destinationOf({ addressedTo, envelope: { key } }: RoutedCopy): Destination {
    const destination = this.routes.resolve(addressedTo);
    return key === undefined ? destination : destination.forKey(key, this.balancer.isLeaving);
  }

  /** A deploy may bring a service back with another handler for an event, such as a wildcard. */
  #followRedeclared(): void {
    const hasChanged = ({ absence, audience, service, hasTargets }: Destination): boolean => {
      const isForService = audience === Audience.Service && !hasTargets;
      const awaited = absence?.service ?? (isForService ? service : undefined);
      return awaited !== undefined && this.directory.isServing(awaited);
    };
    for (const route of this.waiting.routes.keys()) this.routes.get(route);
    if (!this.waiting.list().some(({ destination }) => hasChanged(destination))) return;
    const copies = this.waiting.copies(0).filter(({ destination }) => hasChanged(destination));
    for (const copy of copies.toSorted((a, b) => a.envelope.serial - b.envelope.serial))
      copy.owner.serviceChanged?.(copy);
  }

  /** Moves waiting copies to what their keys and wildcards pick now, all at once to keep their order. */
  #readdress(route: string): void {
    this.routes.get(route);
    const copies = this.waiting.movableCopies(route);
    if (copies.every((copy) => this.#destinationOf(copy) === copy.destination)) return;
    for (const copy of copies) this.waiting.remove(copy);
    for (const copy of copies.toSorted((a, b) => a.envelope.serial - b.envelope.serial))
      this.#enqueue(copy);
  }

  #enqueue(copy: RoutedCopy): void {
    const destination = this.#destinationOf(copy);
    if (destination !== copy.destination) {
      this.outbox.move(
        copy.destination.account,
        destination.account,
        copy.heldSize + OVERHEAD_BYTES,
      );
      copy.destination = destination;
    }
    this.waiting.add(copy);
  }

  #leaveLink({ destination: { route }, heldSize: size }: RoutedCopy): void {
    this.#countLinked(-size - OVERHEAD_BYTES);
    if (this.waiting.routes.has(route)) this.waiting.changed.add(route);
  }

  /**
   * A copy stays in the outbox until its receiver has finished it, so slow receivers could fill the
   * outbox and have a producer refused. Once such copies take half of it, or as much as is still free,
   * each channel may hold only a small share. The producer then waits, and many channels still fit.
   */
  #countLinked(bytes: number): void {
    const { maxBytes, bytes: heldBytes } = this.outbox;
    this.#linkedBytes += bytes;
    const isTight =
      heldBytes > maxBytes / 2 && this.#linkedBytes > Math.min(maxBytes / 2, maxBytes - heldBytes);
    this.outbox.maxChannelBytes = isTight ? maxBytes / 256 : Infinity;
  }

  #release(copy: RoutedCopy): void {
    const { destination, heldSize: size, share, state } = copy;
    if (state === 'waiting') this.waiting.remove(copy);
    copy.state = 'over';
    if (state === 'new') return;
    const isShared = share !== undefined && --share.copiesHeld > 0;
    this.outbox.remove(
      destination.account,
      size + OVERHEAD_BYTES,
      (isShared ? 0 : size) + OVERHEAD_BYTES,
    );
  }

  #fail(copy: RoutedCopy, error: KinoError, isExcused = false): void {
    this.#release(copy);
    const facts = {
      route: routeName(copy.envelope.route),
      node: error.node ?? this.#parts.self.id,
      mayHaveRun: copy.mayHaveRun,
    };
    const setback = setbackOf(copy.envelope, amend(error, facts), !copy.isUnstarted);
    copy.owner.failed(copy, setback, isExcused);
  }
}
