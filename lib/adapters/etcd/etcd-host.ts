import type { EtcdSettings } from './etcd-options.js';
import { GrpcStatus, isRefusal, type GrpcChannel } from './grpc-channel.js';
import { encodeMessage, ProtoMessage, type ProtoFields } from './protobuf.js';

export interface EtcdEntry {
  readonly key: string;
  readonly value: string;
}

const KEEP_ALIVE = 'Lease/LeaseKeepAlive';
const SORT_ASCENDING = 1n;
const SORT_BY_CREATION = 2n;

/** The calls that the election makes, to one of etcd's hosts. Field numbers are those of etcd's `rpc.proto`. */
export class EtcdHost {
  /** Empty while etcd has authentication switched off. */
  #token: string | undefined;
  #loggingIn: Promise<string> | undefined;

  constructor(
    readonly name: string,
    private readonly channel: GrpcChannel,
    private readonly login: EtcdSettings['login'],
  ) {}

  /** Returns the id of a new lease. */
  async grant(ttlSeconds: number): Promise<bigint> {
    return (await this.#call('Lease/LeaseGrant', { 1: BigInt(ttlSeconds) })).integer(2);
  }

  /** Returns false if the lease has run out. */
  async keepAlive(lease: bigint): Promise<boolean> {
    return (await this.#call(KEEP_ALIVE, { 1: lease })).integer(3) > 0n;
  }

  /** Ends the lease and deletes its keys, unless it has already run out. */
  async revoke(lease: bigint): Promise<void> {
    await this.#call('Lease/LeaseRevoke', { 1: lease }).catch((error) => {
      if (!isRefusal(error) || error.status !== GrpcStatus.NotFound) throw error;
    });
  }

  async put({ key, value }: EtcdEntry, lease: bigint): Promise<void> {
    await this.#call('KV/Put', { 1: key, 2: value, 3: lease });
  }

  /** The entries under `prefix`, the oldest first. Only a host that reaches etcd's majority answers. */
  async list(prefix: `${string}/`): Promise<EtcdEntry[]> {
    // The range ends before its second key, and `0` is the character after `/`.
    const range = { 1: prefix, 2: `${prefix.slice(0, -1)}0` };
    const answer = await this.#call('KV/Range', {
      ...range,
      5: SORT_ASCENDING,
      6: SORT_BY_CREATION,
    });
    return answer.messages(2).map((entry) => ({ key: entry.text(1), value: entry.text(5) }));
  }

  close(): void {
    this.channel.close();
  }

  /**
   * A token stops working when it expires, when etcd restarts and when its users change. etcd words
   * these differently, so any refusal of a token from an earlier call leads to one new login.
   */
  async #call(method: string, fields: ProtoFields): Promise<ProtoMessage> {
    if (!this.login) return this.#send(method, fields);
    if (this.#token !== undefined) {
      try {
        return await this.#send(method, fields, this.#token);
      } catch (error) {
        if (!isRefusal(error)) throw error;
        this.#token = undefined;
      }
    }
    const { username, password } = this.login();
    // etcd hashes the password for each login, which is slow, so calls share one that is under way.
    this.#loggingIn ??= this.#send('Auth/Authenticate', { 1: username, 2: password })
      .then((answer) => answer.text(2), noTokenIfOpen)
      .then((token) => (this.#token = token))
      .finally(() => (this.#loggingIn = undefined));
    return this.#send(method, fields, await this.#loggingIn);
  }

  async #send(method: string, fields: ProtoFields, token?: string): Promise<ProtoMessage> {
    const path = `/etcdserverpb.${method}`;
    const message = encodeMessage(fields);
    const isStream = method === KEEP_ALIVE;
    return new ProtoMessage(await this.channel.call({ path, message, token, isStream }));
  }
}

/** Clients get their passwords before authentication is enabled, or they would be shut out at that moment. */
function noTokenIfOpen(error: unknown): string {
  if (isRefusal(error) && error.message.includes('authentication is not enabled')) return '';
  throw error;
}
