import type { Link } from '../link/link.js';
import type { Channel, Copy } from '../link/link-sender.js';
import { sizeOf, type Audience, type Envelope } from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import type { Outcome, Setback } from '../message/outcome.js';
import type { Payload } from '../message/payload.js';
import type { Destination } from './destination.js';
import type { Target } from './target.js';

/** Whoever sent a copy, and wants to know what becomes of it: a call, or a one-way message. */
export interface CopyOwner {
  /** Whether it wants to hear of `read`. */
  readonly needsAcknowledgement: boolean;
  /** Whether it has named the service or node that is to get the copy, and waits until that has. */
  readonly awaitsTarget?: boolean;
  /** The copy is `kept` for a service that is away, `written` to a link, or `read` by its target. */
  progressed?(copy: RoutedCopy, stage: 'kept' | 'written' | 'read'): void;
  /** The service that the copy waits for is back, but does not take it under the old declaration. */
  serviceChanged?(copy: RoutedCopy): void;
  /** The copy has run, or nobody wants it any more. Its receiver has reported any failure. */
  finished(copy: RoutedCopy, outcome: Outcome): void;
  /** With `isExcused`, one listener has missed an event: that is a dead letter, but the emit succeeds. */
  failed(copy: RoutedCopy, setback: Setback<Envelope>, isExcused: boolean): void;
  /**
   * This node has closed. The copy's target has read it and will finish it, but this node will not
   * hear.
   */
  abandoned?(copy: RoutedCopy, closure: KinoError): void;
}

/**
 * - `new`: it is not in the outbox. `Router.send` makes it `waiting` or `linked`, or fails it.
 * - `waiting`: no target has room for it. It becomes `linked` when one has, or `over` if it is
 *   withdrawn or has waited too long.
 * - `linked`: a link has it. It is `over` when its receiver has finished it, and `waiting` again if
 *   it is returned, or is lost and may safely be delivered again.
 * - `over`: it has left the outbox, and its owner has been told how it ended.
 */
export type CopyState = 'new' | 'waiting' | 'linked' | 'over';

/** Counts the copies of one envelope that the outbox holds, since they share its payload. */
export interface PayloadShare {
  copiesHeld: number;
}

/** A copy in the router's care, from when it is sent until it is finished or has failed. */
export class RoutedCopy implements Copy {
  state: CopyState = 'new';
  /** The part of `addressedTo` that its key picks, or all of that if it has no key. */
  destination: Destination;
  readonly audience: Audience;
  /** What it counts for on a link, and what in the outbox. They differ once it has been unpacked. */
  size: number;
  readonly heldSize: number;
  unpacked: Payload | undefined;
  /** When it first had to wait. */
  waitingSince = 0;
  /** Whether the `RestartBuffer` counts it. */
  isBuffered = false;
  /** Its owner has lost interest: it is not to be sent again, nor its failure reported. */
  isWithdrawn = false;
  /** What became of the attempt before, which explains a failure better than the lack of a route. */
  loss: KinoError | undefined;

  /** Peers, by id, that get it only if no other can be reached. */
  avoids: Set<string> | undefined;
  /** Whether a link has lost it, so that it may have run though it is not on a link now. */
  wasLost: boolean;

  target: Target | undefined;
  link: Link | undefined;
  channel: Channel | undefined;
  needsAcknowledgement = false;
  /** Set once its call has told the balancer how it ended, or is going to, so that the router must not. */
  endsWithCall = false;
  id = 0;
  writtenAt = 0;
  isOverdrawn = false;

  /** Its neighbours while it waits. */
  previous: RoutedCopy | undefined;
  next: RoutedCopy | undefined;

  constructor(
    readonly envelope: Envelope,
    readonly addressedTo: Destination,
    readonly owner: CopyOwner,
    public attempt = 1,
    readonly share?: PayloadShare,
  ) {
    this.wasLost = attempt > 1;
    this.destination = addressedTo;
    this.audience = addressedTo.audience;
    this.size = this.heldSize = sizeOf(envelope);
  }

  /** The payload as it is to be written. */
  get payload(): Payload {
    return this.unpacked ?? this.envelope.payload;
  }

  /** Has it go as `plain` from now on. No link may have it meanwhile. */
  unpackAs(plain: Payload): void {
    this.size += plain.size - this.payload.size;
    this.unpacked = plain;
  }

  /** Whether this message, or an earlier step of its flow, can have run. */
  get mayHaveRun(): boolean {
    return !this.isUnstarted || this.envelope.hops > 0;
  }

  /** Whether it is certain that no handler has started on this message. */
  get isUnstarted(): boolean {
    return this.id === 0 && !this.wasLost;
  }

  /** The service that it is meant for, or else the one that it was given to. */
  get service(): string | undefined {
    const { service, absence } = this.destination;
    return service ?? this.target?.node.service ?? absence?.service;
  }
}
