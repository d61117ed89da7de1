import { quoted } from '../../core/message/route.js';
import type { NodeApi } from '../../node/node-api.js';
import type { RetryOptions } from '../retry-policy.js';
import { Attempts } from './attempts.js';
import { Dispatcher } from './dispatcher.js';
import type { Heartbeat } from './heartbeat.js';
import { Replicas } from './replicas.js';
import { Routine } from './routine.js';
import { Session } from './session.js';
import type { Change, ExceptionGroup, Store, Subscription } from './store.js';
import type { SubscriptionBook } from './subscription-book.js';

/** How often a courier looks again at copies that wait, since time alone may let them go. */
const REVIEW_MS = 100;
const UNSURE_MS = 1_000;

export interface CourierParts {
  readonly node: NodeApi;
  readonly store: Store;
  readonly heartbeat: Heartbeat;
  readonly book: SubscriptionBook;
  readonly retry: RetryOptions;
}

/**
 * Delivers one subscription, for as long as this replica owns it. It claims the subscription, which opens a
 * `Session`, and claims it again whenever that is void: after a statement has failed, an operator has
 * stepped in, or the service's routes have changed.
 */
export class Courier {
  readonly #routine: Routine;
  readonly #replicas: Replicas;
  readonly #attempts: Attempts;
  readonly #dispatcher: Dispatcher;
  #subscription: Subscription;
  #session: Session | undefined;
  /** The service's routes as they were when its exceptions were last given their states. */
  #restatedFor = '';
  #routesNow = '';
  /** Since when the service has run without each route, by its id. */
  #missingSince = new Map<number, number>();
  #isWanted = true;
  #isStopping = false;
  #isFlushing = false;
  #isDispatchDue = false;

  /** `onEnd` is called when this replica no longer owns the subscription. */
  constructor(
    private readonly parts: CourierParts,
    subscription: Subscription,
    private readonly onEnd: () => void,
  ) {
    const { node } = parts;
    this.#subscription = subscription;
    this.#routine = new Routine(node.runtime, () => this.#round());
    this.#dispatcher = new Dispatcher({
      node,
      replicas: (this.#replicas = new Replicas(node)),
      attempts: (this.#attempts = new Attempts(parts)),
      subscription: () => this.#subscription,
      progressed: () => this.#dispatchSoon(),
    });
  }

  get position(): number {
    return this.#session?.window.position ?? Infinity;
  }

  get isIdle(): boolean {
    return this.#dispatcher.isIdle;
  }

  get mayHandOver(): boolean {
    return this.#dispatcher.mayHandOver;
  }

  /** Whether it has anything in flight, or anything that it could send now. */
  get isBusy(): boolean {
    return !this.isIdle || (this.#isWanted && (this.#session?.hasWork ?? true));
  }

  /** The subscription or the network has changed. One that is not wanted is given up once it is idle. */
  update(subscription: Subscription | undefined, isWanted: boolean): void {
    const { book, node } = this.parts;
    const { service, routes } = (this.#subscription = subscription ?? this.#subscription);
    const replicas = this.#replicas;
    this.#isWanted = isWanted;
    replicas.update(this.#subscription, book.replicasOf(service));
    const retired = routes.filter(({ isRetired }) => isRetired);
    this.#routesNow = JSON.stringify([
      replicas.routes(),
      replicas.barred(),
      retired.map(({ id }) => id),
    ]);
    const missing = routes.filter(
      ({ route, isRetired }) => !isRetired && !replicas.subscribesTo(route),
    );
    const [before, now] = [this.#missingSince, node.runtime.clock.now()];
    this.#missingSince = new Map(
      isWanted ? missing.map(({ id }) => [id, before.get(id) ?? now]) : [],
    );
    this.#session?.lookAgain();
    this.#routine.wake();
  }

  readUpTo(head: number): void {
    this.#session?.readUpTo(head);
    this.#routine.wake();
  }

  /** Resolves when what has been finished is recorded, or cannot be. */
  async flush(): Promise<void> {
    this.#isFlushing = true;
    await this.#routine.runAgain();
  }

  stopSending(): void {
    this.#isStopping = true;
  }

  async stop(): Promise<void> {
    await this.flush();
    // If the claim was void, only the next one has recorded anything.
    if (!this.#session) await this.flush();
    this.end();
  }

  /** It delivers nothing more. */
  end(): void {
    this.#isStopping = true;
    this.#closeSession();
    this.#dispatcher.cancelAll();
    void this.#routine.stop();
    this.onEnd();
  }

  get #maySend(): boolean {
    return (
      this.#isWanted &&
      !this.#isStopping &&
      !this.#session?.isPaused &&
      this.parts.heartbeat.isValid
    );
  }

  /** Receipts come in bunches, and one pass over the window serves a bunch. */
  #dispatchSoon(): void {
    if (this.#isDispatchDue) return;
    this.#isDispatchDue = true;
    this.parts.node.runtime.clock.soon(() => {
      this.#isDispatchDue = false;
      this.#dispatch();
      this.#routine.wake();
    });
  }

  #dispatch(): void {
    if (this.#maySend) this.#dispatcher.dispatch();
  }

  async #round(): Promise<number> {
    try {
      return await this.#work();
    } catch (error) {
      // Nobody knows whether the statement was committed.
      this.#closeSession();
      throw error;
    }
  }

  /** Resolves to how long the next round can wait. */
  async #work(): Promise<number> {
    const { store } = this.parts;
    const session = (this.#session ??= await this.#claim());
    if (!session) {
      this.end();
      return Infinity;
    }
    this.#dispatch();
    // A success that the window will not come to is recorded by another claim.
    const hasStrays = !(this.#maySend && session.hasWork) && this.#dispatcher.hasSuccesses;
    const isStale = hasStrays || (this.#maySend && this.#restatedFor !== this.#routesNow);
    const isLeaving = !this.#isWanted && !this.#isStopping && this.isIdle;
    const mustRecord = isStale || isLeaving || this.#isFlushing;
    this.#isFlushing = false;
    const holds = await session.exchange(this.#subscription, {
      mustRecord,
      mayRead: this.#maySend && !isStale,
    });
    if (!holds || isStale) {
      this.#closeSession();
      return 0;
    }
    if (isLeaving && !this.#isWanted) {
      await store.release(this.#subscription.id);
      this.end();
      return Infinity;
    }
    this.#dispatch();
    const retiringMs = await this.#retireRoutes();
    const reviewMs = this.#maySend && session.window.hasUnsent ? REVIEW_MS : Infinity;
    return Math.min(retiringMs, reviewMs, session.waitMs(this.#maySend));
  }

  async #claim(): Promise<Session | undefined> {
    const { store, node } = this.parts;
    const { id } = this.#subscription;
    const successes = this.#dispatcher.successes();
    const claim = await store.claim(id, successes);
    if (!claim) return undefined;
    const mayJudge = !this.#replicas.isEmpty;
    this.#restatedFor = mayJudge ? this.#routesNow : '';
    const changes = claim.groups
      .map((group): [ExceptionGroup, Change] => [group, this.#standingOf(group)])
      .filter(([group, { state }]) => mayJudge && state !== group.state);
    if (changes.length > 0) await store.restate(id, changes);
    const session = new Session(
      { node, store, replicas: this.#replicas, dispatcher: this.#dispatcher },
      claim,
    );
    this.#dispatcher.open(session.window, claim.round, successes);
    return session;
  }

  #standingOf(group: ExceptionGroup): Change {
    if (this.#replicas.hasHandler(group)) return { state: 'ready' };
    return this.#attempts.unhandled(
      group,
      group.routeId,
      this.#subscription,
      this.#replicas.routes(),
    );
  }

  /** Retires the routes that the service has run without for `restartGraceMs`. Resolves to when the next is due. */
  async #retireRoutes(): Promise<number> {
    const { node, store } = this.parts;
    const { clock, log } = node.runtime;
    const { service, routes } = this.#subscription;
    let waitMs = Infinity;
    for (const [id, since] of this.#missingSince) {
      // While the rendezvous is down, a replica with the route may have started unseen.
      const mayJudge = this.#maySend && !node.router.directory.outage;
      const leftMs = Math.max(
        mayJudge ? 0 : UNSURE_MS,
        since + node.settings.restartGraceMs - clock.now(),
      );
      waitMs = Math.min(waitMs, leftMs);
      if (leftMs > 0) continue;
      const { route } = routes.find((each) => each.id === id)!;
      await store.retire(id);
      if (this.#missingSince.has(id)) this.#missingSince.set(id, Infinity);
      log.warn(
        `"${service}" runs without its durable handler of ${quoted(route)}, so that route is retired, and what it had not finished is parked. If the handler returns it gets what it has missed. If it is gone for good, run "kino durable forget" with that service and --route.`,
      );
    }
    return waitMs;
  }

  #closeSession(): void {
    this.#session = undefined;
    this.#dispatcher.close();
  }
}
