import { is } from '../link/bytes.js';
import { greeting, readGreeting } from '../link/greeting.js';
import { bindAddress, formatAddress, type Address } from '../network/address.js';
import type { Connection, ConnectionListener, Listener, Network } from '../network/network.js';
import { safeToBind, SECURITY_CHECKS, type SecurityOptions } from '../network/security.js';
import { zmqNetwork } from '../network/zmq/zmq-network.js';
import { milliseconds, options, withMethods } from '../runtime/checks.js';
import { describeError } from '../runtime/log.js';
import { freshId, type Runtime } from '../runtime/runtime.js';
import { readRegistration } from './protocol.js';
import { Registry } from './registry.js';

export interface RendezvousOptions extends SecurityOptions {
  /** `host:port` to bind; port 0 takes a free one. Default: `127.0.0.1:7400`. */
  listen?: string;
  /** When a node whose process or host stopped answering is struck off. Default: 10 000. */
  peerTimeoutMs?: number;
  /** What to run on in place of ZeroMQ, such as a `MemoryNetwork` in tests. */
  network?: Network;
}

export const DEFAULT_RENDEZVOUS: Address = { host: '127.0.0.1', port: 7400 };

const checkOptions = options({
  ...SECURITY_CHECKS,
  listen: bindAddress,
  peerTimeoutMs: milliseconds(100),
  network: withMethods<Network>('attach'),
});

/** Where nodes meet. It tells each what the others handle, and carries none of their messages. */
export class RendezvousServer {
  readonly id: string;
  readonly #options: ReturnType<typeof checkOptions>;
  readonly #runtime: Runtime;
  #starting: Promise<void> | undefined;
  #listener: Listener | undefined;
  #registry: Registry | undefined;

  constructor(given: RendezvousOptions, runtime: Runtime) {
    this.#options = checkOptions(given, 'rendezvous options');
    this.#runtime = runtime;
    this.id = freshId('rendezvous', runtime);
  }

  /** The `host:port` that it listens on, once it has started. */
  get address(): string {
    if (!this.#listener) throw new Error('The rendezvous is not listening. Start the app first.');
    return formatAddress(this.#listener.address);
  }

  start(): Promise<void> {
    return (this.#starting ??= this.#start());
  }

  async close(): Promise<void> {
    await this.#starting?.catch(() => {});
    this.#registry?.close();
    this.#registry = undefined;
    await this.#listener?.close();
  }

  async #start(): Promise<void> {
    const { clock, log } = this.#runtime;
    const { network = zmqNetwork, listen = DEFAULT_RENDEZVOUS, secret } = this.#options;
    const timeoutMs = this.#options.peerTimeoutMs ?? 10_000;
    const host = await network.attach({ owner: this.id, secret, timeoutMs, log });
    const address = await safeToBind(host, listen, this.#options);
    this.#listener = await host.listen(address, (connection) => this.#accept(connection));
    this.#registry = new Registry(clock);
    log.info(`Rendezvous listening on ${this.address}`);
  }

  #accept(connection: Connection): ConnectionListener {
    let isGreeted = false;
    const read = (frame: Buffer): void => {
      if (!this.#registry) connection.close();
      else if (isGreeted) this.#registry.register(connection, readRegistration(frame));
      else {
        readGreeting(frame, 'rendezvous', is.shaped({}));
        isGreeted = true;
        connection.send(greeting('rendezvous', {}));
      }
    };
    return {
      frame: (frame) => {
        try {
          read(frame);
        } catch (error) {
          const reason = describeError(error);
          this.#runtime.log.warnSparingly('protocol', `Closed a connection: ${reason}.`);
          if (!isGreeted) connection.send(greeting('rendezvous', { refusal: reason }));
          this.#registry?.remove(connection);
          connection.close();
        }
      },
      closed: () => this.#registry?.remove(connection),
    };
  }
}
