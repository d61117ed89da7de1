import type { Address } from '../../core/network/address.js';
import { systemRuntime } from '../../core/runtime/runtime.js';
import { waitFor } from '../../core/runtime/wait.js';
import { createNode, type NodeApi } from '../../node/node-api.js';
import { settingsOf, type NodeOptions } from '../../node/options.js';
import type { Token } from '../token.js';
import { App, type AppSettings } from './app.js';
import { AppWatch } from './app-watch.js';
import type { Binding } from './config.js';
import { SidecarServer } from './server.js';

export interface SidecarSettings {
  readonly listen: Address;
  readonly token: Token;
  readonly node: NodeOptions;
  /** Without it, the sidecar only sends. */
  readonly app: Omit<AppSettings, 'maxBodyBytes'> | undefined;
  readonly bindings: readonly Binding[];
}

/** Stands beside one replica of a service in another language, and speaks HTTP and JSON to it. */
export class Sidecar {
  readonly #listen: Address;
  /** It makes the app's calls, also while the app starts or stops. The app's routes have nodes of their own. */
  readonly #caller: NodeApi;
  readonly #app: App | undefined;
  readonly #watch: AppWatch | undefined;
  readonly #server: SidecarServer;
  #hasJoined = false;

  constructor({ listen, token, node, app, bindings }: SidecarSettings) {
    const settings = settingsOf(node);
    const newNode = (): NodeApi => createNode(settings, systemRuntime(console));
    const caller = (this.#caller = newNode());
    this.#listen = listen;
    this.#app = app && new App({ ...app, maxBodyBytes: settings.maxMessageBytes });
    this.#watch = this.#app && new AppWatch({ app: this.#app, bindings, caller, newNode });
    caller.status.subscribe((status) => (this.#hasJoined = status === 'connected'));
    this.#server = new SidecarServer(caller, token, () => ({
      joined: this.#hasJoined,
      app: !this.#watch ? 'none' : this.#watch.isUp ? 'up' : 'down',
    }));
  }

  /** Resolves to the address of its API. */
  async start(): Promise<Address> {
    const address = await this.#server.listen(this.#listen);
    await this.#caller.start();
    void this.#watch?.check();
    return address;
  }

  /** The app can call until it has finished its messages. Its last calls then get a grace period of their own. */
  async close(): Promise<void> {
    const { runtime, settings } = this.#caller;
    await this.#watch?.close();
    this.#server.stopListening();
    await waitFor(runtime.clock, settings.gracePeriodMs, () => this.#server.inFlight === 0);
    await this.#caller.close();
    this.#server.close();
    this.#app?.close();
  }
}
