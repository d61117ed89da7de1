import type { Channel } from '../link/outbound.js';
import { Audience } from '../message/envelope.js';
import { Trait, type NodeDescription, type Offer } from '../rendezvous/offer.js';
import type { Timer } from '../runtime/clock.js';
import { Affinity } from './affinity.js';
import type { Absence } from './directory.js';
import { Account } from './outbox.js';
import { Line, type Parcel } from './parcel.js';
import type { Peer } from './peers.js';
import type { Route } from './route.js';
import { relayChannel, type Selector } from './selector.js';

/** A node that takes a route, and the way to it. */
export interface Target {
  readonly node: NodeDescription;
  readonly offer: Offer;
  /** The node itself, or the bridge to it. */
  readonly peer: Peer;
  readonly isLocal: boolean;
  readonly channelName: string;
  /** For a bridge, the nodes that it leads to. Bridges with the same are replicas. */
  readonly leadsTo?: string;
  /** Its channel on the peer's link, once there is one. */
  channel: Channel | undefined;
}

/** A service that is away, and when this node stops waiting for it. */
export interface Awaited extends Pick<Absence, 'service' | 'offer'> {
  readonly until: number;
}

function serves({ traits }: Offer, audience: Audience): boolean {
  if (audience === Audience.One) return (traits & Trait.EventsOnly) === 0;
  if (audience === Audience.Service) return (traits & Trait.HearsForService) !== 0;
  return audience === Audience.All || (traits & Trait.HearsForReplica) !== 0;
}

/**
 * One destination: the messages of a route that may go to the same targets. They wait here, not
 * at a peer, so that whichever replica frees up first gets the next.
 */
export class Lane implements Selector {
  readonly audience: Audience;
  readonly service: string | undefined;
  readonly node: string | undefined;
  readonly within: number | undefined;
  readonly account = new Account();
  /** The waiting parcels by their depth in a flow, since a deeper one may pass a blocked channel. */
  readonly lines = new Map<number, Line>();
  waiting = 0;
  /** Whether a parcel with a key has ever waited here. */
  hasKeys = false;

  local: Target | undefined;
  remote: readonly Target[] = [];
  /** The services that a unicast could mean, if there are several. */
  rivals: string[] | undefined;
  /** While it has no target: the service that had the last one, until that is back or overdue. */
  absence: Awaited | undefined;
  /** Whether the senders of all waiting copies have been told that those are kept. */
  isKeeping = false;
  /** The traits that all of its targets had when it last had any. */
  traits = 0;
  /** The index in `remote` of the target whose turn is next, among equals. */
  turn = 0;
  /** Since when no target has been reachable. */
  starvedSince: number | undefined;
  /** Wakes the lane when its first parcel has waited as long as it may. */
  expiry: { readonly at: number; readonly timer: Timer } | undefined;

  /** For messages with a key: a lane of one target each, by the id of its peer. */
  readonly #pinned = new Map<string, Lane>();
  #affinity: Affinity | undefined;

  constructor(
    readonly route: Route,
    selector: Selector,
  ) {
    this.audience = selector.audience;
    this.service = selector.service;
    this.node = selector.node;
    this.within = selector.within;
  }

  get hasTargets(): boolean {
    return this.local !== undefined || this.remote.length > 0;
  }

  get isInUse(): boolean {
    return this.account.bytes > 0 || [...this.#pinned.values()].some((lane) => lane.isInUse);
  }

  /** It leads nowhere and holds nothing, so it can be forgotten. */
  get isObsolete(): boolean {
    return !this.hasTargets && !this.isInUse;
  }

  /** Whether an event that cannot go at once is dropped. */
  get drops(): boolean {
    return this.audience !== Audience.One && (this.traits & Trait.Drops) !== 0 && this.hasTargets;
  }

  aim(all: readonly Target[], absences: readonly Awaited[]): void {
    const fitting = all.filter(
      ({ node, offer }) =>
        serves(offer, this.audience) &&
        (this.service ?? node.service) === node.service &&
        (this.node ?? node.id) === node.id &&
        node.distance < (this.within ?? Infinity),
    );
    const isUnicast = this.audience === Audience.One;
    // A handler that is local only is this app's own word on what a route means.
    const meant = isUnicast ? prefer(prefer(fitting, Trait.Answers), Trait.LocalOnly) : fitting;
    const distance = meant.reduce((least, { node }) => Math.min(least, node.distance), Infinity);
    const nearest = meant.filter(({ node }) => node.distance === distance);
    this.rivals = isUnicast ? rivalsAmong(meant) : undefined;
    this.absence = meant.length > 0 ? undefined : this.#absenceAmong(absences);
    this.isKeeping &&= this.absence !== undefined;
    this.#setTargets(distance === 0 ? nearest : this.#bridgesTo(nearest, distance));
  }

  /** The lane for a key: this one while it has no target, so that the message waits or fails here. */
  forKey(key: string, isLeaving: boolean): Lane {
    const targets = (): Target[] => [
      ...(this.local && !(isLeaving && this.remote.length > 0) ? [this.local] : []),
      ...this.remote,
    ];
    const id = (this.#affinity ??= new Affinity(targets().map(idOf))).nodeFor(key);
    if (id === undefined || this.rivals) return this;
    let lane = this.#pinned.get(id);
    if (!lane) {
      this.#pinned.set(id, (lane = new Lane(this.route, this)));
      lane.#setTargets(targets().filter((target) => idOf(target) === id));
    }
    return lane;
  }

  add(parcel: Parcel): void {
    const { hops } = parcel.envelope;
    let line = this.lines.get(hops);
    if (!line) this.lines.set(hops, (line = new Line()));
    line.insert(parcel);
    this.hasKeys ||= parcel.envelope.key !== undefined;
    if (this.waiting++ === 0) this.route.waiting.add(this);
  }

  remove(parcel: Parcel): void {
    const { hops } = parcel.envelope;
    const line = this.lines.get(hops)!;
    line.remove(parcel);
    if (!line.first) this.lines.delete(hops);
    if (--this.waiting > 0) return;
    this.route.waiting.delete(this);
    this.expiry?.timer.cancel();
    this.expiry = undefined;
  }

  /** One that is overdue stays, to explain why the parcels that waited for it fail. */
  #absenceAmong(absences: readonly Awaited[]): Awaited | undefined {
    if (this.node !== undefined || this.within !== undefined) return undefined;
    const awaited = absences.find(
      ({ service, offer }) => (this.service ?? service) === service && serves(offer, this.audience),
    );
    return awaited ?? (this.waiting > 0 ? this.absence : undefined);
  }

  #setTargets(targets: readonly Target[]): void {
    this.local = targets.find(({ isLocal }) => isLocal);
    this.remote = targets.filter(({ isLocal }) => !isLocal);
    if (targets.length > 0) this.traits = sharedTraits(targets);
    this.#affinity = undefined;
    for (const [id, lane] of this.#pinned) {
      lane.#setTargets(targets.filter((target) => idOf(target) === id));
      if (lane.isObsolete) this.#pinned.delete(id);
    }
  }

  /** One target for each bridge, which then chooses among the nodes beyond it. */
  #bridgesTo(nodes: readonly Target[], within: number): Target[] {
    const { audience, service, node, route } = this;
    const channelName = relayChannel({ route: route.name, audience, service, node, within });
    const bridges = new Map(nodes.map((target) => [target.peer, target]));
    const isIdempotent = sharedTraits(nodes) & Trait.Idempotent;
    return Array.from(bridges.values(), (target) => ({
      ...target,
      // The bridge may choose any of them, so each must be safe to run twice.
      offer: isIdempotent
        ? target.offer
        : { ...target.offer, traits: target.offer.traits & ~Trait.Idempotent },
      channelName,
      leadsTo: nodes
        .flatMap(({ peer, node: { id } }) => (peer === target.peer ? id : []))
        .toSorted()
        .join(),
      channel: undefined,
    }));
  }
}

function rivalsAmong(targets: readonly Target[]): string[] | undefined {
  const exclusive = targets.filter(({ offer }) => !(offer.traits & Trait.Shared));
  const services = new Set(exclusive.map(({ node }) => node.service));
  return services.size > 1 ? [...services].toSorted() : undefined;
}

function idOf({ peer }: Target): string {
  return peer.identity.id;
}

function sharedTraits(targets: readonly Target[]): number {
  return targets.reduce((traits, { offer }) => traits & offer.traits, ~0);
}

function prefer(targets: readonly Target[], trait: number): readonly Target[] {
  const preferred = targets.filter(({ offer }) => offer.traits & trait);
  return preferred.length > 0 ? preferred : targets;
}
