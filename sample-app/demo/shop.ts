import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { Keys, KINO_CLI } from './keys.js';
import { Program, type ProgramOptions } from './program.js';

const REPLICAS = ['notifications', 'orders', 'stock', 'stock', 'payments', 'payments', 'shipping'];

/** The whole shop, as nine processes on this machine. */
export class Shop {
  readonly #programs: Program[] = [];
  readonly #keys = new Keys();
  #rendezvous = '';
  #isClosed = false;

  /** Its latest process. */
  get notifications(): Program {
    return this.#programs.findLast(({ name }) => name === 'notifications')!;
  }

  /** The flags with which `kino` joins, as the service `ops`. */
  get toolFlags(): string {
    const [secret, credential] = ['secret', 'ops'].map((name) => join(this.#keys.folder, name));
    return `-r ${this.#rendezvous} --secret-file ${secret} --credential-file ${credential}`;
  }

  /** Resolves to the gateway's URL. It takes any free port if `preferredPort` is 0 or in use. */
  async open(preferredPort: number): Promise<string> {
    const keys = this.#keys;
    // A service's credential pins the keys that the rendezvous has by then.
    await keys.add('rendezvous');
    await Promise.all(
      Array.from(new Set(['gateway', 'ops', ...REPLICAS]), (name) => keys.add(name)),
    );
    this.#rendezvous = await this.#start({
      name: 'rendezvous',
      script: KINO_CLI,
      args: ['rendezvous', '--listen', '127.0.0.1:0', '--access', keys.accessFile],
      env: keys.envOf('rendezvous'),
      readyLine: /listening on (\S+)/,
    });
    const port = (await isFree(preferredPort)) ? preferredPort : 0;
    // The order does not matter: a message waits for its handler to appear.
    const [url] = await Promise.all([
      this.#start({
        name: 'gateway',
        script: mainOf('gateway'),
        env: { ...this.#envOf('gateway'), PORT: String(port) },
        readyLine: /Listening on (\S+)/,
      }),
      ...REPLICAS.map((name) => this.#startService(name)),
    ]);
    return url;
  }

  async startNotifications(): Promise<void> {
    await this.#startService('notifications');
  }

  /**
   * Stops the latest first, so that each event's sender goes before its listeners, and the
   * rendezvous last. Rejects if any process failed.
   */
  async close(): Promise<void> {
    this.#isClosed = true;
    for (const program of this.#programs.toReversed()) await program.stop().catch(() => {});
    await Promise.all(this.#programs.map(({ ended }) => ended));
  }

  #startService(name: string): Promise<string> {
    const readyLine = /successfully started/;
    return this.#start({ name, script: mainOf(name), env: this.#envOf(name), readyLine });
  }

  #envOf(service: string): Record<string, string> {
    return { KINO_RENDEZVOUS: this.#rendezvous, ...this.#keys.envOf(service) };
  }

  #start(options: ProgramOptions): Promise<string> {
    if (this.#isClosed) throw new Error('The shop closed while it was opening');
    const program = new Program(options);
    this.#programs.push(program);
    const endedEarly = program.ended.then(() => {
      throw new Error(`${options.name} ended before it was ready`);
    });
    return Promise.race([program.ready, endedEarly]);
  }
}

function mainOf(service: string): URL {
  return new URL(`../${service}/main.js`, import.meta.url);
}

async function isFree(port: number): Promise<boolean> {
  const probe = createServer().listen(port, '127.0.0.1');
  try {
    await once(probe, 'listening');
    await once(probe.close(), 'close');
    return true;
  } catch {
    return false;
  }
}
