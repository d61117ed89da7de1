import type { Timer } from '../runtime/clock.js';
import type { Runtime } from '../runtime/runtime.js';

/** How long a member keeps its promise to a holder, by its own clock. */
export const LEASE_MS = 1_500;
/** How much a member's clock may run fast or slow. The clocks need not agree on the time. */
export const MAX_DRIFT = 0.1;
/** The holder's own lease ends before every promise to it, even if its clock is the slowest. */
const HOLD_MS = (LEASE_MS * (1 - MAX_DRIFT)) / (1 + MAX_DRIFT);
const RENEW_MS = 300;
/** How long a bid waits for a majority. */
const BID_MS = 250;
/** Members bid one after another, so that they seldom split the vote. */
const STAGGER_MS = 40;

/** A bid is named by its bidder's id, which is new at each start, and by the bidder's count. */
export interface LeaseMessage {
  /** `ask` and `renew` want a promise, the second from a holder. `release` returns those made. */
  readonly kind: 'ask' | 'renew' | 'grant' | 'release';
  /** The sender's address, as in the list of members. */
  readonly from: string;
  readonly bidder: string;
  readonly bid: number;
}

export interface LeaseParts {
  readonly id: string;
  readonly self: string;
  readonly members: readonly string[];
  readonly runtime: Runtime;
  /** May lose, delay, repeat and reorder. */
  send(to: string, message: LeaseMessage): void;
  changed(): void;
  /** How long a member that has just started makes no promise. Only a test has cause to set it. */
  readonly silenceMs?: number;
}

/**
 * A majority lease with no disk and no synchronised clocks.
 *
 * Each member promises itself to one bidder at a time, for `LEASE_MS`. A bidder with the promises
 * of a majority holds the lease, counted from before it asked, and for less than they last. Two
 * majorities share a member, so two cannot hold it at once. A member that restarts has forgotten
 * its promise, so it is silent until any that it could have made has run out.
 */
export class Lease {
  readonly #parts: LeaseParts;
  readonly #silentUntil: number;
  /** This member's promise, and whether its bidder held the lease when it last asked. */
  #promise: { to: string; bidder: string; bid: number; until: number; holds: boolean } | undefined;
  /** This member's bids whose grants still count. */
  readonly #bids = new Map<number, { madeAt: number; grants: Set<string> }>();
  #lastBid = 0;
  #heldUntil = -Infinity;
  #timer: Timer | undefined;
  #expiry: Timer | undefined;
  #isStandingDown = false;

  constructor(parts: LeaseParts) {
    this.#parts = parts;
    this.#silentUntil = this.#now + (parts.silenceMs ?? LEASE_MS);
    this.#planNext();
  }

  get isHeld(): boolean {
    return this.#now < this.#heldUntil;
  }

  /** The member that holds the lease. Sure if it is this one, and else the latest news. */
  get holder(): string | undefined {
    if (this.isHeld) return this.#parts.self;
    const promise = this.#promise;
    const isLive = promise?.holds && promise.to !== this.#parts.self && this.#now < promise.until;
    return isLive ? promise.to : undefined;
  }

  receive(message: LeaseMessage): void {
    if (this.#now < this.#silentUntil) return;
    if (message.kind === 'grant') this.#countGrant(message);
    else if (message.kind === 'release') this.#takeBack(message);
    else this.#consider(message);
  }

  /** Gives up the lease and bids no more. It still answers the bids of others. */
  standDown(): void {
    this.#isStandingDown = true;
    this.#timer?.cancel();
    this.#expiry?.cancel();
    this.#heldUntil = -Infinity;
    this.#parts.changed();
    this.#release();
  }

  get #now(): number {
    return this.#parts.runtime.clock.now();
  }

  /** Until when this member cannot promise itself to `bidder`. */
  #busyUntil(bidder: string): number {
    const promise = this.#promise;
    return promise && promise.bidder !== bidder ? promise.until : -Infinity;
  }

  #consider({ kind, from, bidder, bid }: LeaseMessage): void {
    // Of two that bid at once, the later in the list gives way, and any gives way to a holder.
    const { self, members } = this.#parts;
    const outranks = kind === 'renew' || members.indexOf(from) < members.indexOf(self);
    if (from !== self && outranks && this.#bids.size > 0 && !this.isHeld) this.#release();
    if (this.#now < this.#busyUntil(bidder)) return;
    const latest = this.#promise?.bidder === bidder ? Math.max(bid, this.#promise.bid) : bid;
    const until = this.#now + LEASE_MS;
    this.#promise = { to: from, bidder, bid: latest, until, holds: kind === 'renew' };
    this.#send(from, { kind: 'grant', from: self, bidder, bid });
    this.#parts.changed();
  }

  #takeBack({ bidder, bid }: LeaseMessage): void {
    // A release can arrive after a later bid of the same bidder, and must not undo the promise to
    // that one.
    if (this.#promise?.bidder !== bidder || this.#promise.bid > bid) return;
    this.#promise = undefined;
    if (this.#bids.size === 0) this.#planNext();
  }

  #countGrant({ from, bidder, bid }: LeaseMessage): void {
    const { id, members, runtime, changed } = this.#parts;
    const open = bidder === id ? this.#bids.get(bid) : undefined;
    if (!open || open.grants.add(from).size <= members.length / 2) return;
    const wasHeld = this.isHeld;
    this.#heldUntil = Math.max(this.#heldUntil, open.madeAt + HOLD_MS);
    this.#bids.delete(bid);
    this.#expiry?.cancel();
    this.#expiry = runtime.clock.after(this.#heldUntil - this.#now + 1, changed);
    if (wasHeld || !this.isHeld) return;
    changed();
    // The new holder renews at once, so that the other members learn where to send their nodes.
    this.#bid();
  }

  #bid(): void {
    const { id, self, members } = this.#parts;
    const bid = ++this.#lastBid;
    const kind = this.isHeld ? 'renew' : 'ask';
    for (const [old, { madeAt }] of this.#bids)
      if (this.#now > madeAt + HOLD_MS) this.#bids.delete(old);
    this.#bids.set(bid, { madeAt: this.#now, grants: new Set() });
    this.#wait(this.isHeld ? RENEW_MS : BID_MS, () =>
      this.isHeld ? this.#bid() : this.#release(),
    );
    for (const member of members) this.#send(member, { kind, from: self, bidder: id, bid });
  }

  /** Frees the members that promised, which is safe only once their grants no longer count here. */
  #release(): void {
    const { id, self, members } = this.#parts;
    this.#bids.clear();
    const message = { kind: 'release', from: self, bidder: id, bid: this.#lastBid } as const;
    for (const member of members) this.#send(member, message);
    this.#planNext();
  }

  /** Bids once this member is free to promise itself: until then someone else may well lead. */
  #planNext(): void {
    if (this.#isStandingDown || this.isHeld) return;
    const { id, self, members, runtime } = this.#parts;
    const freeAt = (): number => Math.max(this.#silentUntil, this.#busyUntil(id));
    const turnMs = STAGGER_MS * (members.indexOf(self) + runtime.random());

    this.#wait(Math.max(0, freeAt() - this.#now) + turnMs, () =>
      this.#now < freeAt() ? this.#planNext() : this.#bid(),
    );
  }

  #wait(delayMs: number, task: () => void): void {
    this.#timer?.cancel();
    this.#timer = this.#parts.runtime.clock.after(delayMs, task);
  }

  #send(to: string, message: LeaseMessage): void {
    if (to === this.#parts.self) this.receive(message);
    else this.#parts.send(to, message);
  }
}
