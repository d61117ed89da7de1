import { is } from '../link/bytes.js';
import { greeting, readGreeting } from '../link/greeting.js';
import { formatAddress, type Address } from '../network/address.js';
import type { Connection, Host } from '../network/network.js';
import type { Timer } from '../runtime/clock.js';
import { describeError } from '../runtime/log.js';
import type { Runtime } from '../runtime/runtime.js';
import { backoffMs } from '../runtime/wait.js';
import type { NodeRecord } from './node-record.js';
import { readUpdate, writeRegistration, type Update } from './protocol.js';

/** Well under the time that a new registry waits for its nodes. */
const RETRY = { firstMs: 50, maxMs: 400 };

export interface RendezvousListener {
  connected(address: string): void;
  /** Once for each outage, and again whenever the reason changes. */
  lost(address: string, reason: string): void;
  updated(update: Update): void;
}

export interface RendezvousClientParts {
  readonly addresses: readonly Address[];
  readonly host: Host;
  readonly runtime: Runtime;
  readonly listener: RendezvousListener;
}

/** Keeps one node registered at a rendezvous, and hears what changes there. It never gives up. */
export class RendezvousClient {
  readonly #parts: RendezvousClientParts;
  #record: NodeRecord;
  #listed: NodeRecord | undefined;
  #connection: Connection | undefined;
  /** The addresses that this round has yet to try. */
  #untried: Address[] = [];
  #failedRounds = 0;
  readonly #reasonsGiven = new Set<string>();
  #retry: Timer | undefined;
  #isClosed = false;

  constructor(parts: RendezvousClientParts, record: NodeRecord) {
    this.#parts = parts;
    this.#record = record;
    void this.#startRound();
  }

  /** Whether the rendezvous has listed the latest record, or cannot be reached to do so. */
  get isSettled(): boolean {
    return this.#listed ? this.#listed.equals(this.#record) : this.#failedRounds > 0;
  }

  register(record: NodeRecord): void {
    if (record.equals(this.#record)) return;
    this.#record = record;
    this.#connection?.send(writeRegistration(record));
  }

  close(): void {
    this.#isClosed = true;
    this.#retry?.cancel();
    this.#connection?.close();
    this.#connection = undefined;
  }

  /** Names are resolved anew each round, and every record of a name is tried. */
  async #startRound(): Promise<void> {
    const { addresses, host } = this.#parts;
    const resolved = await Promise.all(
      addresses.map((address) =>
        host.resolve(address).catch((error) => {
          this.#report(address, describeError(error));
          return [];
        }),
      ),
    );
    this.#untried = resolved.flat();
    this.#tryNext();
  }

  #tryNext(): void {
    if (this.#isClosed) return;
    const address = this.#untried.shift();
    if (address) return this.#dial(address);
    const { clock, random } = this.#parts.runtime;
    const waitMs = backoffMs(this.#failedRounds++, RETRY, random);
    this.#retry = clock.after(waitMs, () => void this.#startRound());
  }

  #dial(address: Address): void {
    let isGreeted = false;
    const closed = (reason: string): void => {
      this.#connection = this.#listed = undefined;
      this.#report(address, reason);
      this.#tryNext();
    };
    const frame = (bytes: Buffer): void => {
      try {
        if (isGreeted) this.#apply(readUpdate(bytes), address);
        else readGreeting(bytes, 'rendezvous', is.shaped({}));
        isGreeted = true;
      } catch (error) {
        connection.close();
        closed(describeError(error));
      }
    };
    const connection = (this.#connection = this.#parts.host.dial(address, { frame, closed }));
    connection.send(greeting('rendezvous', {}));
    connection.send(writeRegistration(this.#record));
  }

  #apply(update: Update, address: Address): void {
    this.#listed = update.records.find(({ id }) => id === this.#record.id) ?? this.#listed;
    if (update.isSnapshot) {
      this.#failedRounds = 0;
      this.#reasonsGiven.clear();
      this.#parts.listener.connected(formatAddress(address));
    }
    this.#parts.listener.updated(update);
  }

  #report(address: Address, reason: string): void {
    if (this.#isClosed || this.#reasonsGiven.has(reason)) return;
    this.#reasonsGiven.add(reason);
    this.#parts.listener.lost(formatAddress(address), reason);
  }
}
