import { Account } from '../link/outbox.js';
import { Audience } from '../message/envelope.js';
import { HEARS, Trait, type Offer } from '../rendezvous/offer.js';
import { Affinity } from './affinity.js';
import type { Absence } from './directory.js';
import type { IndirectTargets, Selector, Target } from './target.js';

/** A service's offer of a route: by a target, or as it stood when the service left. */
type Claim = Absence | { readonly service: string; readonly offer: Offer; readonly target: Target };

/**
 * Where a copy is addressed: a route, narrowed by a selector to a set of interchangeable targets.
 * Copies wait for a destination and not for one target, so that whichever replica has room first
 * gets the next.
 */
export class Destination implements Selector {
  readonly audience: Audience;
  readonly service: string | undefined;
  readonly node: string | undefined;
  readonly within: number | undefined;
  readonly failsFast: boolean | undefined;
  /** What the outbox holds for it. */
  readonly account = new Account();

  local: Target | undefined;
  remote: readonly Target[] = [];
  /** Both of those together. */
  targets: readonly Target[] = [];
  /** The services that a unicast could mean, if there are several. */
  rivals: string[] | undefined;
  /** While it has no target: the service that had the last one, until that is back or overdue. */
  absence: Absence | undefined;
  /** The traits that all of its targets had when it last had any. */
  traits = 0;
  /** The index in `remote` of the target whose turn is next, among equals. */
  turn = 0;
  /** Since when no target has been reachable. */
  unreachableSince: number | undefined;

  /** For messages with a key: a destination of one target each, by the id of its peer. */
  readonly #pinned = new Map<string, Destination>();
  #affinity: Affinity | undefined;
  /** The traits of its `absence`, until that is overdue. */
  #awaitedTraits = 0;

  constructor(
    readonly route: string,
    selector: Selector,
  ) {
    this.audience = selector.audience;
    this.service = selector.service;
    this.node = selector.node;
    this.within = selector.within;
    this.failsFast = selector.failsFast;
  }

  get hasTargets(): boolean {
    return this.targets.length > 0;
  }

  /** Whether it leads to a handler that is made for requests, or waits for one. */
  get isAnswered(): boolean {
    return ((this.hasTargets ? this.traits : this.#awaitedTraits) & Trait.Answers) !== 0;
  }

  get isInUse(): boolean {
    return this.account.bytes > 0 || [...this.#pinned.values()].some(({ isInUse }) => isInUse);
  }

  /** It leads nowhere and holds nothing, so it can be forgotten. */
  get isObsolete(): boolean {
    return !this.hasTargets && !this.isInUse;
  }

  /** Whether an event that would make its producer wait is dropped. */
  get drops(): boolean {
    const traits = this.hasTargets ? this.traits : this.#awaitedTraits;
    return this.audience !== Audience.One && (traits & Trait.Drops) !== 0;
  }

  /** Picks its targets from all those of its route. */
  update(all: readonly Target[], absences: readonly Absence[], indirect: IndirectTargets): void {
    const fitting = all.filter(
      ({ node, offer }) =>
        serves(offer, this.audience) &&
        (this.service ?? node.service) === node.service &&
        (this.node ?? node.id) === node.id &&
        node.distance < (this.within ?? Infinity),
    );
    const awaited = absences.filter(
      ({ service, offer }) => serves(offer, this.audience) && (this.service ?? service) === service,
    );
    // A service that is away still counts as a handler, or a rival would get its requests meanwhile.
    const claims = [
      ...fitting.map((target) => ({ service: target.node.service, offer: target.offer, target })),
      ...(this.node === undefined && !this.failsFast ? awaited : []),
    ];
    const isUnicast = this.audience === Audience.One;
    // A handler made for requests outranks an event handler, and one that is `local` outranks all.
    const meant: readonly Claim[] = isUnicast
      ? prefer(prefer(claims, Trait.Answers), Trait.LocalOnly)
      : claims;
    const present = meant.flatMap((claim) => ('target' in claim ? claim.target : []));
    const distance = present.reduce((least, { node }) => Math.min(least, node.distance), Infinity);
    const equals = present.filter(({ node }) => node.distance === distance);
    // What was kept for each replica of a service goes to the first that returns, and to no other.
    const isForFirst = !isUnicast && this.audience !== Audience.Service;
    const nearest = isForFirst
      ? equals.filter(({ node }) => node.id === equals[0]!.node.id)
      : equals;
    this.rivals = isUnicast && present.length > 0 ? rivalsAmong(meant) : undefined;
    // An absence that is overdue stays while copies wait for it, to explain why those fail.
    const overdue = this.account.bytes > 0 ? this.absence : undefined;
    const absence = meant.find((claim) => 'until' in claim);
    this.absence = present.length > 0 ? undefined : (absence ?? overdue);
    this.#awaitedTraits = absence?.offer.traits ?? 0;
    const isDirect = distance === 0 || nearest.length === 0;
    this.#setTargets(isDirect ? nearest : indirect(this.route, this, nearest));
  }

  /** The part of it that a key picks. With no target that is itself, so the copy waits or fails here. */
  forKey(key: string, isLeaving: boolean): Destination {
    const targets = (): Target[] => [
      ...(this.local && !(isLeaving && this.remote.length > 0) ? [this.local] : []),
      ...this.remote,
    ];
    const id = (this.#affinity ??= new Affinity(targets().map(idOf))).nodeFor(key);
    if (id === undefined || this.rivals) return this;
    let pinned = this.#pinned.get(id);
    if (!pinned) {
      this.#pinned.set(id, (pinned = new Destination(this.route, this)));
      pinned.#setTargets(onlyPeer(targets(), id));
    }
    return pinned;
  }

  #setTargets(targets: readonly Target[]): void {
    this.targets = targets;
    this.local = targets.find(({ isLocal }) => isLocal);
    this.remote = targets.filter(({ isLocal }) => !isLocal);
    if (targets.length > 0) this.traits = sharedTraits(targets);
    this.#affinity = undefined;
    for (const [id, pinned] of this.#pinned) {
      pinned.#setTargets(onlyPeer(targets, id));
      if (pinned.isObsolete) this.#pinned.delete(id);
    }
  }
}

export function sharedTraits(targets: readonly Target[]): number {
  return targets.reduce((traits, { offer }) => traits & offer.traits, ~0);
}

export function serves({ traits }: Offer, audience: Audience): boolean {
  if (audience === Audience.One) return (traits & Trait.EventsOnly) === 0;
  if (audience === Audience.Service) return (traits & Trait.HearsForService) !== 0;
  return (traits & (audience === Audience.All ? HEARS : Trait.HearsForReplica)) !== 0;
}

function rivalsAmong(claims: readonly Claim[]): string[] | undefined {
  const exclusive = claims.filter(({ offer }) => !(offer.traits & Trait.Shared));
  const services = new Set(exclusive.map(({ service }) => service));
  return services.size > 1 ? [...services].toSorted() : undefined;
}

function prefer(claims: readonly Claim[], trait: number): readonly Claim[] {
  const preferred = claims.filter(({ offer }) => offer.traits & trait);
  return preferred.length > 0 ? preferred : claims;
}

/** A key has chosen this peer, so it is no standby for any other. */
function onlyPeer(targets: readonly Target[], id: string): Target[] {
  return targets.filter((each) => idOf(each) === id).map((each) => ({ ...each, standsByFor: [] }));
}

function idOf({ peer }: Target): string {
  return peer.identity.id;
}
