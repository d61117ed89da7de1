import type { Address } from '../network/address.js';
import type { Host } from '../network/network.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Location } from './protocol.js';

/** What a rendezvous server lends to its election. */
export interface Candidate {
  /** The `host:port` at which nodes and other members reach this server. */
  readonly address: string;
  /** The server's id, which is new at each start. */
  readonly id: string;
  /** The IP address and port that it listens on. The address may be a wildcard. */
  readonly bound: Address;
  readonly host: Host;
  readonly runtime: Runtime;
  /** To be called whenever the campaign's `leader`, `members` or `locations` may have changed. */
  changed(): void;
}

/** One server's part in an election, for as long as it runs. */
export interface Campaign {
  /** The address of the leader, as far as this server knows. Its own only while it surely leads. */
  readonly leader: string | undefined;
  /** The addresses of the cluster, for nodes that were given only some. */
  readonly members: readonly string[];
  /** Where members that are listed by name run now, this one included. */
  readonly locations?: readonly Location[];
  /** Takes a connection from another member, which named these members. Throws to refuse it. */
  accept?(members: readonly string[], location?: Location): (frame: Buffer) => void;
  /** Stands down, so that another member takes over at once. */
  close(): Promise<void>;
}

/** How a cluster of rendezvous servers chooses the one that holds the directory. */
export interface Election {
  start(candidate: Candidate): Campaign;
}

/** A server on its own. */
export const unopposed: Election = {
  start: ({ address }) => ({ leader: address, members: [], close: async () => {} }),
};
