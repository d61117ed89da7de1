import { isDialAddress } from '../../core/network/address.js';
import type { Campaign, Candidate } from '../../core/rendezvous/election.js';
import type { Timer } from '../../core/runtime/clock.js';
import { describeError } from '../../core/runtime/log.js';
import { EtcdCluster } from './etcd-cluster.js';
import type { EtcdSettings } from './etcd-options.js';

const POLL_MS = 250;
/** The leader stops a little before etcd can have let its lease go, whatever the two clocks do. */
const TRUSTED_SHARE = 0.8;

/** etcd's election recipe: each member keeps a key on a lease, and the oldest key leads. */
export class EtcdCampaign implements Campaign {
  members: readonly string[] = [];
  readonly #candidate: Candidate;
  readonly #settings: EtcdSettings;
  readonly #etcd: EtcdCluster;
  #lease: bigint | undefined;
  #oldest: { address: string; isOwn: boolean; until: number } | undefined;
  #polling: Promise<void>;
  #timer: Timer | undefined;
  #expiry: Timer | undefined;
  #isClosed = false;

  constructor(candidate: Candidate, settings: EtcdSettings) {
    this.#candidate = candidate;
    this.#settings = settings;
    this.#etcd = new EtcdCluster(settings, candidate.runtime.clock);
    this.#polling = this.#poll();
  }

  get leader(): string | undefined {
    const oldest = this.#oldest;
    if (!oldest || this.#candidate.runtime.clock.now() >= oldest.until) return undefined;
    // The key of this server's previous run may still be there.
    return oldest.address === this.#candidate.address && !oldest.isOwn ? undefined : oldest.address;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#timer?.cancel();
    await this.#polling;
    this.#expiry?.cancel();
    this.#oldest = undefined;
    const lease = this.#lease;
    if (lease !== undefined)
      await this.#etcd.ask((host) => host.revoke(lease)).catch((error) => this.#warn(error));
    this.#etcd.close();
  }

  async #poll(): Promise<void> {
    const { clock } = this.#candidate.runtime;
    const dueAt = clock.now() + POLL_MS;
    await this.#renewAndRead().catch((error) => this.#warn(error));
    if (this.#isClosed) return;
    this.#candidate.changed();
    this.#timer = clock.after(dueAt - clock.now(), () => (this.#polling = this.#poll()));
  }

  async #renewAndRead(): Promise<void> {
    const { address: own, runtime, changed } = this.#candidate;
    const { clock } = runtime;
    const { prefix, ttlSeconds } = this.#settings;
    const lease = (this.#lease ??= await this.#etcd.ask((host) => host.grant(ttlSeconds)));
    const until = clock.now() + ttlSeconds * 1000 * TRUSTED_SHARE;
    // Both go to one host. One that is cut off from the majority may still confirm a keep-alive that
    // counts for nothing, but it cannot answer the read.
    const entries = await this.#etcd.ask(async (host) =>
      (await host.keepAlive(lease)) ? host.list(prefix) : undefined,
    );
    if (!entries) {
      this.#lease = this.#oldest = undefined;
      throw new Error("this member's lease ran out, so it joins anew");
    }
    const key = `${prefix}${lease}`;
    this.members = entries.map(({ value }) => value).filter(isDialAddress);
    const [address] = this.members;
    this.#oldest = address ? { address, isOwn: entries[0]!.key === key, until } : undefined;
    this.#expiry?.cancel();
    this.#expiry = clock.after(until - clock.now() + 1, changed);
    if (!entries.some((entry) => entry.key === key))
      await this.#etcd.ask((host) => host.put({ key, value: own }, lease));
  }

  #warn(error: unknown): void {
    this.#candidate.runtime.log.warnSparingly(
      'etcd',
      `Cannot take part in the election at etcd: ${describeError(error)}`,
    );
  }
}
