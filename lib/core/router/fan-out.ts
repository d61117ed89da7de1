import type { SendOptions } from '../message/call-options.js';
import { Audience, type Distribution, type Envelope } from '../message/envelope.js';
import { amend, KinoError, type KinoErrorCode } from '../message/kino-error.js';
import { setbackOf, type Outcome, type Setback } from '../message/outcome.js';
import { isTypedRoute, quoted, routeName } from '../message/route.js';
import type { Basics } from '../monitoring/basics.js';
import type { Destination } from './destination.js';
import type { ListenerSearch, Seeker } from './listener-search.js';
import { RoutedCopy, type CopyOwner, type PayloadShare } from './routed-copy.js';
import type { Router } from './router.js';
import { whatItWaitedFor } from './routing-errors.js';
import type { OtherVersions, VersionWatch } from './version-watch.js';

/**
 * How far every copy of a one-way message must come before its sender goes on.
 *
 * - `sent`: it is written to a link, or kept for a service that is away. The loss of one listener's
 *   copy is a dead letter, and no failure of the sender's.
 * - `received`: its target has read it.
 * - `finished`: its handlers have succeeded.
 */
export type Milestone = 'sent' | 'received' | 'finished';

/** One copy of a one-way message that has failed. */
export interface Loss extends Setback<Envelope> {
  /** The service that missed it. */
  readonly service: string | undefined;
  readonly isUnicast: boolean;
}

/** Whoever sent a one-way message. */
export interface OneWayObserver {
  /** Called once: when every copy has reached the milestone, or has failed. */
  reached?(error: KinoError | undefined): void;
  /** Called for each copy that fails, before or after `reached`. Default: it is a dead letter. */
  lost?(loss: Loss): void;
  /** Called once, after `reached`: when every copy has been finished, or has failed here or there. */
  finished?(failure: KinoError | undefined): void;
}

/** The handlers of one route in one service. */
export type Listener = Pick<Destination, 'route' | 'service' | 'audience'>;

export interface Publication {
  readonly envelope: Envelope;
  /** How to find its destinations, or those themselves. */
  readonly distribution: Distribution | readonly Destination[];
  /** Above 1 if another node has tried to deliver it before. */
  readonly attempt?: number;
  /** Default: `sent`. */
  readonly until?: Milestone;
  readonly options: SendOptions;
  /** Says which listeners get the event another way. It is then no failure that nobody else listens. */
  readonly isServed?: (listener: Listener) => boolean;
  readonly observer: OneWayObserver;
}

export interface FanOutParts extends Basics {
  readonly router: Router;
  readonly search: ListenerSearch;
  readonly versions: VersionWatch;
}

/** A copy of a one-way message. The copies form a linked list, which saves an array for each message. */
class OneWayCopy extends RoutedCopy {
  older: OneWayCopy | undefined;
  /** Whether the sender is still waiting for it to reach the milestone. */
  isAwaited = true;
}

/** Makes the copies of one one-way message, and follows them until all are finished. */
export class FanOut implements CopyOwner, PayloadShare, Seeker {
  copiesHeld = 0;
  readonly envelope: Envelope;
  readonly options: SendOptions;
  readonly #distribution: Publication['distribution'];
  readonly #attempt: number;
  readonly #until: Milestone;
  readonly #isServed: Publication['isServed'];
  readonly #observer: OneWayObserver;
  readonly #parts: FanOutParts;
  #newest: OneWayCopy | undefined;
  /** Copies that have not reached the milestone, plus one while there may be more to make. */
  #awaited = 1;
  /** Copies that are not finished yet, plus one until the observer has heard `reached`. */
  #unfinished = 1;
  /** The first failure of any copy, and the first that is the sender's failure too. */
  #failure: KinoError | undefined;
  #error: KinoError | undefined;
  /** The services that will have missed it, unless this node sends their version too. */
  #suspects: OtherVersions | undefined;
  #stopWatching: (() => void) | undefined;
  #stopSearching: (() => void) | undefined;

  constructor(parts: FanOutParts, publication: Publication) {
    this.#parts = parts;
    this.envelope = publication.envelope;
    this.options = publication.options;
    this.#distribution = publication.distribution;
    this.#attempt = publication.attempt ?? 1;
    this.#until = publication.until ?? 'sent';
    this.#isServed = publication.isServed;
    this.#observer = publication.observer;
  }

  get needsAcknowledgement(): boolean {
    return this.#until === 'received';
  }

  get awaitsTarget(): boolean {
    return this.#until !== 'sent' && this.#where !== '';
  }

  start(): void {
    const { envelope, options } = this;
    const { router, search } = this.#parts;
    const distribution = this.#distribution;
    if (options.signal?.aborted) this.#stop('CANCELLED');
    else if (distribution === 'unicast') {
      this.found(router.routes.get(envelope.route).unicast(options.to, options.node));
      this.#countDown();
    } else if (typeof distribution === 'string') {
      this.#stopSearching = search.start(this, distribution);
    } else {
      for (const destination of distribution) this.found(destination);
      this.searched();
    }
    if (this.#awaited > 0 && (options.signal || envelope.deadline < Infinity)) this.#watchLimits();
  }

  found(destination: Destination, isAwaited = true): void {
    if (this.#isServed?.(destination)) return;
    const copy = new OneWayCopy(this.envelope, destination, this, this.#attempt, this);
    copy.older = this.#newest;
    this.#newest = copy;
    this.#unfinished++;
    copy.isAwaited = isAwaited;
    if (isAwaited) this.#awaited++;
    this.#parts.router.send(copy);
  }

  searched(refusal?: KinoError): void {
    const { router, versions } = this.#parts;
    const { isComplete, hasNews, outage = '' } = router.directory;
    const { route } = this.envelope;
    const { to, node } = this.options;
    if (typeof this.#distribution === 'string' && isTypedRoute(route) && !refusal) {
      const suspects = versions.sending(
        route,
        (service, other) =>
          (to ?? service) === service &&
          !this.#isServed?.({ route: other, service, audience: Audience.Service }),
      );
      if (node === undefined || this.#distribution === 'broadcast') this.#suspects = suspects;
      if (this.#suspects && this.#until === 'finished')
        this.#error ??= versions.repeatedMiss(this.envelope, this.#suspects);
    }
    // A listener that lacks its right fails nothing, but it must not miss the event unnoticed.
    let skipped: string | undefined;
    if (typeof this.#distribution === 'string') {
      for (const need of router.permits.barringListeners(route, this.options))
        skipped = router.access.refusals.lacks(need, true);
    }
    // A node that the rendezvous does not admit cannot know who listens.
    if (!hasNews) refusal ??= router.access.excluded();
    if (refusal) this.#report(this.#explain(refusal.code, refusal.message), to, false);
    else if (!isComplete && !hasNews) {
      const message = `Other nodes may listen to ${quoted(route)}${this.#where}, but none is known. ${outage}`;
      this.#report(this.#explain('UNAVAILABLE', message.trim()), to, true);
    } else if (!this.#newest && !this.#isServed) {
      const error = skipped
        ? this.#explain('FORBIDDEN', skipped)
        : this.#explain('NO_ROUTE', `Nothing${this.#where} listens to ${quoted(route)}.`);
      // Each service that hears another version gets a dead letter of its own, which says more.
      if (this.#suspects) this.#noteFailure(error, true);
      else this.#report(error, to, true);
    }
    this.#countDown();
  }

  progressed(copy: OneWayCopy, stage: 'kept' | 'written' | 'read'): void {
    if (this.#until === 'sent' || stage === 'read') this.#stopAwaiting(copy);
  }

  finished(copy: OneWayCopy, { error }: Outcome): void {
    this.#failure ??= error;
    // A handler that threw has at least received its copy.
    const matters = this.#until === 'finished' || error?.code !== 'HANDLER_FAILED';
    if (matters && copy.isAwaited) this.#error ??= error;
    this.#stopAwaiting(copy);
    this.#countFinished();
  }

  failed(copy: OneWayCopy, { error }: Setback, isExcused: boolean): void {
    this.#report(error, copy.service, isExcused || !copy.isAwaited);
    this.#stopAwaiting(copy);
    this.#countFinished();
  }

  /** Replaces the copy with one for each handler that the service has gained for this event. */
  serviceChanged(copy: OneWayCopy): void {
    const { router } = this.#parts;
    const distribution = this.#distribution;
    if (distribution !== 'emit' && distribution !== 'broadcast') return;
    const isNew = ({ route, audience, service, hasTargets }: Destination): boolean =>
      hasTargets &&
      service === copy.service &&
      !this.#copies().some(
        ({ addressedTo: old }) =>
          old.service === service && old.route === route && old.audience === audience,
      );
    const gained = router.routes.listeners(this.envelope.route, distribution).filter(isNew);
    if (gained.length === 0) return;
    router.withdraw(copy);
    for (const destination of gained) this.found(destination, copy.isAwaited);
    this.finished(copy, { kind: 'handedOver', step: this.envelope });
  }

  abandoned(copy: OneWayCopy, closure: KinoError): void {
    if (copy.isAwaited) this.#error ??= this.#explain(closure.code, closure.message);
    this.#stopAwaiting(copy);
  }

  /** The service or node that the message is limited to, as part of a sentence. */
  get #where(): string {
    const { to, node } = this.options;
    if (node !== undefined && this.#distribution === 'emit') return ` on node ${node}`;
    return to === undefined ? '' : ` in "${to}"`;
  }

  #copies(): OneWayCopy[] {
    const copies: OneWayCopy[] = [];
    for (let copy = this.#newest; copy; copy = copy.older) copies.push(copy);
    return copies;
  }

  #watchLimits(): void {
    const { clock, signals } = this.#parts;
    const { deadline } = this.envelope;
    const { signal } = this.options;
    const timer =
      deadline < Infinity
        ? clock.after(deadline - clock.now(), () => this.#stop('TIMEOUT'))
        : undefined;
    const unwatch = signal && signals.watch(signal, () => this.#stop('CANCELLED'));
    this.#stopWatching = () => {
      timer?.cancel();
      unwatch?.();
    };
  }

  /** Stops waiting, and gives up on the copies that have not left. */
  #stop(code: 'CANCELLED' | 'TIMEOUT'): void {
    const awaited = this.#copies().filter(({ isAwaited }) => isAwaited);
    const unsent = awaited.filter(({ id }) => id === 0);
    const what = code === 'TIMEOUT' ? 'timed out' : 'was cancelled';
    const stage = unsent.length < awaited.length ? this.#until : 'sent';
    const error = this.#explain(
      code,
      `${quoted(this.envelope.route)} ${what} before it could be ${stage}.${unsent[0] ? whatItWaitedFor(unsent[0]) : ''}`,
    );
    this.#stopSearching?.();
    for (const copy of awaited) copy.isAwaited = false;
    for (const copy of unsent) {
      this.#parts.router.withdraw(copy);
      this.#unfinished--;
      this.#report(error, copy.service, false);
    }
    if (awaited.length === 0) this.#report(error, this.options.to, false);
    this.#error ??= error;
    this.#awaited = 1;
    this.#countDown();
  }

  /** The failure of one copy does not make it safe to send them all again. */
  get #mayHaveRun(): boolean {
    return this.envelope.hops > 0 || this.#copies().some(({ mayHaveRun }) => mayHaveRun);
  }

  #explain(code: KinoErrorCode, message: string): KinoError {
    const route = routeName(this.envelope.route);
    return new KinoError(code, message, {
      route,
      node: this.#parts.nodeId,
      mayHaveRun: this.#mayHaveRun,
    });
  }

  #report(error: KinoError, service: string | undefined, isExcused: boolean): void {
    this.#noteFailure(error, isExcused);
    if (!this.#observer.lost) return this.#parts.deadLetters.report(error, this.envelope, service);
    const mayHaveStarted = this.#copies().some(({ isUnstarted }) => !isUnstarted);
    const isUnicast = this.#distribution === 'unicast';
    this.#observer.lost({ ...setbackOf(this.envelope, error, mayHaveStarted), service, isUnicast });
  }

  #noteFailure(error: KinoError, isExcused: boolean): void {
    this.#failure ??= error;
    if (!isExcused || this.#until !== 'sent') this.#error ??= error;
  }

  #stopAwaiting(copy: OneWayCopy): void {
    if (!copy.isAwaited) return;
    copy.isAwaited = false;
    this.#countDown();
  }

  #countDown(): void {
    if (--this.#awaited !== 0) return;
    this.#stopWatching?.();
    // A failure is reported on the next turn. Otherwise a loop that awaits one failing message after
    // another would never let the event loop turn.
    if (this.#failure) this.#parts.clock.nextTurn(() => this.#announce());
    else this.#announce();
  }

  #announce(): void {
    // Only now can a producer that awaits this message send the other version.
    if (this.#suspects) this.#parts.versions.judgeSoon(this.envelope, this.#suspects);
    const error = this.#error;
    // A copy that is kept for an absent service has not run yet, but it will.
    const mayRun =
      error && (this.#mayHaveRun || this.#copies().some(({ state }) => state !== 'over'));
    this.#observer.reached?.(mayRun ? amend(error, { mayHaveRun: true }) : error);
    this.#countFinished();
  }

  #countFinished(): void {
    if (--this.#unfinished === 0) this.#observer.finished?.(this.#failure);
  }
}
