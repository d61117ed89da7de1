import type { SignedPolicy } from '../access/policy.js';
import { Refusal } from '../link/greeting.js';
import type { PeerIdentity } from '../link/hello.js';
import { RENDEZVOUS, type Credential } from '../network/credential.js';
import { shortKey } from '../network/keys.js';
import { SHARED_KEY, type Connection } from '../network/network.js';
import type { Runtime } from '../runtime/runtime.js';
import { PolicyKeeper, type PolicySource } from './policy-keeper.js';
import { writePolicy, type AccessNews, type Introduction } from './protocol.js';
import type { Registration, Screen } from './registration.js';
import { screenNode } from './screening.js';

/** The refusals that tools are told of. They must fit into a greeting. */
const RECENT = { count: 8, ms: 60_000, length: 300 };
const NOBODY: PeerIdentity = { id: '', service: '', address: '' };

/** One connection that has been let in. */
interface Guest {
  readonly isMember: boolean;
  readonly readsPolicy: boolean;
  node: PeerIdentity;
  hasJoined: boolean;
}

/** Decides who may talk to a rendezvous that has an access file, keeps them told of the policy, and logs both. */
export class Gatekeeper {
  readonly #keeper: PolicyKeeper;
  readonly #guests = new Map<Connection, Guest>();
  readonly #recent = new Map<string, number>();

  /** `expel` ends a connection, and takes its node out of the directory. */
  constructor(
    credential: Credential,
    private readonly source: PolicySource,
    private readonly runtime: Runtime,
    private readonly expel: (connection: Connection) => void,
  ) {
    this.#keeper = new PolicyKeeper(credential, runtime, () => this.#review());
  }

  /** The keys of which another member of the cluster must hold one. */
  get memberKeys(): readonly string[] {
    const { mode, rendezvousKeys } = this.#keeper.policy;
    return mode === 'enforce' ? rendezvousKeys : [...rendezvousKeys, SHARED_KEY];
  }

  start(): Promise<void> {
    return this.source.start(this.#keeper);
  }

  close(): void {
    this.source.close();
    this.#keeper.close();
  }

  /** Throws a `Refusal` unless the caller may stay. */
  admit(connection: Connection, { members, node, policySerial = 0 }: Introduction): void {
    const guest = {
      isMember: !!members,
      readsPolicy: !!node,
      node: node ?? NOBODY,
      hasJoined: false,
    };
    // One that has a newer policy is judged when it registers, which is after it has sent that.
    if (guest.isMember || policySerial <= this.#keeper.policy.serial)
      this.#require(connection, guest);
    this.#guests.set(connection, guest);
  }

  newsFor({ peerKey }: Connection): AccessNews {
    const { policy, fileProblem } = this.#keeper;
    const { serial, mode } = policy;
    if (mode === 'enforce' && !policy.allows(policy.ownerOf(peerKey) ?? '', 'inspect'))
      return { serial, mode };
    const since = this.runtime.clock.now() - RECENT.ms;
    const refused = [...this.#recent].flatMap(([line, at]) => (at > since ? line : []));
    return { serial, mode, refused, fileProblem: fileProblem?.slice(0, 2 * RECENT.length) };
  }

  /** It comes before any news of other nodes, so that a node never has a peer without it. */
  sendPolicy(connection: Connection): void {
    const { policy } = this.#keeper;
    const guest = this.#guests.get(connection);
    const mayRead =
      guest && (policy.mode === 'audit' || !policy.problemWith(guest.node, connection.peerKey));
    if (mayRead && guest.readsPolicy) connection.send(writePolicy(policy));
  }

  heard(connection: Connection, policy: SignedPolicy): void {
    const isRival = this.#keeper.heard(policy, this.#guests.get(connection)!.node.id);
    if (isRival) this.sendPolicy(connection);
  }

  /**
   * Throws a `Refusal` unless the node may register this. `listed` is what the directory has under that id.
   * Returns the registration, which shows no more of its node than the policy allows.
   */
  screen(
    connection: Connection,
    given: Registration,
    listed: Registration | undefined,
  ): Registration {
    const { log } = this.runtime;
    const guest = this.#guests.get(connection)!;
    const { id, service, address } = given;
    guest.node = { id, service, address };
    // A replica could otherwise be given the greetings that are meant for another.
    const isTaken = listed !== undefined && listed.address !== address;
    const problem = this.#require(
      connection,
      guest,
      isTaken ? 'another node has its id' : undefined,
    );
    if (!guest.hasJoined) {
      const who = describe(connection, guest);
      if (!problem) log.info(`Joined: ${who}`);
      else log.warn(`Joined: ${who}. The mode "enforce" would refuse it, since ${problem}.`);
      if (!guest.readsPolicy)
        log.warn(
          `${id} is too old to reach the nodes that have a credential. Upgrade nestjs-kino there.`,
        );
    }
    guest.hasJoined = true;
    return given.through(this.#screen);
  }

  left(connection: Connection): void {
    const guest = this.#guests.get(connection);
    this.#guests.delete(connection);
    if (guest?.hasJoined) this.runtime.log.info(`Left: ${describe(connection, guest)}`);
  }

  readonly #screen: Screen = (node) => {
    const { policy } = this.#keeper;
    return policy.mode === 'enforce' ? screenNode(policy, node, node.gateway.service) : node;
  };

  /** Throws a `Refusal` if something is wrong with the guest. In the mode `audit` it returns what. */
  #require(connection: Connection, guest: Guest, otherProblem?: string): string | undefined {
    const { policy } = this.#keeper;
    const { peerKey } = connection;
    const problem = !guest.isMember
      ? (policy.problemWith(guest.node, peerKey) ?? otherProblem)
      : policy.ownerOf(peerKey) === RENDEZVOUS
        ? undefined
        : 'a member of the cluster needs a key that the access file lists for the rendezvous';
    if (problem === undefined || policy.mode === 'audit') return problem;
    const line = `Refused ${describe(connection, guest)}, since ${problem}.`;
    this.runtime.log.warnSparingly(line, line);
    this.#remember(line.slice(0, RECENT.length));
    throw new Refusal(problem, policy.serial);
  }

  #remember(line: string): void {
    const recent = this.#recent;
    recent.delete(line);
    recent.set(line, this.runtime.clock.now());
    if (recent.size > RECENT.count) recent.delete(recent.keys().next().value!);
  }

  /** Those that the new policy shuts out go first, so that they do not get it. */
  #review(): void {
    for (const [connection, guest] of this.#guests) {
      try {
        this.#require(connection, guest);
      } catch {
        this.expel(connection);
      }
    }
    for (const connection of this.#guests.keys()) this.sendPolicy(connection);
  }
}

/** The name and address are what the guest says. Only the key is proved. */
function describe({ peerKey }: Connection, { isMember, node }: Guest): string {
  const key = peerKey ? `key ${shortKey(peerKey)}` : 'no key';
  if (node.id === '') return `${isMember ? 'a member' : 'a caller'} (${key})`;
  const service = node.service ? `service "${node.service}"` : 'no service';
  return `${node.id} (${service}, ${key}, address ${node.address || 'unknown'})`;
}
