import type { Access } from '../access/access.js';
import { ProtocolError } from '../link/bytes.js';
import { dialAddress, type Address } from '../network/address.js';
import type { Connection, ConnectionListener, Host } from '../network/network.js';
import type { Timer } from '../runtime/clock.js';
import { describeError } from '../runtime/log.js';
import type { Runtime } from '../runtime/runtime.js';
import { LeaderSearch } from './leader-search.js';
import {
  PING_MS,
  readPing,
  readPolicy,
  readUpdate,
  writePolicy,
  writeRegistration,
} from './protocol.js';
import type { ClusterNews, Location, Update, Welcome } from './protocol.js';
import type { Registration } from './registration.js';

/** A leader that misses this many pings is about to lose its lease, or has lost it. */
const MISSED_PINGS = 3;
/** A server that ends each connection at once is not dialled in a tight loop. */
const PAUSE_MS = 25;

export interface RendezvousListener {
  connected(address: string): void;
  /** Once for each outage, and again for each new reason. */
  lost(address: string, reason: string): void;
  updated(update: Update): void;
  /** The policy does not admit this node. `lost` follows. */
  excluded(reason: string): void;
}

export interface RendezvousClientParts {
  readonly addresses: readonly Address[];
  readonly host: Host;
  readonly runtime: Runtime;
  readonly access: Access;
  readonly listener: RendezvousListener;
}

/** Keeps one node registered at the leading rendezvous, and hears what changes. It never gives up. */
export class RendezvousClient {
  readonly #parts: RendezvousClientParts;
  readonly #reasonsGiven = new Set<string>();
  #registration: Registration;
  #listed: Registration | undefined;
  #members: readonly Address[] = [];
  #locations: readonly Location[] = [];
  #search: LeaderSearch | undefined;
  #connection: Connection | undefined;
  #timer: Timer | undefined;

  constructor(parts: RendezvousClientParts, registration: Registration) {
    this.#parts = parts;
    this.#registration = registration;
    this.#findLeader();
  }

  /** Whether the rendezvous has listed the latest registration, or cannot be reached to do so. */
  get isSettled(): boolean {
    if (!this.#connection) return this.#reasonsGiven.size > 0;
    return this.#listed?.equals(this.#registration) ?? false;
  }

  register(registration: Registration): void {
    if (registration.equals(this.#registration)) return;
    this.#registration = registration;
    this.#connection?.send(writeRegistration(registration));
  }

  close(): void {
    this.#timer?.cancel();
    this.#search?.stop();
    this.#connection?.close();
    this.#connection = this.#listed = undefined;
  }

  #findLeader(): void {
    const { addresses, host, runtime, access, listener } = this.#parts;
    const { id, service, address: ownAddress } = this.#registration;
    this.#search = new LeaderSearch({
      host,
      runtime,
      introduction: () => ({
        node: { id, service, address: ownAddress },
        policySerial: access.signedPolicy?.serial,
      }),
      keys: () => access.rendezvousKeys,
      // A leader that has started with an old file soon learns better from other nodes.
      excluded: (reason, serial) =>
        serial >= (access.policy?.serial ?? 0) && listener.excluded(reason),
      addresses: () => [...addresses, ...this.#members],
      locations: () => this.#locations,
      welcomed: ({ members, location, locations = [] }, address) => {
        if (location) this.#learn({ members, locations: [location, ...locations] });
        // A server that has only just joined its cluster may not list itself yet.
        else if (members.length > 0) this.#learn({ members: [...members, address], locations });
      },
      found: (connection, address, welcome) => this.#follow(connection, address, welcome),
      failed: (reasons) => {
        for (const [address, reason] of reasons) this.#report(address, reason);
      },
    });
  }

  #follow(connection: Connection, address: string, welcome: Welcome): ConnectionListener {
    const {
      access,
      runtime: { clock },
    } = this.#parts;
    const closed = (reason: string): void => {
      this.close();
      this.#report(address, reason);
      this.#timer = clock.after(PAUSE_MS, () => this.#findLeader());
    };
    // Ticks are counted and not time, so that a node whose own event loop was blocked does not blame
    // the leader.
    let missed = 0;
    const tick = (): void => {
      if (missed++ === MISSED_PINGS) closed('the leader has gone silent');
      else this.#timer = clock.after(PING_MS, tick);
    };
    if (welcome.isClustered) tick();
    this.#connection = connection;
    // A leader with an old file may not even know this node's key.
    const own = access.signedPolicy;
    if (own && own.serial > (welcome.access?.serial ?? Infinity)) connection.send(writePolicy(own));
    connection.send(writeRegistration(this.#registration));
    let lastPolicy: string | undefined;
    return {
      closed,
      frame: (frame) => {
        missed = 0;
        try {
          const [news, policy] = [readPing(frame), readPolicy(frame)];
          const newer = policy && access.adopt(policy, policy.json === lastPolicy);
          lastPolicy = policy?.json ?? lastPolicy;
          if (newer) connection.send(writePolicy(newer));
          if (news) this.#learn(news);
          else if (!policy) this.#apply(readUpdate(frame), address);
        } catch (error) {
          closed(describeError(error));
        }
      },
    };
  }

  #learn({ members, locations = [] }: ClusterNews): void {
    if (members.length === 0) return;
    this.#members = members.map((member) => dialAddress(member, 'member'));
    // A server that has not met every member yet does not make this node forget where the rest run.
    const known = [...locations, ...this.#locations];
    this.#locations = [...new Set(members)].flatMap(
      (name) => known.find(({ member }) => member === name) ?? [],
    );
  }

  #apply(update: Update, address: string): void {
    const { credential, policy } = this.#parts.access;
    if (credential && !policy) throw new ProtocolError('it has sent no policy');
    this.#listed =
      update.registrations.find(({ id }) => id === this.#registration.id) ?? this.#listed;
    if (update.isSnapshot) {
      this.#reasonsGiven.clear();
      this.#parts.listener.connected(address);
    }
    this.#parts.listener.updated(update);
  }

  #report(address: string, reason: string): void {
    if (this.#reasonsGiven.has(reason)) return;
    this.#reasonsGiven.add(reason);
    this.#parts.listener.lost(address, reason);
  }
}
