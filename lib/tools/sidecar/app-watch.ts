import type { Handler } from '../../core/actors/handler.js';
import { Trait } from '../../core/rendezvous/offer.js';
import { describeError } from '../../core/runtime/log.js';
import { waitFor } from '../../core/runtime/wait.js';
import type { NodeApi } from '../../node/node-api.js';
import type { App } from './app.js';
import { AppRun, type AppLife } from './app-run.js';
import type { Binding } from './config.js';
import { KeyLocks } from './key-locks.js';
import { TokenVerdicts } from './token-verdicts.js';

/** How long it waits before the next look at an app that is up, one that is down, and one that has refused it. */
const LOOK_MS = { up: 1_000, down: 250, refused: 5_000 };

export interface WatchParts {
  readonly app: App;
  readonly bindings: readonly Binding[];
  readonly caller: NodeApi;
  /** Makes a node that has not started. */
  newNode(): NodeApi;
}

/**
 * Offers the app's routes while it is up. Each life of the app has a node of its own, which joins when the app is
 * found up and closes when it is found down. So the network sees what it sees when a Nest app restarts.
 */
export class AppWatch {
  /** Whether its routes are offered. */
  isUp = false;
  readonly keys = new KeyLocks();
  readonly token = new TokenVerdicts();
  readonly #parts: WatchParts;
  /** The longest that the app is expected to take over a message. */
  readonly #longestWorkMs: number;
  #life: Life;
  #hasBegun = false;
  #problem: string | undefined;
  #refusedUntil = 0;
  /** The latest look that has begun, and the one that is to follow it. */
  #latest: Promise<void> | undefined;
  #checking: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #isClosing = false;
  /** The nodes of earlier lives, which wait for answers that the app still owes them. */
  readonly #ending = new Map<NodeApi, Promise<void>>();

  /** Throws if the node cannot have these handlers. */
  constructor(parts: WatchParts) {
    const { timeoutMs, gracePeriodMs } = parts.caller.settings;
    const limits = parts.bindings.map(({ options }) => options.timeoutMs ?? 0);
    this.#longestWorkMs = Math.max(timeoutMs, gracePeriodMs, ...limits);
    this.#parts = parts;
    this.#life = new Life(parts, this);
  }

  /** Those who ask during a look share the next one, since the app may have changed after this one began. */
  check(): Promise<void> {
    return (this.#checking ??= Promise.resolve(this.#latest).then(() => {
      this.#checking = undefined;
      return (this.#latest = this.#look());
    }));
  }

  refused(problem: string): void {
    this.#refusedUntil = performance.now() + LOOK_MS.refused;
    this.#down(problem);
  }

  /** Takes no more messages, and has the app finish those that were accepted. */
  async close(): Promise<void> {
    this.#isClosing = true;
    this.isUp = false;
    clearTimeout(this.#timer);
    await Promise.all([this.#life.node.close(), this.#endEarlierLives()]);
  }

  async #endEarlierLives(): Promise<void> {
    const { runtime, settings } = this.#parts.caller;
    await waitFor(runtime.clock, settings.gracePeriodMs, () => this.#ending.size === 0);
    await Promise.all([...this.#ending].flatMap(([node, ending]) => [node.halt(), ending]));
  }

  async #look(): Promise<void> {
    const { app } = this.#parts;
    const health = await app.probe();
    // An app with one thread cannot answer while it works. If that outlasts any message, it is frozen.
    const mayBeAtWork = app.inFlight > 0 && performance.now() - app.heardAt < this.#longestWorkMs;
    const isBusy = !health.isUp && health.isSilent && mayBeAtWork && this.#hasBegun;
    if (health.isUp) this.#up();
    else if (!isBusy) this.#down(health.problem);
    clearTimeout(this.#timer);
    if (!this.#isClosing)
      this.#timer = setTimeout(() => void this.check(), this.#hasBegun ? LOOK_MS.up : LOOK_MS.down);
  }

  #up(): void {
    if (this.#hasBegun || this.#isClosing || performance.now() < this.#refusedUntil) return;
    const life = this.#life;
    this.#hasBegun = true;
    life.node.announce().then(
      () => {
        if (life.isOver || this.#isClosing) return;
        this.isUp = true;
        this.#problem = undefined;
        this.#parts.caller.runtime.log.info('The app is up, and its routes are offered.');
      },
      (error) => life.isOver || this.refused(`its node cannot start: ${describeError(error)}`),
    );
  }

  #down(problem: string): void {
    if (problem !== this.#problem && !this.#isClosing)
      this.#parts.caller.runtime.log.warn(`The app's routes are not offered, since ${problem}.`);
    this.#problem = problem;
    if (!this.#hasBegun) return;
    this.#hasBegun = this.isUp = false;
    this.#life.isOver = true;
    this.token.appWentDown();
    // An app that stops closes its port first, and may then take its time over what it has read.
    const { node } = this.#life;
    const ending = node.drain(this.#longestWorkMs).then(() => node.close());
    this.#ending.set(
      node,
      ending.finally(() => this.#ending.delete(node)),
    );
    if (!this.#isClosing) this.#life = new Life(this.#parts, this);
  }
}

class Life implements AppLife {
  readonly app: App;
  readonly caller: NodeApi;
  readonly keys: KeyLocks;
  readonly token: TokenVerdicts;
  readonly node: NodeApi;
  isOver = false;

  constructor(
    { app, caller, bindings, newNode }: WatchParts,
    private readonly watch: AppWatch,
  ) {
    this.app = app;
    this.caller = caller;
    this.keys = watch.keys;
    this.token = watch.token;
    this.node = newNode();
    this.node.addHandlers(bindings.flatMap((binding) => this.#handlersFor(binding)));
  }

  async check(): Promise<void> {
    if (!this.isOver) await this.watch.check();
  }

  refused(problem: string): void {
    if (!this.isOver) this.watch.refused(problem);
  }

  #handlersFor({ section, routes, path, options }: Binding): Handler[] {
    const gates = [this.node.gate(options.concurrency)];
    return routes.map((route) => ({
      route,
      kind: section === 'handle' ? 'message' : 'event',
      options,
      gates,
      traits: routes.length > 1 ? Trait.EitherKind : 0,
      prepare: (job) => new AppRun(job, this, path),
    }));
  }
}
