import { isIP } from 'node:net';
import { MemoryNetwork } from 'nestjs-kino/testing';
import type { Address } from '../../lib/core/network/address.js';
import type {
  Connection,
  ConnectionListener,
  Host,
  Network,
} from '../../lib/core/network/network.js';
import type { Dice } from './dice.js';
import type { VirtualTime } from './virtual-time.js';

/** How long the DNS of a Kubernetes cluster repeats an answer, by default. */
export const DNS_CACHE_MS = 30_000;

/** A network on which each process has an IP address of its own, and DNS answers from a cache. */
export class PodNetwork {
  readonly memory: MemoryNetwork;
  /** What DNS would answer without its cache. */
  readonly records = new Map<string, string[]>();
  /** Addresses that lead to one of several pods, as that of a `Service` does. */
  readonly balancers = new Map<string, () => string[]>();
  readonly #cache = new Map<string, { ips: string[]; until: number }>();
  /** A `MemoryNetwork` has one host, so each `ip:port` that is listened on gets a port there. */
  readonly #ports = new Map<string, number>();

  constructor(
    private readonly time: VirtualTime,
    private readonly dice: Dice,
  ) {
    this.memory = new MemoryNetwork({ clock: time, latencyMs: () => dice.between(1, 3) });
  }

  /** Nothing answers at the address of a deleted pod, not even with a refusal. */
  delete(ip: string) {
    for (const key of this.#ports.keys()) if (key.startsWith(`${ip}:`)) this.#ports.delete(key);
  }

  /** The network as the pod at `ip` sees it. Behind NAT, its interface has another address. */
  at(ip: string, insideIp = ip): Network {
    return {
      attach: async (settings) => {
        const host = await this.memory.attach(settings);
        return {
          resolve: async (address) => this.#resolve(address),
          interfaceToward: async () => insideIp,
          listen: async (address, accept) => {
            const listener = await host.listen({ host: ip, port: 0 }, accept);
            const port = address.port || listener.address.port;
            this.#ports.set(`${ip}:${port}`, listener.address.port);
            return { address: { host: address.host, port }, close: listener.close };
          },
          dial: (address, listener) => this.#dial(host, address, listener, settings.timeoutMs),
        };
      },
    };
  }

  #resolve({ host, port }: Address) {
    if (isIP(host)) return [{ host, port }];
    const now = this.time.now();
    if (now >= (this.#cache.get(host)?.until ?? 0))
      this.#cache.set(host, { ips: this.records.get(host)!, until: now + DNS_CACHE_MS });
    return this.#cache.get(host)!.ips.map((ip) => ({ host: ip, port }));
  }

  #dial(host: Host, to: Address, listener: ConnectionListener, timeoutMs: number): Connection {
    const [{ host: ip }] = this.#resolve(to);
    const pod = this.dice.pick(this.balancers.get(ip)?.() ?? [ip]);
    const port = this.#ports.get(`${pod}:${to.port}`);
    if (port) return host.dial({ host: pod, port }, listener);
    const timer = this.time.after(timeoutMs, () => listener.closed('nothing answers there'));
    return { send() {}, close: () => timer.cancel() };
  }
}
