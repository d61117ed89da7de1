import type { Clearance } from '../access/clearance.js';
import type { Channel } from '../link/link-sender.js';
import type { Audience } from '../message/envelope.js';
import type { NodeDescription, Offer } from '../rendezvous/offer.js';
import type { Peer } from './peer.js';

/** A node that takes a route, and the way to it. */
export interface Target {
  readonly node: NodeDescription;
  readonly offer: Offer;
  /** The node itself, or the gateway to it. */
  readonly peer: Peer;
  readonly isLocal: boolean;
  readonly channelName: string;
  /** It is a standby for these, and gets nothing while one of them can be used. */
  readonly standsByFor: readonly Peer[];
  /** Its channel on the peer's link, once there is one. */
  channel: Channel | undefined;
  clearance: Clearance | undefined;
}

/** Which of a route's targets a copy may go to. */
export interface Selector {
  readonly audience: Audience;
  readonly service?: string | undefined;
  readonly node?: string | undefined;
  /** Only nodes at less than this distance. */
  readonly within?: number | undefined;
  /** With no target a copy fails at once, and does not wait for one to appear. */
  readonly failsFast?: boolean | undefined;
}

/**
 * The seam for nodes that this one has no link to. It is given a selector's nearest nodes, which are
 * all at one distance above 0, and returns the targets through which to reach them.
 */
export type IndirectTargets = (
  route: string,
  selector: Selector,
  nodes: readonly Target[],
) => Target[];

export function isReachable({ peer: { state } }: Pick<Target, 'peer'>): boolean {
  return state !== 'unreachable' && state !== 'left';
}

/** Whether it can be reached, and its event loop is turning. */
export function isResponsive(target: Target): boolean {
  return isReachable(target) && !target.peer.link?.isBusy;
}
