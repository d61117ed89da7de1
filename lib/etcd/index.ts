import { Etcd3, type IOptions, type Lease, type Namespace } from 'etcd3';
import { isDialAddress } from '../network/address.js';
import type { Campaign, Candidate, Election } from '../rendezvous/election.js';
import { label, refuse, wholeNumber } from '../runtime/checks.js';
import type { Timer } from '../runtime/clock.js';
import { describeError } from '../runtime/log.js';

/** The options of the `etcd3` client, and two of the election's. */
export interface EtcdElectionOptions extends IOptions {
  /** Servers with the same name form one cluster. Default: `nestjs-kino`. */
  name?: string;
  /** How long etcd waits for a silent leader. Default: 2, which is the least that etcd grants. */
  ttlSeconds?: number;
}

const POLL_MS = 250;
/** The leader stops a little before etcd can have let its lease go, whatever the two clocks do. */
const TRUSTED_SHARE = 0.8;

/** Elects the leader of a rendezvous cluster through etcd, so the members need no list of each other. */
export function etcdElection({
  name = 'nestjs-kino',
  ttlSeconds = 2,
  ...client
}: EtcdElectionOptions): Election {
  const hosts = [client.hosts ?? []].flat().flatMap((list) => String(list).split(','));
  const options = {
    prefix: `election/${encodeURIComponent(label(name, 'name'))}/`,
    ttlSeconds: wholeNumber(1)(ttlSeconds, 'ttlSeconds'),
    client: { ...client, hosts: hosts.map((host) => host.trim()).filter(Boolean) },
  };
  if (options.client.hosts.length === 0)
    refuse('hosts', "one or more of etcd's addresses", client.hosts);
  return { start: (candidate) => new EtcdCampaign(candidate, options) };
}

/**
 * etcd's election recipe: each member keeps a key on a lease, and the oldest key leads. The client's
 * own campaign is not used, since it goes on leading for up to twice its lease when etcd is cut off.
 */
class EtcdCampaign implements Campaign {
  members: readonly string[] = [];
  readonly #candidate: Candidate;
  readonly #client: Etcd3;
  readonly #keys: Namespace;
  readonly #ttlSeconds: number;
  #lease: Lease | undefined;
  #oldest: { address: string; isOwn: boolean; until: number } | undefined;
  #polling: Promise<void>;
  #timer: Timer | undefined;
  #expiry: Timer | undefined;
  #isClosed = false;

  constructor(
    candidate: Candidate,
    options: { prefix: string; ttlSeconds: number; client: IOptions },
  ) {
    this.#candidate = candidate;
    this.#ttlSeconds = options.ttlSeconds;
    // Without a deadline, a call to an etcd that has gone silent would never return.
    const defaultCallOptions = () => ({ deadline: Date.now() + options.ttlSeconds * 500 });
    this.#client = new Etcd3({ defaultCallOptions, ...options.client });
    this.#keys = this.#client.namespace(options.prefix);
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
    await this.#lease?.revoke().catch((error) => this.#warn(error));
    this.#client.close();
  }

  async #poll(): Promise<void> {
    const { clock } = this.#candidate.runtime;
    const until = clock.now() + this.#ttlSeconds * 1000 * TRUSTED_SHARE;
    try {
      const key = await this.#renew();
      const { kvs } = await this.#keys.getAll().sort('Create', 'Ascend').exec();
      if (!kvs.some((kv) => String(kv.key) === key))
        await this.#lease!.put(key).value(this.#candidate.address).exec();
      this.members = kvs.map(({ value }) => String(value)).filter(isDialAddress);
      const [address] = this.members;
      this.#oldest = address ? { address, isOwn: String(kvs[0]!.key) === key, until } : undefined;
      this.#expiry?.cancel();
      this.#expiry = clock.after(until - clock.now() + 1, this.#candidate.changed);
    } catch (error) {
      this.#warn(error);
    }
    if (this.#isClosed) return;
    this.#candidate.changed();
    this.#timer = clock.after(POLL_MS, () => (this.#polling = this.#poll()));
  }

  /** Returns this member's key. */
  async #renew(): Promise<string> {
    if (this.#lease && !this.#lease.revoked())
      await this.#lease.keepaliveOnce({ deadline: Date.now() + this.#ttlSeconds * 500 });
    else this.#lease = this.#keys.lease(this.#ttlSeconds, { autoKeepAlive: false });
    return this.#lease.grant();
  }

  #warn(error: unknown): void {
    this.#candidate.runtime.log.warnSparingly(
      'etcd',
      `Cannot take part in the election at etcd: ${describeError(error)}`,
    );
  }
}
