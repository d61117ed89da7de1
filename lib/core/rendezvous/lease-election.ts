import { parseChecked, ProtocolError } from '../link/bytes.js';
import { greeting } from '../link/greeting.js';
import { count, oneOf, shaped, text, type Check } from '../runtime/checks.js';
import type { Timer } from '../runtime/clock.js';
import { freshId } from '../runtime/runtime.js';
import { waitFor } from '../runtime/wait.js';
import type { Campaign, Candidate, Election } from './election.js';
import { Lease, type LeaseMessage } from './lease.js';
import { MemberLine, type LocationSource } from './member-line.js';
import { isListedByName, ownLocation } from './own-location.js';
import type { Location } from './protocol.js';

/** How long a leader that is shutting down stays to vote for its successor. */
const HANDOVER_MS = 400;
/** How soon a member tries again to find its own address, as when no other's name resolves yet. */
const RELOCATE_MS = 1_000;

/** Elects among a fixed list of members, which talk over the port that nodes use. */
export function leaseElection(cluster: readonly string[]): Election {
  return { start: (candidate) => new LeaseCampaign(candidate, [...new Set(cluster)].toSorted()) };
}

class LeaseCampaign implements Campaign {
  readonly #candidate: Candidate;
  readonly #lease: Lease;
  /** One for each other member. Votes go only on connections that their sender dialled. */
  readonly #lines = new Map<string, MemberLine>();
  readonly #checkVote: Check<LeaseMessage>;
  #location: Location | undefined;
  #relocating: Timer | undefined;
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
    for (const member of members)
      if (member !== address) this.#lines.set(member, this.#lineTo(member));
    const send = (to: string, message: LeaseMessage): void => {
      if (!this.#isClosed) this.#lines.get(to)?.send(Buffer.from(JSON.stringify(message)));
    };
    this.#lease = new Lease({ id, self: address, members, runtime, send, changed });
    if (this.#lines.size > 0 && isListedByName(address)) void this.#introduce();
  }

  get leader(): string | undefined {
    return this.#lease.holder;
  }

  get locations(): readonly Location[] {
    const others = Array.from(this.#lines.values(), (line) => line.location);
    return [this.#location, ...others].filter((location) => location !== undefined);
  }

  accept(members: readonly string[], location?: Location): (frame: Buffer) => void {
    // Members must agree on the list. Otherwise two of them could each win a majority of their own
    // list.
    if (members.join() !== this.members.join()) {
      throw new ProtocolError(
        `"cluster" is [${this.members.join()}] on one member and [${members.join()}] on another`,
      );
    }
    if (location) this.#locate(location, 'firstHand');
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
    this.#relocating?.cancel();
    for (const line of this.#lines.values()) line.close();
  }

  /** Tells the others where this member runs, since their DNS may not know yet. */
  async #introduce(): Promise<void> {
    const candidate = this.#candidate;
    const location = await ownLocation(candidate, [...this.#lines.keys()]).catch(() => undefined);
    if (this.#isClosed) return;
    if (!location) {
      this.#relocating = candidate.runtime.clock.after(RELOCATE_MS, () => void this.#introduce());
      return;
    }
    this.#location = location;
    for (const line of this.#lines.values()) line.reconnect();
    candidate.changed();
  }

  #lineTo(member: string): MemberLine {
    const { host, runtime } = this.#candidate;
    return new MemberLine({
      member,
      host,
      runtime,
      greeting: () => greeting('rendezvous', { members: this.members, location: this.#location }),
      welcomed: ({ location, locations = [] }) => {
        if (location) this.#locate(location, 'firstHand');
        for (const other of locations) this.#locate(other, 'secondHand');
      },
    });
  }

  #locate(location: Location, source: LocationSource): void {
    if (this.#isClosed) return;
    this.#lines.get(location.member)?.locate(location, source);
    this.#candidate.changed();
  }
}
