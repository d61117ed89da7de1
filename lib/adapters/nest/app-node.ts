import type { MethodIdentity } from '../../core/actors/handler.js';
import type { Timer } from '../../core/runtime/clock.js';
import type { NodeExtras } from '../../node/kino-node.js';
import { boundToItself } from './behind-proxies.js';
import type { LateFilters } from './late-filters.js';
import { NodeOwner } from './node-owner.js';
import type { KinoOptions } from './options.js';

const REMINDER_MS = 10_000;
/**
 * How long after `startAllMicroservices()` a `main.ts` is taken to have left out `init()`. It is
 * counted in ticks, so that a process that was stalled on its way to `init()` is not blamed.
 */
const INIT_WAIT = { ticks: 10, tickMs: 100 };

/** The one node of an app that imports `KinoModule`, and how far that app has come. */
export class AppNode extends NodeOwner {
  isServerAttached = false;
  lateFilters: LateFilters | undefined;
  /** The controllers' methods that have these extras, in the order in which Nest binds them. */
  methodsOf: ((extras: object) => readonly MethodIdentity[]) | undefined;
  /** Called if the server listens, and nothing has begun to initialise the app. */
  onInitMissing: (() => void) | undefined;
  #isListening = false;
  #hasInitBegun = false;
  #isBootstrapped = false;
  #reminder: Timer | undefined;

  constructor(options: KinoOptions, extras?: NodeExtras) {
    super(options, extras);
    boundToItself(this);
  }

  /** Routes are announced when this and `bootstrapped` have both been called, in either order. */
  async serverListens(): Promise<void> {
    this.isServerAttached = this.#isListening = true;
    this.#reminder?.cancel();
    if (this.#isBootstrapped) return this.node.announce();
    await this.node.start();
    if (this.#hasInitBegun) this.initBegins();
    else this.#awaitInit(INIT_WAIT.ticks);
  }

  /** `app.init()` has been called, so the routes wait for it however long it takes. */
  initBegins(): void {
    this.#hasInitBegun = true;
    if (this.#isListening) this.#remind('the app is still starting. Does one of its hooks hang?');
  }

  async bootstrapped(): Promise<void> {
    this.#isBootstrapped = true;
    this.#reminder?.cancel();
    // An app without a server may still have actors, threads and subscriptions.
    if (this.#isListening || !this.isServerAttached) await this.node.announce();
    else
      this.#remind(
        'ServerKino is not listening. Call app.startAllMicroservices(), or listen() on the microservice.',
      );
  }

  override close(): Promise<void> {
    this.#reminder?.cancel();
    return super.close();
  }

  #awaitInit(ticksLeft: number): void {
    if (ticksLeft === 0) this.onInitMissing?.();
    else this.#after(INIT_WAIT.tickMs, () => this.#awaitInit(ticksLeft - 1));
  }

  #remind(because: string): void {
    const { log } = this.node.runtime;
    this.#after(REMINDER_MS, () => log.warn(`No routes are announced yet, because ${because}`));
  }

  /** Runs `task` later, in place of any earlier one, unless the routes are announced by then. */
  #after(delayMs: number, task: () => void): void {
    this.#reminder?.cancel();
    if (this.isClosed || (this.#isListening && this.#isBootstrapped)) return;
    this.#reminder = this.node.runtime.clock.after(delayMs, task);
  }
}
