import type { Link } from '../link/link.js';
import type { Channel, Consignment } from '../link/outbound.js';
import { sizeOf, type Audience, type Envelope } from '../message/envelope.js';
import type { KinoError, KinoErrorCode } from '../message/kino-error.js';
import type { Lane, Target } from './lane.js';

/** Whoever sent a message, and wants to know what became of each copy. */
export interface Watcher {
  /** Whether it wants to hear of `read`. */
  readonly needsAcknowledgement: boolean;
  /** The copy is `kept` for a service that is away, `written` to a link, or `read` by its target. */
  progressed(parcel: Parcel, stage: 'kept' | 'written' | 'read'): void;
  /** The copy has run, or nobody wants it any more. */
  finished(parcel: Parcel): void;
  /** This node has closed. The copy's target has read it, and will finish it unseen. */
  abandoned?(parcel: Parcel, closure: KinoError): void;
  /** `isExcused` marks the loss of one subscriber's copy, which is no failure of the producer's. */
  failed(parcel: Parcel, error: KinoError, isExcused: boolean): void;
}

/** What the router does when a link is done with a parcel. */
export interface ParcelKeeper {
  finished(parcel: Parcel): void;
  returned(parcel: Parcel, isRouteGone: boolean): void;
  lost(parcel: Parcel, reason: string, wasRead: boolean): void;
}

/** One copy of a message, from when it is sent until it is finished or has failed. */
export class Parcel implements Consignment {
  /** `waiting` in its lane, then `given` to a link, and back if the link returns or loses it. */
  state: 'new' | 'waiting' | 'given' | 'over' = 'new';
  lane: Lane;
  readonly audience: Audience;
  readonly size: number;
  attempt = 1;
  /** When it first had to wait. */
  waitingSince = 0;
  /** Its sender has lost interest: it is not to be sent again, nor its failure reported. */
  isWithdrawn = false;
  /** What became of the attempt before, which explains a failure better than the lack of a route. */
  loss: KinoError | undefined;
  /** How a one-way message failed at its receiver, which has reported that. */
  failure: KinoErrorCode | undefined;
  /** Whether its sender has stopped waiting for this copy. */
  isAccountedFor = false;
  /** Where its message may have several copies: all of them, and the one made before this. */
  copies: Copies | undefined;
  sibling: Parcel | undefined;

  target: Target | undefined;
  link: Link | undefined;
  channel: Channel | undefined;
  id = 0;

  previous: Parcel | undefined;
  next: Parcel | undefined;

  constructor(
    readonly envelope: Envelope,
    /** Where it was addressed. With a key, `lane` is the part of this that the key picks. */
    readonly home: Lane,
    readonly watcher: Watcher,
    private readonly keeper: ParcelKeeper,
  ) {
    this.lane = home;
    this.audience = home.audience;
    this.size = sizeOf(envelope);
  }

  /** Whether this message, or an earlier step of its flow, can have run. */
  get mayHaveRun(): boolean {
    return this.id > 0 || this.attempt > 1 || this.envelope.hops > 0;
  }

  /** The service that it is meant for, or else the one that it was given to. */
  get service(): string | undefined {
    return this.lane.service ?? this.target?.node.service ?? this.lane.absence?.service;
  }

  /** A bridge's acknowledgement says nothing of the node beyond it. */
  get needsAcknowledgement(): boolean {
    return this.watcher.needsAcknowledgement && this.target!.node.distance === 0;
  }

  written(): void {
    this.watcher.progressed(this, 'written');
  }

  read(): void {
    this.watcher.progressed(this, 'read');
  }

  finished(failure: KinoErrorCode | undefined): void {
    this.failure = failure;
    this.keeper.finished(this);
  }

  returned(isRouteGone: boolean): void {
    this.keeper.returned(this, isRouteGone);
  }

  lost(reason: string, wasRead: boolean): void {
    this.keeper.lost(this, reason, wasRead);
  }
}

/** The copies of one message. They share its payload. */
export class Copies {
  /** How many of them the outbox holds. */
  count = 0;
  latest: Parcel | undefined;

  add(parcel: Parcel): void {
    parcel.copies = this;
    parcel.sibling = this.latest;
    this.latest = parcel;
  }

  *[Symbol.iterator](): Generator<Parcel> {
    for (let parcel = this.latest; parcel; parcel = parcel.sibling) yield parcel;
  }
}

/** Parcels in the order sent. A linked list, since a cancelled one leaves from the middle. */
export class Line {
  first: Parcel | undefined;
  #last: Parcel | undefined;

  *[Symbol.iterator](): Generator<Parcel> {
    for (let parcel = this.first; parcel; parcel = parcel.next) yield parcel;
  }

  /** Quick at both ends: a parcel is either new, or back from a link and older than the rest. */
  insert(parcel: Parcel): void {
    const { serial } = parcel.envelope;
    let next = this.#last && this.#last.envelope.serial > serial ? this.first : undefined;
    while (next && next.envelope.serial <= serial) next = next.next;
    parcel.next = next;
    parcel.previous = next ? next.previous : this.#last;
    if (parcel.previous) parcel.previous.next = parcel;
    else this.first = parcel;
    if (next) next.previous = parcel;
    else this.#last = parcel;
  }

  remove(parcel: Parcel): void {
    const { previous, next } = parcel;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.#last = previous;
    parcel.previous = parcel.next = undefined;
  }
}
