import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Server } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import type { AccessFile } from '../support/access.js';
import { Child } from '../support/child.js';
import type { Commands } from '../support/obey.js';
import type { commands as callerCommands } from './programs/caller.js';
import type { commands as memberCommands } from './programs/member.js';
import type { commands as nodesCommands } from './programs/nodes.js';

const secret = 'every connection of this benchmark is encrypted';

export const range = (count: number) => Array.from({ length: count }, (_, index) => index);

async function listen(server: Server): Promise<string> {
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** A cluster of three and the processes around it, all on loopback. Closing it ends them. */
export class Site {
  readonly #children: { stop(signal: NodeJS.Signals): Promise<void> }[] = [];
  readonly #members = new Map<string, Child<typeof memberCommands>>();
  readonly #closing = new AbortController();
  #cluster: string[] = [];

  /** With `access`, its caller is the service `caller`. */
  constructor(readonly access?: AccessFile) {}

  /** What a node needs in order to join. */
  get options() {
    return { rendezvous: this.#cluster, secret };
  }

  async start(): Promise<void> {
    const servers = range(3).map(() => createServer());
    this.#cluster = await Promise.all(servers.map(listen));
    await Promise.all(servers.map((server) => once(server.close(), 'close')));
    await Promise.all(this.#cluster.map((address) => this.startMember(address)));
    await this.leader();
  }

  async startMember(address: string): Promise<void> {
    const member = this.#spawn<typeof memberCommands>('member');
    const security = {
      secret,
      access: this.access?.path,
      credential: this.access?.credentials.rendezvous,
    };
    await member.run('start', { listen: address, cluster: this.#cluster, ...security });
    this.#members.set(address, member);
  }

  async leader() {
    for (; ; await this.sleep(50)) {
      for (const [address, member] of this.#members) {
        if (await member.run('isLeader')) return { address, member };
      }
    }
  }

  async caller(rendezvous = this.#cluster) {
    const caller = this.#spawn<typeof callerCommands>('caller');
    await caller.run('start', { rendezvous, secret, credential: this.access?.credentials.caller });
    return caller;
  }

  /** A process for nodes. It has loaded its code, so that no figure includes that. */
  async host() {
    const host = this.#spawn<typeof nodesCommands>('nodes');
    await host.run('start', this.options, [], 0);
    return host;
  }

  /** A node with no routes, whose TCP payload to and from the leader is counted. */
  async probe() {
    const port = Number((await this.leader()).address.split(':')[1]);
    const bytes = { heard: 0, sent: 0 };
    const tap = createServer({ noDelay: true }, (node) => {
      const leader = connect({ host: '127.0.0.1', port, noDelay: true });
      node.on('data', ({ length }) => (bytes.sent += length)).on('error', () => leader.destroy());
      leader.on('data', ({ length }) => (bytes.heard += length)).on('error', () => node.destroy());
      node.pipe(leader).pipe(node);
    });
    this.#closing.signal.addEventListener('abort', () => tap.close());
    return { bytes, node: await this.caller([await listen(tap)]) };
  }

  sleep(durationMs: number): Promise<void> {
    return delay(durationMs, undefined, { signal: this.#closing.signal });
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await Promise.all(this.#children.map((child) => child.stop('SIGKILL')));
  }

  #spawn<Program extends Commands>(program: string) {
    this.#closing.signal.throwIfAborted();
    const child = new Child<Program>(new URL(`programs/${program}.js`, import.meta.url));
    this.#children.push(child);
    return child;
  }
}
