import type { NodeApi } from '../../node/node-api.js';
import { Bundle } from './bundle.js';
import { Copy } from './copy.js';
import type { Dispatcher } from './dispatcher.js';
import type { Replicas } from './replicas.js';
import type { Claim, Exchanged, Store, Subscription, Wants } from './store.js';
import { READ_AHEAD, Window } from './window.js';

/** Progress that nothing waits for is recorded this rarely, which keeps the writes of many subscriptions few. */
const LAZY = { ms: 1_000, messages: 2_048 };
/** Entries that have filled the window for this long are shelved, if others could pass them. */
const CLOGGED_MS = 500;

export interface SessionParts {
  readonly node: NodeApi;
  readonly store: Store;
  readonly replicas: Replicas;
  readonly dispatcher: Dispatcher;
}

/** One claim on a subscription. It keeps a window filled from the tables, and the tables told of it. */
export class Session {
  readonly window: Window;
  isPaused = false;
  #serial: number;
  readonly #server: string;
  /** How far the log is known to go. */
  #head: number;
  #hasExceptions = true;
  #exceptionsDueAt = -Infinity;
  /** The routes whose exceptions were not fetched, since the window had some already. */
  #skippedRoutes: readonly number[] = [];
  #recordDueAt = Infinity;
  /** Entries of these routes are shelved as they are read, until one of another route has been reached. */
  #blocked = { routes: [] as readonly number[], until: -Infinity };
  #uncloggedAt = -Infinity;
  #isInDoubt = true;

  constructor(
    private readonly parts: SessionParts,
    { position, serial, server }: Claim,
  ) {
    this.window = new Window(position);
    this.#head = position;
    this.#serial = serial;
    this.#server = server;
  }

  /** Whether there may be anything to send now, here or in the tables. */
  get hasWork(): boolean {
    const { window } = this;
    const mayRead = this.#isInDoubt || window.position < this.#head || this.#isFetchDue;
    return mayRead || window.hasUnsent || window.needsRecord;
  }

  readUpTo(head: number): void {
    this.#head = Math.max(this.#head, head);
  }

  /** Something may have changed in the tables, which the next exchange finds out. */
  lookAgain(): void {
    this.#isInDoubt = true;
  }

  /** How long the next exchange can wait, unless something happens. */
  waitMs(mayRead: boolean): number {
    const now = this.parts.node.runtime.clock.now();
    if (this.#isRecordDue || this.#isInDoubt || (mayRead && (this.#mayReadOn || this.#isFetchDue)))
      return 0;
    return Math.min(this.#recordDueAt, mayRead ? this.#exceptionsDueAt : Infinity) - now;
  }

  /** Makes a round trip, if there is a reason to. Resolves to false if the claim no longer holds. */
  async exchange(
    subscription: Subscription,
    { mustRecord, mayRead }: { mustRecord: boolean; mayRead: boolean },
  ): Promise<boolean> {
    const { store, dispatcher } = this.parts;
    const { window } = this;
    if (mayRead) await this.#unclog(subscription.id);
    const records = this.#isRecordDue || (mustRecord && window.hasNews);
    if (records && window.changesRows)
      [this.#hasExceptions, this.#exceptionsDueAt] = [true, -Infinity];
    const fetches = mayRead && this.#isFetchDue;
    const wants = this.#wants(subscription, fetches, mayRead && this.#mayReadOn);
    if (!records && !fetches && wants.entries === 0 && !this.#isInDoubt) return true;

    const progress = records ? { ...window.record(), started: dispatcher.recording() } : undefined;
    this.#isInDoubt = false;
    if (records) this.#recordDueAt = Infinity;
    const claim = { serial: this.#serial, server: this.#server };
    const answer = await store.exchange(subscription.id, claim, progress?.record, wants);
    if (!answer) return false;
    if (progress) this.#serial++;
    progress?.recorded();
    progress?.started();
    this.#take(answer, fetches);
    return true;
  }

  get #mayReadOn(): boolean {
    return this.window.position < this.#head && this.window.room > 0;
  }

  get #isFetchDue(): boolean {
    const isDue = this.parts.node.runtime.clock.now() >= this.#exceptionsDueAt;
    return isDue || this.#skippedRoutes.some((id) => !this.window.hasRowsOf(id));
  }

  get #isRecordDue(): boolean {
    const { node, dispatcher } = this.parts;
    const { window } = this;
    const now = node.runtime.clock.now();
    if (window.hasNews) this.#recordDueAt = Math.min(this.#recordDueAt, now + LAZY.ms);
    return (
      window.needsRecord ||
      dispatcher.needsRecord ||
      dispatcher.unrecorded >= LAZY.messages ||
      now >= this.#recordDueAt
    );
  }

  #wants({ routes }: Subscription, fetches: boolean, reads: boolean): Wants {
    const { window } = this;
    const ids = fetches ? routes.map(({ id }) => id) : [];
    if (fetches) this.#skippedRoutes = ids.filter((id) => window.hasRowsOf(id));
    return {
      after: window.position,
      entries: reads ? window.room : 0,
      bytes: READ_AHEAD.bytes,
      routes: ids.filter((id) => !window.hasRowsOf(id)),
      inHand: fetches ? window.rowsInHand() : [],
      blocked: window.position < this.#blocked.until ? this.#blocked.routes : [],
      hasExceptions: this.#hasExceptions,
    };
  }

  #take(
    { rows, upto, head, dueMs, hasExceptions, isPaused }: Exchanged,
    hasFetched: boolean,
  ): void {
    const { node, replicas } = this.parts;
    const now = node.runtime.clock.now();
    this.isPaused = isPaused;
    this.readUpTo(head);
    // Without a replica nobody can say which handlers there are, so the rows are read again later.
    if (isPaused || replicas.isEmpty) return void (this.#exceptionsDueAt = -Infinity);
    this.#hasExceptions = hasExceptions;
    if (hasFetched) this.#exceptionsDueAt = now + (dueMs ?? Infinity);
    const copies: Copy[] = [];
    for (const bundle of rows.map((row) => new Bundle(row)))
      for (const index of bundle.about.positions.keys()) copies.push(new Copy(bundle, index, now));
    for (const copy of copies.toSorted((a, b) => a.position - b.position)) this.#admit(copy);
    this.window.movedTo(upto);
  }

  #admit(copy: Copy): void {
    const { window } = this;
    const { about, isToShelve } = copy.bundle;
    if (!about.trail || copy.hasRow) return isToShelve ? window.shelve(copy) : window.add(copy);
    // The subscription has been wound back, and some of its routes have had this entry.
    const { had } = about.trail;
    if (this.parts.replicas.isStillOwed({ ...copy.address, isUnicast: false }, had!))
      window.shelve(copy, had);
  }

  /** A slow key or a blocked route must not fill the window, and keep the messages behind it waiting. */
  async #unclog(subscription: number): Promise<void> {
    const { node, store } = this.parts;
    const { window } = this;
    const staleAt = node.runtime.clock.now() - CLOGGED_MS;
    if (window.room > 0 || window.position >= this.#head || this.#uncloggedAt > staleAt) return;
    this.#uncloggedAt = staleAt + CLOGGED_MS;
    const routes = window.blockedRoutes(staleAt);
    window.shelveHeld(staleAt, routes);
    const until =
      routes.length > 0 ? await store.lastUnblocked(subscription, window.position, routes) : null;
    if (until === null) return;
    this.#blocked = { routes, until };
    window.shelveRoutes(routes);
  }
}
