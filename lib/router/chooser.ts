import type { Channel } from '../link/outbound.js';
import type { Blockages } from './blockages.js';
import type { Target } from './lane.js';
import type { Parcel } from './parcel.js';
import type { Peers } from './peers.js';

/** Decides which of a lane's targets gets a parcel. */
export class Chooser {
  /** Set while the node shuts down: its own handlers then get only what nobody else can take. */
  isLeaving = false;
  /** This node's own limit on the bytes of one channel. */
  maxChannelBytes = Infinity;
  readonly #peers: Peers;
  readonly #blockages: Blockages;

  constructor(peers: Peers, blockages: Blockages) {
    this.#peers = peers;
    this.#blockages = blockages;
  }

  /**
   * This node if it has room; else the node with the least unfinished work, in turn among equals.
   * A busy node is a last resort, for when every reachable one is busy.
   */
  choose(parcel: Parcel): Target | undefined {
    const { lane } = parcel;
    const { local, remote } = lane;
    if (local && !(this.isLeaving && remote.some(isReachable)) && this.#admits(local, parcel)) {
      return local;
    }
    const chosen = this.#leastLoaded(parcel, false);
    if (chosen || (local && !this.isLeaving) || remote.some(isResponsive)) return chosen;
    return this.#leastLoaded(parcel, true);
  }

  /** The target's channel, on a link that is dialled if need be. */
  channelOf(target: Target): Channel {
    const { outbound } = this.#peers.linkTo(target.peer);
    if (target.channel?.outbound === outbound) return target.channel;
    return (target.channel = outbound.channel(target.channelName, target.offer.threshold));
  }

  #leastLoaded(parcel: Parcel, amongBusy: boolean): Target | undefined {
    const { lane } = parcel;
    const { remote } = lane;
    let best = -1;
    let bestLoad = Infinity;
    for (let step = 0; step < remote.length && bestLoad > 0; step++) {
      const index = (lane.turn + step) % remote.length;
      const target = remote[index]!;
      const { link } = target.peer;
      const isEligible = amongBusy ? isOpen(target) : isResponsive(target);
      if (target.leadsTo !== undefined && isStandby(target, remote, amongBusy)) continue;
      const load = link?.outbound.load ?? 0;
      if (isEligible && load < bestLoad && this.#admits(target, parcel)) {
        best = index;
        bestLoad = load;
      }
    }
    if (best < 0) return undefined;
    lane.turn = best + 1;
    return remote[best];
  }

  #admits(target: Target, { size, envelope }: Parcel): boolean {
    const { link } = target.peer;
    if (!link) return true;
    const channel = this.channelOf(target);
    if (channel.admits(size, envelope.hops, this.maxChannelBytes)) return true;
    this.#blockages.refused(channel, link);
    return false;
  }
}

export function isReachable({ peer }: Target): boolean {
  return peer.problem === undefined && !peer.hasLeft;
}

function isResponsive(target: Target): boolean {
  return isReachable(target) && !target.peer.link?.isBusy;
}

/** Two ways to one node would lose the order, so each sender keeps to one replica of a bridge. */
function isStandby({ leadsTo, peer }: Target, all: readonly Target[], amongBusy: boolean): boolean {
  const isUsable = amongBusy ? isOpen : isResponsive;
  return all.some(
    (other) => other.leadsTo === leadsTo && other.peer.rank > peer.rank && isUsable(other),
  );
}

function isOpen(target: Target): boolean {
  return isReachable(target) && target.peer.link?.state === 'open';
}
