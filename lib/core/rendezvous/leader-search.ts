import { greeting, Refusal } from '../link/greeting.js';
import { dialAddress, formatAddress, type Address } from '../network/address.js';
import type { Connection, ConnectionListener, Host } from '../network/network.js';
import type { Timer } from '../runtime/clock.js';
import { describeError } from '../runtime/log.js';
import type { Runtime } from '../runtime/runtime.js';
import { backoffMs } from '../runtime/wait.js';
import { readWelcome, type Introduction, type Location, type Welcome } from './protocol.js';

/** Well under the time that a new registry waits for its nodes. */
const RETRY = { firstMs: 50, maxMs: 400 };
/** An address that has not answered by then does not keep the next from being tried. */
const STAGGER_MS = 150;

export interface SearchParts {
  /** As configured; then the members that the cluster last named. */
  addresses(): readonly Address[];
  /** Tried after the addresses, for members whose names still resolve to where they used to run. */
  locations(): readonly Location[];
  readonly host: Host;
  /** The keys of which a server must hold one. */
  keys(): readonly string[];
  introduction(): Introduction;
  /** A leader has refused this node by the policy with this serial. */
  excluded(reason: string, serial: number): void;
  readonly runtime: Runtime;
  /** Every server's answer, the leader's included. */
  welcomed(welcome: Welcome, address: string): void;
  /** The search is over. Returns who hears the connection from now on. */
  found(connection: Connection, address: string, welcome: Welcome): ConnectionListener;
  /** A round has found no leader. Gives the reason for each address that failed. */
  failed(reasons: ReadonlyMap<string, string>): void;
}

/** Dials rendezvous servers, round after round, until one says that it leads. */
export class LeaderSearch {
  readonly #parts: SearchParts;
  /** The dials that have not been answered, by IP address and port. They may outlast a round. */
  readonly #dials = new Map<string, Connection>();
  readonly #tried = new Set<string>();
  readonly #reasons = new Map<string, string>();
  #untried: Address[] = [];
  #rounds = 0;
  /** The dial that the round is waiting for. */
  #latest: Connection | undefined;
  #timer: Timer | undefined;
  #isOver = false;

  constructor(parts: SearchParts) {
    this.#parts = parts;
    void this.#startRound();
  }

  stop(): void {
    this.#isOver = true;
    this.#timer?.cancel();
    for (const connection of this.#dials.values()) connection.close();
    this.#dials.clear();
  }

  async #startRound(): Promise<void> {
    this.#tried.clear();
    this.#untried = await this.#resolve(this.#parts.addresses());
    this.#next();
  }

  /** Names are resolved anew each time, and every record of a name is tried. */
  async #resolve(addresses: readonly Address[]): Promise<Address[]> {
    const lookups = addresses.map((address) =>
      this.#parts.host.resolve(address).catch((error) => {
        this.#reasons.set(formatAddress(address), describeError(error));
        return [];
      }),
    );
    return (await Promise.all(lookups)).flat();
  }

  #next(): void {
    if (this.#isOver) return;
    const { clock, random } = this.#parts.runtime;
    this.#timer?.cancel();
    for (let next; (next = this.#takeNext());) {
      const { address, location } = next;
      const name = formatAddress(address);
      if (!this.#isFresh(name)) continue;
      this.#tried.add(name);
      this.#dials.set(name, (this.#latest = this.#dial(address, name, location)));
      this.#timer = clock.after(STAGGER_MS, () => this.#next());
      return;
    }
    this.#latest = undefined;
    if (this.#reasons.size > 0) this.#parts.failed(new Map(this.#reasons));
    this.#reasons.clear();
    this.#timer = clock.after(
      backoffMs(this.#rounds++, RETRY, random),
      () => void this.#startRound(),
    );
  }

  #takeNext(): { address: Address; location?: Location } | undefined {
    const address = this.#untried.shift();
    if (address) return { address };
    return this.#parts
      .locations()
      .map((location) => ({ address: dialAddress(location.address, 'member'), location }))
      .find((located) => this.#isFresh(formatAddress(located.address)));
  }

  #isFresh(name: string): boolean {
    return !this.#tried.has(name) && !this.#dials.has(name);
  }

  #dial(address: Address, name: string, location: Location | undefined): Connection {
    const { host, keys, introduction, excluded, welcomed, found } = this.#parts;
    const giveUp = (reason: string, named: readonly string[] = []): void => {
      connection.close();
      this.#dials.delete(name);
      // Behind NAT a location never works, so its failure would only mislead.
      if (!location) this.#reasons.set(name, reason);
      void this.#resolve(named.map((member) => dialAddress(member, 'member'))).then((members) => {
        this.#untried = [...members, ...this.#untried];
        if (this.#latest === connection) this.#next();
      });
    };
    const answer = (frame: Buffer): void => {
      let welcome: Welcome;
      try {
        welcome = readWelcome(frame, location);
      } catch (error) {
        if (error instanceof Refusal && error.serial) excluded(error.message, error.serial);
        return giveUp(describeError(error));
      }
      welcomed(welcome, name);
      if (!welcome.isLeader) return giveUp('it does not lead its cluster', welcome.members);
      this.#dials.delete(name);
      this.stop();
      listener = found(connection, name, welcome);
    };
    let listener: ConnectionListener = { frame: answer, closed: giveUp };
    const connection = host.dial(
      address,
      {
        frame: (frame) => listener.frame(frame),
        closed: (reason) => listener.closed(reason),
      },
      keys(),
    );
    connection.send(greeting('rendezvous', introduction()));
    return connection;
  }
}
