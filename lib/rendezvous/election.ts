import type { Host } from '../network/network.js';
import type { Runtime } from '../runtime/runtime.js';

/** What a rendezvous server lends to its election. */
export interface Candidate {
  /** The `host:port` at which nodes and other members reach this server. */
  readonly address: string;
  readonly host: Host;
  readonly runtime: Runtime;
  /** To be called whenever the campaign's `leader` may have changed. */
  changed(): void;
}

/** One server's part in an election, for as long as it runs. */
export interface Campaign {
  /** The address of the leader, as far as this server knows. Its own only while it surely leads. */
  readonly leader: string | undefined;
  /** The addresses of the cluster, for nodes that were given only some. */
  readonly members: readonly string[];
  /** Takes a connection from another member, which named these members. Throws to refuse it. */
  accept?(members: readonly string[]): (frame: Buffer) => void;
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
