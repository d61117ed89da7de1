import type { PeerIdentity } from '../link/hello.js';
import type { Traffic } from '../link/link.js';
import { Audience, OVERHEAD_BYTES, type Envelope } from '../message/envelope.js';
import { amend, type KinoError } from '../message/kino-error.js';
import { tooLarge } from '../message/payload.js';
import { routeName } from '../message/route.js';
import type { Monitor } from '../observe/monitor.js';
import { Departures } from '../rendezvous/departures.js';
import { Trait, type NodeDescription } from '../rendezvous/offer.js';
import type { Runtime } from '../runtime/runtime.js';
import { Blockages } from './blockages.js';
import { Chooser, isReachable } from './chooser.js';
import { Directory } from './directory.js';
import type { Lane, Target } from './lane.js';
import { Outbox } from './outbox.js';
import { Parcel, type Line, type ParcelKeeper, type Watcher } from './parcel.js';
import { Peers } from './peers.js';
import { RouteTable } from './route-table.js';
import type { Route } from './route.js';
import { ambiguous, departed, dropped, leftUnstarted, peerLost } from './routing-errors.js';
import { notBack, stranded, unroutable } from './routing-errors.js';

const MAX_ATTEMPTS = 3;

export interface RouterParts {
  readonly runtime: Runtime;
  readonly monitor: Monitor;
  /** This node, with the offers that it makes to itself. */
  readonly self: NodeDescription;
  readonly identity: PeerIdentity;
  readonly traffic: Traffic;
  readonly limits: {
    readonly routeTimeoutMs: number;
    readonly restartGraceMs: number;
    readonly maxMessageBytes: number;
    readonly maxInboxBytes: number;
    readonly maxOutboxBytes: number;
  };
}

/** Takes each copy of a message to a channel, and keeps it until its receiver has finished it. */
export class MessageRouter implements ParcelKeeper {
  readonly directory: Directory;
  readonly routes: RouteTable;
  readonly peers: Peers;
  readonly outbox: Outbox;
  readonly blockages: Blockages;
  readonly chooser: Chooser;
  /** Why the rendezvous cannot be reached, while it cannot. */
  outage: string | undefined;
  /** Called when the directory has changed, before waiting parcels move. */
  readonly onChange = new Set<() => void>();

  readonly #parts: RouterParts;
  /** The routes that have parcels waiting, and those among them where one may now move. */
  readonly #congested = new Set<Route>();
  readonly #stirred = new Set<Route>();
  #givenBytes = 0;
  #isPumping = false;
  #isReviewDue = false;
  #closure: KinoError | undefined;

  constructor(parts: RouterParts) {
    const { runtime, monitor, self, limits } = (this.#parts = parts);
    this.outbox = new Outbox(limits.maxOutboxBytes, monitor.counters);
    const departures = new Departures(runtime.clock, limits.restartGraceMs);
    this.directory = new Directory(self, departures, (id) => this.peers.linkState(id));
    this.peers = new Peers({
      ...parts,
      outbox: this.outbox,
      watcher: {
        isListed: (id) => id === self.id || this.directory.has(id),
        left: (id) => this.directory.markLeaving(id),
        changed: () => this.reconsider(),
        progressed: () => (this.#isReviewDue ? this.reconsider() : this.#pump()),
      },
    });
    this.routes = new RouteTable(this.directory, this.peers, runtime.clock);
    this.blockages = new Blockages(runtime.clock, monitor);
    this.chooser = new Chooser(this.peers, this.blockages);
  }

  /** The lanes that have parcels waiting. */
  waiting(): Lane[] {
    return [...this.#congested].flatMap((route) => [...route.waiting]);
  }

  parcel(envelope: Envelope, lane: Lane, watcher: Watcher): Parcel {
    return new Parcel(envelope, lane, watcher, this);
  }

  /** Its watcher may hear of the outcome before this returns. */
  send(parcel: Parcel): void {
    parcel.lane = this.#laneOf(parcel);
    const { lane, size, copies } = parcel;
    const ownBytes = (copies?.count ? 0 : size) + OVERHEAD_BYTES;
    if (this.#closure) return this.#fail(parcel, this.#closure);
    // Copies that are kept for an absent service must leave room for those that can be delivered.
    const isKept = lane.absence !== undefined && lane.audience !== Audience.One;
    const isOverShare = isKept && lane.account.bytes + size > this.outbox.maxBytes / 2;
    if (isOverShare || !this.outbox.hasRoom(lane.account, ownBytes)) {
      const refusal = this.outbox.refusal(lane.route.name, lane.account);
      return this.#fail(parcel, refusal, lane.drops || isKept);
    }
    if (copies) copies.count++;
    this.outbox.add(lane.account, size + OVERHEAD_BYTES, ownBytes);
    parcel.state = 'given';

    if (lane.route.waiting.size === 0 && !this.#isPumping && this.#place(parcel)) return;
    this.#enqueue(parcel);
    this.#pump();
  }

  /** Its sender no longer wants it. One that has been written stays until it is finished. */
  withdraw(parcel: Parcel): void {
    parcel.isWithdrawn = true;
    if (parcel.state === 'waiting') this.#release(parcel);
    else if (parcel.state === 'given' && parcel.id === 0) {
      parcel.link!.outbound.remove(parcel);
      this.#leaveLink(parcel);
      this.#release(parcel);
      this.#pump();
    }
  }

  /** The directory, a peer or this node's own handlers have changed. */
  reconsider(): void {
    this.#isReviewDue = false;
    this.directory.prune();
    this.peers.prune();
    const wasPumping = this.#isPumping;
    // Parcels that the listeners add must take their place in the order, not go first.
    this.#isPumping = true;
    for (const listener of this.onChange) listener();
    this.#isPumping = wasPumping;
    for (const route of Array.from(this.#congested)) {
      this.#followKeys(route);
      this.#stirred.add(route);
    }
    this.#pump();
  }

  /** Fails what is waiting, what its peers never read, and all that is sent from now on. */
  async close(error: KinoError): Promise<void> {
    this.#closure = error;
    for (const link of this.peers.links()) link.outbound.recall();
    this.reconsider();
    await this.peers.close();
    this.blockages.close();
  }

  finished(parcel: Parcel): void {
    this.#leaveLink(parcel);
    this.#release(parcel);
    parcel.watcher.finished(parcel);
  }

  returned(parcel: Parcel, isRouteGone: boolean): void {
    this.#leaveLink(parcel);
    parcel.id = 0;
    if (parcel.isWithdrawn) this.#release(parcel);
    else this.#enqueue(parcel);
    if (!isRouteGone) return;
    if (parcel.link!.isPeerLeaving) parcel.loss ??= leftUnstarted(parcel.lane, parcel.target!);
    this.routes.strike(parcel.target!, parcel.lane.route);
    this.#isReviewDue = true;
  }

  lost(parcel: Parcel, reason: string, wasRead: boolean): void {
    const target = parcel.target!;
    this.#leaveLink(parcel);
    if (parcel.isWithdrawn) return this.#release(parcel);
    // A receiver finishes what it has read, whether or not its sender stays to see it.
    if (this.#closure && wasRead) {
      this.#release(parcel);
      return parcel.watcher.abandoned?.(parcel, this.#closure);
    }
    const error = this.#closure ?? peerLost(parcel.lane, target, reason);
    const mayRetry = target.offer.traits & Trait.Idempotent && parcel.attempt < MAX_ATTEMPTS;
    if (!mayRetry) return this.#fail(parcel, error);
    this.#parts.monitor.counters.redelivered++;
    parcel.loss = error;
    parcel.attempt++;
    parcel.id = 0;
    this.#enqueue(parcel);
  }

  /** Moves what can move on the stirred routes, oldest first: that keeps the order across lanes. */
  #pump(): void {
    if (this.#isPumping || this.#stirred.size === 0) return;
    this.#isPumping = true;
    try {
      while (this.#stirred.size > 0) {
        const lines = new Set<Line>();
        for (const route of this.#stirred) {
          for (const lane of this.routes.refresh(route).waiting) {
            for (const line of lane.lines.values()) lines.add(line);
          }
        }
        this.#stirred.clear();
        for (let line; (line = oldest(lines));) if (!this.#place(line.first!)) lines.delete(line);
      }
    } finally {
      this.#isPumping = false;
    }
  }

  /** Gives the parcel to a channel or fails it. Returns false if it has to wait. */
  #place(parcel: Parcel): boolean {
    const { lane } = parcel;
    const refusal = this.#closure ?? (lane.rivals && ambiguous(lane));
    if (refusal) this.#fail(parcel, refusal);
    else {
      const target = this.chooser.choose(parcel);
      if (target) this.#give(parcel, target);
      else if (lane.drops) this.#fail(parcel, dropped(lane), true);
      else if (!lane.local && !lane.remote.some(isReachable)) return this.#starve(parcel);
      else {
        lane.starvedSince = undefined;
        return false;
      }
    }
    return true;
  }

  #give(parcel: Parcel, target: Target): void {
    const { lane, envelope } = parcel;
    const { maxMessageBytes, id } = target.node;
    if (envelope.payload.size > maxMessageBytes) {
      const error = tooLarge(envelope.route, envelope.payload.size, maxMessageBytes);
      return this.#fail(parcel, amend(error, { node: id }));
    }
    if (parcel.state === 'waiting') this.#dequeue(parcel);
    const channel = this.chooser.channelOf(target);
    lane.starvedSince = undefined;
    target.peer.isWanted = true;
    parcel.state = 'given';
    parcel.target = target;
    parcel.link = target.peer.link;
    this.#countGiven(parcel.size + OVERHEAD_BYTES);
    this.#parts.monitor.counters.sent++;
    channel.outbound.take(parcel, channel);
  }

  /** Nothing reachable takes the lane. The parcel waits for that to change, but only so long. */
  #starve(parcel: Parcel): boolean {
    const { lane } = parcel;
    const { runtime, limits } = this.#parts;
    const isCopy = lane.audience !== Audience.One;
    if (isCopy && lane.node !== undefined && lane.remote.length === 0) {
      if (lane.traits & Trait.Observes) {
        this.#release(parcel);
        parcel.watcher.finished(parcel);
      } else this.#fail(parcel, parcel.loss ?? departed(lane), true);
      return true;
    }
    // A bridge does not wait for a handler to appear: its sender may know another way.
    if (lane.within !== undefined && !lane.hasTargets && parcel.loss?.code !== 'PEER_LOST') {
      this.#fail(parcel, stranded(lane), isCopy);
      return true;
    }
    const now = runtime.clock.now();
    lane.starvedSince ??= now;
    const { absence } = lane;
    if (absence && (isCopy || parcel.envelope.hops > 0)) {
      if (now < absence.until) return this.#keep(parcel, absence.until);
      this.#fail(parcel, notBack(lane, absence.service, limits.restartGraceMs), isCopy);
      return true;
    }
    // A subscriber that is out of reach delays its producer once, not once for each event.
    const ownStart = parcel.state === 'waiting' ? parcel.waitingSince : now;
    const start = isCopy ? lane.starvedSince : Math.max(lane.starvedSince, ownStart);
    const leftMs = start + limits.routeTimeoutMs - now;
    if (leftMs <= 0) {
      const outage = this.directory.hasNews ? undefined : this.outage;
      this.#fail(
        parcel,
        parcel.loss ?? unroutable(lane, limits.routeTimeoutMs, outage, this.directory),
        isCopy,
      );
      return true;
    }
    if (parcel.state === 'waiting') this.#wakeAt(lane, now + leftMs);
    return false;
  }

  /** The parcel waits for a service that is restarting. An event's producer does not wait with it. */
  #keep({ lane, state }: Parcel, until: number): false {
    if (state !== 'waiting') return false;
    this.#wakeAt(lane, until);
    if (lane.isKeeping || lane.audience === Audience.One) return false;
    lane.isKeeping = true;
    const parcels = [...lane.lines.values()].flatMap((line) => [...line]);
    for (const parcel of parcels) parcel.watcher.progressed(parcel, 'kept');
    return false;
  }

  #wakeAt(lane: Lane, at: number): void {
    if (lane.expiry && lane.expiry.at <= at) return;
    const { clock } = this.#parts.runtime;
    lane.expiry?.timer.cancel();
    const timer = clock.after(at - clock.now(), () => {
      lane.expiry = undefined;
      this.#stirred.add(lane.route);
      this.#pump();
    });
    lane.expiry = { at, timer };
  }

  #laneOf({ home, envelope: { key } }: Parcel): Lane {
    return key === undefined ? home : home.forKey(key, this.chooser.isLeaving);
  }

  /** Moves waiting parcels to the replicas that their keys pick now, all at once to keep their order. */
  #followKeys(route: Route): void {
    const lanes = [...this.routes.refresh(route).waiting].filter(({ hasKeys }) => hasKeys);
    const parcels = lanes.flatMap((lane) => [...lane.lines.values()].flatMap((line) => [...line]));
    if (parcels.every((parcel) => this.#laneOf(parcel) === parcel.lane)) return;
    for (const parcel of parcels) this.#dequeue(parcel);
    for (const parcel of parcels.toSorted((a, b) => a.envelope.serial - b.envelope.serial))
      this.#enqueue(parcel);
  }

  #enqueue(parcel: Parcel): void {
    const lane = this.#laneOf(parcel);
    if (lane !== parcel.lane)
      this.outbox.move(parcel.lane.account, lane.account, parcel.size + OVERHEAD_BYTES);
    parcel.lane = lane;
    parcel.state = 'waiting';
    parcel.waitingSince ||= this.#parts.runtime.clock.now();
    lane.add(parcel);
    this.#congested.add(lane.route);
    // Behind an older parcel of its line it cannot move, so there is nothing to try.
    if (!parcel.previous) this.#stirred.add(lane.route);
    if (lane.isKeeping) parcel.watcher.progressed(parcel, 'kept');
  }

  #dequeue(parcel: Parcel): void {
    const { route } = parcel.lane;
    parcel.lane.remove(parcel);
    if (route.waiting.size === 0) this.#congested.delete(route);
  }

  #leaveLink({ lane, size }: Parcel): void {
    this.#countGiven(-size - OVERHEAD_BYTES);
    if (lane.route.waiting.size > 0) this.#stirred.add(lane.route);
  }

  /**
   * What links hold stays in the outbox until it is finished. Past half of the outbox, channels
   * that hold much get no more, so that a producer that awaits is slowed and never refused.
   */
  #countGiven(bytes: number): void {
    const { maxBytes } = this.outbox;
    this.#givenBytes += bytes;
    const { bytes: heldBytes } = this.outbox;
    const isTight =
      heldBytes > maxBytes / 2 && this.#givenBytes > Math.min(maxBytes / 2, maxBytes - heldBytes);
    this.chooser.maxChannelBytes = isTight ? maxBytes / 256 : Infinity;
  }

  #release(parcel: Parcel): void {
    const { lane, size, copies, state } = parcel;
    if (state === 'waiting') this.#dequeue(parcel);
    parcel.state = 'over';
    if (state === 'new') return;
    const isShared = copies !== undefined && --copies.count > 0;
    this.outbox.remove(lane.account, size + OVERHEAD_BYTES, (isShared ? 0 : size) + OVERHEAD_BYTES);
  }

  #fail(parcel: Parcel, error: KinoError, isExcused = false): void {
    this.#release(parcel);
    const facts = {
      route: routeName(parcel.envelope.route),
      node: error.node ?? this.#parts.self.id,
      mayHaveRun: parcel.mayHaveRun,
    };
    parcel.watcher.failed(parcel, amend(error, facts), isExcused);
  }
}

/** The line whose first parcel was sent first. Empty lines are dropped on the way. */
function oldest(lines: Set<Line>): Line | undefined {
  let found: Line | undefined;
  for (const line of lines) {
    if (!line.first) lines.delete(line);
    else if (!found || line.first.envelope.serial < found.first!.envelope.serial) found = line;
  }
  return found;
}
