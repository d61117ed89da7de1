import type { MethodIdentity } from '../actors/handler.js';
import type { NodeExtras } from '../node/kino-node.js';
import type { Timer } from '../runtime/clock.js';
import { boundToItself } from './behind-proxies.js';
import type { LateFilters } from './late-filters.js';
import { NodeOwner } from './node-owner.js';
import type { KinoOptions } from './options.js';

const REMINDER_MS = 10_000;

/** The one node of an app that imports `KinoModule`, and how far that app has come. */
export class AppNode extends NodeOwner {
  isServerAttached = false;
  lateFilters: LateFilters | undefined;
  /** The controllers' methods that have these extras, in the order in which Nest binds them. */
  methodsOf: ((extras: object) => readonly MethodIdentity[]) | undefined;
  #isListening = false;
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
    this.#remind(
      'the app has not bootstrapped. After app.startAllMicroservices(), call app.init() or app.listen()',
    );
  }

  async bootstrapped(): Promise<void> {
    this.#isBootstrapped = true;
    this.#reminder?.cancel();
    // An app without a server may still have actors, threads and subscriptions.
    if (this.#isListening || !this.isServerAttached) await this.node.announce();
    else
      this.#remind(
        'ServerKino is not listening. Call app.startAllMicroservices(), or listen() on the microservice',
      );
  }

  override close(): Promise<void> {
    this.#reminder?.cancel();
    return super.close();
  }

  #remind(because: string): void {
    const { clock, log } = this.node.runtime;
    if (this.#isListening && this.#isBootstrapped) return;
    this.#reminder = clock.after(REMINDER_MS, () =>
      log.warn(`No routes are announced yet, because ${because}.`),
    );
  }
}
