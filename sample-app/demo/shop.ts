import { once } from 'node:events';
import { createServer } from 'node:net';
import { Program, type ProgramOptions } from './program.js';

/** What `npx kino` runs. */
const KINO_CLI = new URL('tools/cli/main.js', import.meta.resolve('nestjs-kino'));

/** The whole shop, as nine processes on this machine. */
export class Shop {
  readonly #programs: Program[] = [];
  #env: Record<string, string> = {};
  #isClosed = false;

  /** Its latest process. */
  get notifications(): Program {
    return this.#programs.findLast(({ name }) => name === 'notifications')!;
  }

  /** Resolves to the gateway's URL. It takes any free port if `preferredPort` is 0 or in use. */
  async open(preferredPort: number): Promise<string> {
    const rendezvous = await this.#start({
      name: 'rendezvous',
      script: KINO_CLI,
      args: ['rendezvous', '--listen', '127.0.0.1:0'],
      readyLine: /listening on (\S+)/,
    });
    this.#env = { KINO_RENDEZVOUS: rendezvous };
    const port = (await isFree(preferredPort)) ? preferredPort : 0;
    // The order does not matter: a message waits for its handler to appear.
    const [url] = await Promise.all([
      this.#start({
        name: 'gateway',
        script: mainOf('gateway'),
        env: { ...this.#env, PORT: String(port) },
        readyLine: /Listening on (\S+)/,
      }),
      ...['notifications', 'orders', 'stock', 'stock', 'payments', 'payments', 'shipping'].map(
        (name) => this.#startService(name),
      ),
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
    return this.#start({ name, script: mainOf(name), env: this.#env, readyLine });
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
