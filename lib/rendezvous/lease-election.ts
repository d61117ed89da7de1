import { parseChecked, ProtocolError } from '../link/bytes.js';
import { greeting } from '../link/greeting.js';
import { dialAddress } from '../network/address.js';
import type { Connection } from '../network/network.js';
import { count, oneOf, shaped, text, type Check } from '../runtime/checks.js';
import { describeError } from '../runtime/log.js';
import { freshId } from '../runtime/runtime.js';
import { waitFor } from '../runtime/wait.js';
import type { Campaign, Candidate, Election } from './election.js';
import { Lease, LEASE_MS, type LeaseMessage } from './lease.js';
import { readWelcome } from './protocol.js';

/** How long a leader that is shutting down stays to vote for its successor. */
const HANDOVER_MS = 400;

/** Elects among a fixed list of members, which talk over the port that nodes use. */
export function leaseElection(cluster: readonly string[]): Election {
  return { start: (candidate) => new LeaseCampaign(candidate, [...new Set(cluster)].toSorted()) };
}

class LeaseCampaign implements Campaign {
  readonly #candidate: Candidate;
  readonly #lease: Lease;
  /** The connections that this member dialled. It sends on those alone. */
  readonly #lines = new Map<string, { connection: Connection; unansweredSince?: number }>();
  readonly #checkVote: Check<LeaseMessage>;
  #isClosed = false;

  constructor(
    candidate: Candidate,
    readonly members: readonly string[],
  ) {
    const { address, runtime, changed } = (this.#candidate = candidate);
    if (!members.includes(address)) {
      throw new Error(
        `This server is ${address}, which "cluster" does not list (${members.join(', ')}). Set ` +
          '"advertise" to the entry of "cluster" that means this server.',
      );
    }
    this.#checkVote = shaped<LeaseMessage>({
      kind: oneOf('ask', 'renew', 'grant', 'release'),
      from: oneOf(...members),
      bidder: text,
      bid: count,
    });
    const id = freshId('bidder', runtime);
    const send = (to: string, message: LeaseMessage): void => this.#send(to, message);
    this.#lease = new Lease({ id, self: address, members, runtime, send, changed });
  }

  get leader(): string | undefined {
    return this.#lease.holder;
  }

  accept(members: readonly string[]): (frame: Buffer) => void {
    // Members must agree on the list. Otherwise two of them could each win a majority of their own
    // list.
    if (members.join() !== this.members.join()) {
      throw new ProtocolError(
        `"cluster" is [${this.members.join()}] on one member and [${members.join()}] on another`,
      );
    }
    return (frame) => {
      const vote = parseChecked(frame.toString(), 'a vote', this.#checkVote);
      if (vote.from !== this.#candidate.address) return this.#lease.receive(vote);
      throw new ProtocolError(
        `a vote came from this member's own address, ${vote.from}: "advertise" names another member, or "cluster" lists this one twice`,
      );
    };
  }

  async close(): Promise<void> {
    const wasLeader = this.#lease.isHeld;
    this.#lease.standDown();
    if (wasLeader && this.members.length > 1) {
      await waitFor(this.#candidate.runtime.clock, HANDOVER_MS, () => this.leader !== undefined);
    }
    this.#isClosed = true;
    for (const { connection } of this.#lines.values()) connection.close();
  }

  #send(to: string, message: LeaseMessage): void {
    if (this.#isClosed) return;
    const line = this.#lines.get(to);
    // TCP backs off for seconds toward a host that was down, so a fresh dial finds it sooner.
    if (this.#candidate.runtime.clock.now() - (line?.unansweredSince ?? Infinity) > LEASE_MS) {
      line!.connection.close();
      this.#lines.delete(to);
    }
    (this.#lines.get(to)?.connection ?? this.#dial(to)).send(Buffer.from(JSON.stringify(message)));
  }

  #dial(to: string): Connection {
    const { host, runtime } = this.#candidate;
    const closed = (reason: string): void => {
      this.#lines.delete(to);
      runtime.log.warnSparingly(`member ${to}`, `Cannot reach the member ${to}: ${reason}.`);
    };
    const frame = (welcome: Buffer): void => {
      try {
        readWelcome(welcome);
        this.#lines.set(to, { connection });
      } catch (error) {
        connection.close();
        closed(describeError(error));
      }
    };
    const connection = host.dial(dialAddress(to, 'cluster'), { frame, closed });
    connection.send(greeting('rendezvous', { members: this.members }));
    this.#lines.set(to, { connection, unansweredSince: runtime.clock.now() });
    return connection;
  }
}
