import type { CallOptions } from '../message/call-options.js';
import { OVERHEAD_BYTES, sizeOf } from '../message/envelope.js';
import type { Distribution, Envelope } from '../message/envelope.js';
import { amend, KinoError, type KinoErrorCode } from '../message/kino-error.js';
import { isTypedRoute, quoted, routeName } from '../message/route.js';
import type { Timer } from '../runtime/clock.js';
import type { Lane } from './lane.js';
import { Copies, type Parcel, type Watcher } from './parcel.js';
import type { Post } from './post.js';
import type { OtherVersions } from './version-watch.js';

/**
 * How far every copy of a one-way message must come before its sender goes on.
 *
 * - `sent`: it is written to a link, or kept for a service that is away. The loss of one listener's
 *   copy is a dead letter, and no failure of the sender's.
 * - `received`: its target has read it.
 * - `finished`: its handlers have succeeded.
 */
export type Milestone = 'sent' | 'received' | 'finished';

/** Whoever sent a one-way message. */
export interface MailingSender {
  /** Called once: when every copy has reached the milestone, or has failed. */
  sent(error: KinoError | undefined): void;
  /** Called for each copy that fails, before or after `sent`. `service` is the one that missed it. */
  failed(
    error: KinoError,
    envelope: Envelope,
    service: string | undefined,
    distribution: MailingOrder['distribution'],
  ): void;
  /** Called once, after `sent`: when every copy has been finished, or has failed here or there. */
  finished?(failure: KinoErrorCode | undefined): void;
}

export interface MailingOrder {
  readonly envelope: Envelope;
  /** A relay names the lanes itself, and carries on the count of attempts. */
  readonly distribution: Distribution | readonly Lane[];
  readonly attempt?: number;
  /** Default: `sent`. */
  readonly until?: Milestone;
  readonly options: CallOptions;
  readonly sender: MailingSender;
}

/** A message that has no reply, from when it is sent until all its copies are finished. */
export class Mailing implements Watcher, MailingOrder {
  readonly envelope: Envelope;
  readonly distribution: MailingOrder['distribution'];
  readonly attempt: number;
  readonly until: Milestone;
  readonly options: CallOptions;
  readonly sender: MailingSender;
  readonly #post: Post;
  readonly #copies = new Copies();
  #failure: KinoErrorCode | undefined;
  /** Copies that have not reached the milestone, plus one while there may be more to make. */
  #pending = 1;
  /** Copies that are not finished yet, plus one until the sender has heard `sent`. */
  #unfinished = 1;
  #error: KinoError | undefined;
  #hasLostCopy = false;
  /** The services that will have missed it, unless this node sends their version too. */
  #suspects: OtherVersions | undefined;
  #stopWatching: (() => void) | undefined;
  #stopSearching: (() => void) | undefined;

  constructor(post: Post, order: MailingOrder) {
    this.#post = post;
    this.envelope = order.envelope;
    this.distribution = order.distribution;
    this.attempt = order.attempt ?? 1;
    this.until = order.until ?? 'sent';
    this.options = order.options;
    this.sender = order.sender;
  }

  get needsAcknowledgement(): boolean {
    return this.until === 'received';
  }

  start(): void {
    const { envelope, distribution, options } = this;
    const { router } = this.#post;
    if (options.signal?.aborted) this.#stop('CANCELLED');
    else if (distribution === 'unicast') {
      this.#send(router.routes.get(envelope.route).unicast(options.to, options.node));
      this.#countDown();
    } else if (typeof distribution !== 'string') {
      for (const lane of distribution) this.#send(lane);
      this.#endSearch();
    } else {
      const lanes = this.#subscribers();
      if (!this.#isSearchOver(lanes.length > 0)) this.#search();
      else {
        for (const lane of lanes) this.#send(lane);
        this.#endSearch();
      }
    }
    if (this.#pending > 0 && (options.signal || envelope.deadline < Infinity)) this.#watchLimits();
  }

  progressed(parcel: Parcel, stage: 'kept' | 'written' | 'read'): void {
    if (this.until === 'sent' || stage === 'read') this.#accountFor(parcel);
  }

  finished(parcel: Parcel): void {
    const { failure } = parcel;
    this.#failure ??= failure;
    const matters = this.until === 'finished' || failure !== 'HANDLER_FAILED';
    if (failure && matters && !parcel.isAccountedFor) this.#error ??= failedThere(parcel, failure);
    this.#accountFor(parcel);
    this.#countFinished();
  }

  failed(parcel: Parcel, error: KinoError, isExcused: boolean): void {
    this.#report(error, parcel.service, isExcused || parcel.isAccountedFor);
    this.finished(parcel);
  }

  abandoned(parcel: Parcel, closure: KinoError): void {
    const facts = { route: routeName(this.envelope.route), node: this.#post.id, mayHaveRun: true };
    if (!parcel.isAccountedFor) this.#error ??= amend(closure, facts);
    this.#accountFor(parcel);
  }

  /** The service or node that the message is limited to, as a sentence names it. */
  get #target(): string | undefined {
    const { to, node } = this.options;
    // Naming a node does not narrow a broadcast.
    if (node !== undefined && this.distribution === 'emit') return `on node ${node}`;
    return to === undefined ? undefined : `in "${to}"`;
  }

  #subscribers(): readonly Lane[] {
    const { envelope, distribution, options } = this;
    const { to, node } = options;
    const isDirect = node !== undefined && distribution === 'emit';
    const fanOut = distribution === 'emit' && !isDirect ? 'emit' : 'broadcast';
    const lanes = this.#post.router.routes.subscribers(envelope.route, fanOut);
    if (to === undefined && !isDirect) return lanes;
    return lanes.filter((l) => (to ?? l.service) === l.service && (!isDirect || l.node === node));
  }

  #send(lane: Lane): void {
    const { router } = this.#post;
    const parcel = router.parcel(this.envelope, lane, this);
    this.#copies.add(parcel);
    parcel.attempt = this.attempt;
    this.#unfinished++;
    this.#pending++;
    router.send(parcel);
  }

  /** A sender that waits for a named target gives it as long to appear as a request would. One that is there and does not listen fails at once. */
  #isSearchOver(hasListeners: boolean): boolean {
    const { isClosed, router } = this.#post;
    if (isClosed) return true;
    if (!router.directory.isComplete) return false;
    if (hasListeners || this.until === 'sent' || !this.#target) return true;
    return router.directory.isServing(this.options.node ?? this.options.to!);
  }

  /**
   * Listeners that are known get their copies at once, in order with other messages. Those that the
   * directory reveals later get theirs then.
   */
  #search(): void {
    const { router, clock, routeTimeoutMs, searching } = this.#post;
    const served = new Set<string>();
    const look = (): void => {
      for (const lane of this.#subscribers()) {
        const key = [lane.route.name, lane.audience, lane.service].join('\n');
        // A copy that is kept for a service goes to its first replica, which needs no second one.
        const isTakenOver = lane.node !== undefined && served.delete(`${key}\n`);
        const own = `${key}\n${lane.node ?? ''}`;
        if (!served.has(own) && !isTakenOver) this.#send(lane);
        served.add(own);
      }
      if (this.#isSearchOver(served.size > 0)) this.#endSearch();
    };
    const { envelope } = this;
    const bytes = sizeOf(envelope) + OVERHEAD_BYTES;
    if (!router.outbox.hasRoom(searching, bytes)) {
      const { code, message } = router.outbox.refusal(envelope.route, searching);
      this.#report(this.#explain(code, message), this.options.to, false);
      return this.#countDown();
    }
    router.outbox.add(searching, bytes);
    const timer = clock.after(routeTimeoutMs, () => this.#endSearch());
    this.#stopSearching = () => {
      this.#stopSearching = undefined;
      timer.cancel();
      router.onChange.delete(look);
      router.outbox.remove(searching, bytes);
    };
    router.onChange.add(look);
    look();
  }

  #endSearch(): void {
    const { directory, outage } = this.#post.router;
    const { route } = this.envelope;
    this.#stopSearching?.();
    if (typeof this.distribution === 'string' && isTypedRoute(route)) this.#findSuspects();
    const isBlind = !directory.isComplete && !directory.hasNews;
    if (isBlind || !this.#copies.latest) {
      const where = this.#target ? ` ${this.#target}` : '';
      const error = isBlind
        ? this.#explain(
            'UNAVAILABLE',
            `Other nodes may listen to ${quoted(route)}${where}, but none is known. ${outage ?? ''}`.trim(),
          )
        : this.#explain('NO_ROUTE', `Nothing${where} listens to ${quoted(route)}.`);
      // The dead letters of the suspects will say more than this one could.
      if (!this.#suspects) this.#report(error, this.options.to, true);
      else if (this.until !== 'sent') this.#error ??= error;
      this.#hasLostCopy = true;
    }
    this.#countDown();
  }

  #findSuspects(): void {
    const { router, versions } = this.#post;
    const { to, node } = this.options;
    versions.note(this.envelope.route);
    const candidates = router.routes.otherVersions(this.envelope.route);
    if (candidates.size === 0 || (node !== undefined && this.distribution === 'emit')) return;
    const suspects = versions.missing(
      new Map([...candidates].filter(([name]) => (to ?? name) === name)),
    );
    if (suspects.size > 0) this.#suspects = suspects;
  }

  #watchLimits(): void {
    const { envelope, options } = this;
    const { clock } = this.#post;
    const cancel = (): void => this.#stop('CANCELLED');
    let timer: Timer | undefined;
    if (envelope.deadline < Infinity) {
      timer = clock.after(envelope.deadline - clock.now(), () => this.#stop('TIMEOUT'));
    }
    const unwatch = options.signal && this.#post.signals.watch(options.signal, cancel);
    this.#stopWatching = () => {
      timer?.cancel();
      unwatch?.();
    };
  }

  /** Stops waiting, and gives up on the copies that have not left. */
  #stop(code: 'CANCELLED' | 'TIMEOUT'): void {
    const awaited = [...this.#copies].filter(({ isAccountedFor }) => !isAccountedFor);
    const unsent = awaited.filter(({ id }) => id === 0);
    const what = `${quoted(this.envelope.route)} ${code === 'TIMEOUT' ? 'timed out' : 'was cancelled'}`;
    const error = this.#explain(
      code,
      `${what} before it could be ${unsent.length < awaited.length ? this.until : 'sent'}.`,
    );
    this.#stopSearching?.();
    for (const parcel of awaited) parcel.isAccountedFor = true;
    for (const parcel of unsent) {
      this.#post.router.withdraw(parcel);
      this.#unfinished--;
      this.#report(error, parcel.service, false);
    }
    if (awaited.length === 0) this.#report(error, this.options.to, false);
    this.#error ??= error;
    this.#pending = 1;
    this.#countDown();
  }

  #explain(code: KinoErrorCode, message: string): KinoError {
    const { route, hops } = this.envelope;
    const mayHaveRun = hops > 0 || [...this.#copies].some((parcel) => parcel.mayHaveRun);
    return new KinoError(code, message, {
      route: routeName(route),
      node: this.#post.id,
      mayHaveRun,
    });
  }

  #report(error: KinoError, service: string | undefined, isExcused: boolean): void {
    this.#hasLostCopy = true;
    this.#failure ??= error.code;
    if (!isExcused || this.until !== 'sent') this.#error ??= error;
    this.sender.failed(error, this.envelope, service, this.distribution);
  }

  #accountFor(parcel: Parcel): void {
    if (parcel.isAccountedFor) return;
    parcel.isAccountedFor = true;
    this.#countDown();
  }

  #countDown(): void {
    if (--this.#pending !== 0) return;
    this.#stopWatching?.();
    // A producer that awaits only lost messages would never let the event loop turn.
    if (this.#hasLostCopy) this.#post.clock.nextTurn(() => this.#announceSent());
    else this.#announceSent();
  }

  #announceSent(): void {
    // Only now can a producer that awaits this message send the other version.
    if (this.#suspects) this.#post.versions.judgeSoon(this.envelope, this.#suspects);
    // The failure of one copy does not make it safe to send them all again.
    const error = this.#error;
    const hasLeft = error && [...this.#copies].some(({ mayHaveRun }) => mayHaveRun);
    this.sender.sent(hasLeft ? amend(error, { mayHaveRun: true }) : error);
    this.#countFinished();
  }

  #countFinished(): void {
    if (--this.#unfinished === 0) this.sender.finished?.(this.#failure);
  }
}

/** The receiver has reported the failure in full, as a dead letter. Only its code comes back. */
function failedThere({ envelope, target, service }: Parcel, code: KinoErrorCode): KinoError {
  const node = target!.node.id;
  const message = `"${service}" did not handle ${quoted(envelope.route)} (${code}). The dead letter is on ${node}.`;
  return new KinoError(code, message, { route: routeName(envelope.route), node, mayHaveRun: true });
}
