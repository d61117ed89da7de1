import type { Channel } from '../link/outbound.js';
import { Audience } from '../message/envelope.js';
import { isTypedRoute } from '../message/route.js';
import { Trait, type NodeDescription, type Offer } from '../rendezvous/node-record.js';
import type { Timer } from '../runtime/clock.js';
import { Account } from './outbox.js';
import { Line, type Parcel } from './parcel.js';
import type { Peer } from './peers.js';

/** A node that takes a route. */
export interface Target {
  readonly node: NodeDescription;
  readonly offer: Offer;
  readonly peer: Peer;
  readonly isLocal: boolean;
  /** Its channel on the peer's link, once there is one. */
  channel: Channel | undefined;
}

/** Which of a route's targets a message may go to. */
export interface Selector {
  readonly audience: Audience;
  readonly service: string | undefined;
  readonly node: string | undefined;
}

const TRAIT_NEEDED: Record<Audience, number> = {
  [Audience.One]: ~0,
  [Audience.Service]: Trait.HearsForService,
  [Audience.Replica]: Trait.HearsForReplica,
  [Audience.All]: ~0,
};

/**
 * One destination: the messages of a route that may go to the same targets. They wait here, not
 * at a peer, so that whichever replica frees up first gets the next.
 */
export class Lane implements Selector {
  readonly audience: Audience;
  readonly service: string | undefined;
  readonly node: string | undefined;
  readonly account = new Account();
  /** The waiting parcels by their depth in a flow, since a deeper one may pass a blocked channel. */
  readonly lines = new Map<number, Line>();
  waiting = 0;

  local: Target | undefined;
  remote: Target[] = [];
  /** The services that a pattern could mean, if there are several. */
  rivals: string[] | undefined;
  /** Whether an event that cannot go at once is dropped. */
  drops = false;
  /** The index in `remote` of the target whose turn is next, among equals. */
  turn = 0;
  /** Since when no target has been reachable. */
  starvedSince: number | undefined;
  expiry: Timer | undefined;

  constructor(
    readonly route: Route,
    selector: Selector,
  ) {
    this.audience = selector.audience;
    this.service = selector.service;
    this.node = selector.node;
  }

  aim(all: readonly Target[]): void {
    let targets = all.filter(
      ({ node, offer }) =>
        offer.traits & TRAIT_NEEDED[this.audience] &&
        (this.service === undefined || node.service === this.service) &&
        (this.node === undefined || node.id === this.node),
    );
    this.rivals = undefined;
    if (this.audience === Audience.One && !isTypedRoute(this.route.name)) {
      const answering = targets.filter(({ offer }) => offer.traits & Trait.Answers);
      if (answering.length > 0) targets = answering;
      // A handler that is local only is this app's own word on what the pattern means.
      if (targets[0]?.isLocal && targets[0].offer.traits & Trait.LocalOnly) targets = [targets[0]];
      const services = new Set(targets.map(({ node }) => node.service));
      if (services.size > 1) this.rivals = [...services].toSorted();
    }
    this.local = targets.find(({ isLocal }) => isLocal);
    this.remote = targets.filter(({ isLocal }) => !isLocal);
    this.drops =
      this.audience !== Audience.One &&
      targets.length > 0 &&
      targets.every(({ offer }) => offer.traits & Trait.Drops);
  }

  add(parcel: Parcel): void {
    const { hops } = parcel.envelope;
    let line = this.lines.get(hops);
    if (!line) this.lines.set(hops, (line = new Line()));
    line.insert(parcel);
    if (this.waiting++ === 0) this.route.waiting.add(this);
  }

  remove(parcel: Parcel): void {
    const { hops } = parcel.envelope;
    const line = this.lines.get(hops)!;
    line.remove(parcel);
    if (!line.first) this.lines.delete(hops);
    if (--this.waiting > 0) return;
    this.route.waiting.delete(this);
    this.expiry?.cancel();
    this.expiry = undefined;
  }
}

/** One route as a sender sees it: who takes it, and the lanes that lead there. */
export class Route {
  /** The lanes that have parcels waiting. */
  readonly waiting = new Set<Lane>();
  targets: readonly Target[] = [];
  /** The directory's epoch when `targets` was worked out. */
  epoch = -1;
  /** By audience and by whether a node is named; then by that node, or by the service. */
  readonly #lanes: (Map<string | undefined, Lane> | undefined)[] = [];
  #subscribers: { emit?: Lane[]; broadcast?: Lane[] } = {};

  constructor(readonly name: string) {}

  get isIdle(): boolean {
    return this.#lanes.every((lanes) => ![...(lanes?.values() ?? [])].some(isInUse));
  }

  aim(targets: readonly Target[], epoch: number): void {
    this.targets = targets;
    this.epoch = epoch;
    this.#subscribers = {};
    for (const lanes of this.#lanes) {
      for (const [key, lane] of lanes ?? []) {
        lane.aim(targets);
        if (!isInUse(lane) && !lane.local && lane.remote.length === 0) lanes!.delete(key);
      }
    }
  }

  lane(audience: Audience, service: string | undefined, node: string | undefined): Lane {
    const lanes = (this.#lanes[audience * 2 + (node === undefined ? 0 : 1)] ??= new Map());
    const key = node && service !== undefined ? `${node} ${service}` : (node ?? service);
    let lane = lanes.get(key);
    if (!lane) {
      lanes.set(key, (lane = new Lane(this, { audience, service, node })));
      lane.aim(this.targets);
    }
    return lane;
  }

  /** One lane for each copy that an event or a broadcast needs. */
  subscribers(distribution: 'emit' | 'broadcast'): readonly Lane[] {
    return (this.#subscribers[distribution] ??= [
      ...new Set(
        this.targets.flatMap(({ node: { id, service }, offer: { traits } }) => {
          if (distribution === 'broadcast') return this.lane(Audience.All, service, id);
          return [
            traits & Trait.HearsForService ? this.lane(Audience.Service, service, undefined) : [],
            traits & Trait.HearsForReplica ? this.lane(Audience.Replica, service, id) : [],
          ].flat();
        }),
      ),
    ]);
  }
}

function isInUse(lane: Lane): boolean {
  return lane.account.bytes > 0;
}
