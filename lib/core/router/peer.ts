import type { PeerIdentity } from '../link/hello.js';
import type { Link } from '../link/link.js';
import type { Timer } from '../runtime/clock.js';

/**
 * - `idle`: it has no link, and nothing is known against it. The first copy for it dials it.
 * - `dialling`: its link is opening, and takes copies already. It becomes `connected` when the
 *   greetings are exchanged.
 * - `connected`: its link is open. When its last link closes it becomes `unreachable`, or `idle`
 *   again if this node has sent it nothing.
 * - `unreachable`: it gets no copies, and is dialled now and then until it is `connected`.
 * - `left`: it has said goodbye, which is final. Its link stays open while it drains.
 */
export type PeerState = 'idle' | 'dialling' | 'connected' | 'unreachable' | 'left';

/** Another node, or this one, across however many links it takes. */
export class Peer {
  state: PeerState = 'idle';
  /** The link that carries this node's messages. There is one at a time, to keep them in order. */
  link: Link | undefined;
  /** While it is `unreachable`: why, how many dials have failed, and the timer for the next. */
  outage: { readonly reason: string; readonly failures: number; redial?: Timer } | undefined;

  constructor(
    public identity: PeerIdentity,
    /** Drawn at random by each node, so that senders prefer different ones among equal peers. */
    readonly rank: number,
  ) {}

  dialled(link: Link): void {
    this.link = link;
    if (this.state === 'idle') this.state = 'dialling';
  }

  connected(link: Link): void {
    this.link = link;
    this.stopRedialling();
    if (this.state !== 'left') this.state = 'connected';
  }

  /** Its last link has closed. */
  disconnected(reason: string): void {
    const isNeeded = this.link!.sender.isUsed || this.state === 'unreachable';
    const failures = this.outage ? this.outage.failures + 1 : 0;
    this.link = undefined;
    this.stopRedialling();
    if (this.state === 'left') return;
    this.state = isNeeded ? 'unreachable' : 'idle';
    if (isNeeded) this.outage = { reason, failures };
  }

  saidGoodbye(): void {
    this.stopRedialling();
    this.state = 'left';
  }

  stopRedialling(): void {
    this.outage?.redial?.cancel();
    this.outage = undefined;
  }
}
