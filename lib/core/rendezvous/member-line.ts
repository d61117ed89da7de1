import { dialAddress } from '../network/address.js';
import type { Connection, Dialler } from '../network/network.js';
import { describeError } from '../runtime/log.js';
import type { Runtime } from '../runtime/runtime.js';
import { LEASE_MS } from './lease.js';
import { readWelcome, type Location, type Welcome } from './protocol.js';

export interface MemberLineParts {
  /** The other member's entry in `cluster`. */
  readonly member: string;
  readonly host: Dialler;
  readonly runtime: Runtime;
  /** The first frame of each connection. */
  greeting(): Buffer;
  welcomed(welcome: Welcome): void;
}

/** Whether a location came from the member itself, or from a third member. */
export type LocationSource = 'firstHand' | 'secondHand';

interface Dial {
  readonly connection: Connection;
  readonly startedAt: number;
}

/** The key of the dial that goes to the member's name. The others have the id of a location. */
const BY_NAME = Symbol('by name');

/**
 * The connection on which one member sends its votes to another. It dials the other's name and its
 * locations at the same time, and keeps the first connection on which the right member answers.
 */
export class MemberLine {
  /** The dials that have not been answered. */
  readonly #dials = new Map<string | typeof BY_NAME, Dial>();
  #open: { connection: Connection; id: string | undefined } | undefined;
  /** Kept apart, so that old news from a third member cannot replace the member's own word. */
  readonly #locations: Partial<Record<LocationSource, Location>> = {};

  constructor(private readonly parts: MemberLineParts) {}

  /** Where the member last said that it runs. */
  get location(): Location | undefined {
    return this.#locations.firstHand;
  }

  /** The frame is lost if the member cannot be reached, which the lease allows for. */
  send(frame: Buffer): void {
    if (!this.#open) this.#connect();
    // A location may lead to a stranger, so it gets no vote before its answer has been checked.
    (this.#open ?? this.#dials.get(BY_NAME))?.connection.send(frame);
  }

  /** Starts over, so that the member gets the current greeting. */
  reconnect(): void {
    this.close();
    this.#connect();
  }

  /** A new id means that the member has restarted, even if the old connection has not closed yet. */
  locate(location: Location, source: LocationSource): void {
    this.#locations[source] = location;
    if (location.id !== this.#open?.id) this.#dial(location);
  }

  close(): void {
    this.#open?.connection.close();
    this.#open = undefined;
    for (const { connection } of this.#dials.values()) connection.close();
    this.#dials.clear();
  }

  /** Dials the member in every known way. */
  #connect(): void {
    const now = this.parts.runtime.clock.now();
    // TCP backs off for seconds toward a host that was down, so a fresh dial finds it sooner.
    for (const [key, { connection, startedAt }] of this.#dials) {
      if (now - startedAt <= LEASE_MS) continue;
      connection.close();
      this.#dials.delete(key);
    }
    this.#dial(undefined);
    for (const location of Object.values(this.#locations)) this.#dial(location);
  }

  /** Dials a location, or else the name, unless that dial is already under way. */
  #dial(location: Location | undefined): void {
    const { member, host, runtime, greeting, welcomed } = this.parts;
    const key = location?.id ?? BY_NAME;
    if (this.#dials.has(key)) return;
    const closed = (reason: string): void => {
      const wasOpen = this.#open?.connection === connection;
      if (wasOpen) this.#open = undefined;
      else this.#dials.delete(key);
      // Behind NAT a location never works, and that is no fault while the name does.
      if (location && !wasOpen) return;
      runtime.log.warnSparingly(
        `member ${member}`,
        `Cannot reach the member ${member}: ${reason}.`,
      );
    };
    const frame = (answer: Buffer): void => {
      if (this.#open?.connection === connection) return;
      let welcome: Welcome;
      try {
        welcome = readWelcome(answer, location);
        // A name with an old record can lead to a member that has since been given that address.
        const answerer = welcome.location?.member ?? member;
        if (answerer !== member) throw new Error(`${answerer} answers there`);
      } catch (error) {
        connection.close();
        return closed(describeError(error));
      }
      this.#dials.delete(key);
      this.close();
      this.#open = { connection, id: welcome.location?.id };
      welcomed(welcome);
    };
    const address = dialAddress(location?.address ?? member, 'cluster');
    const connection = host.dial(address, { frame, closed });
    connection.send(greeting());
    this.#dials.set(key, { connection, startedAt: runtime.clock.now() });
  }
}
