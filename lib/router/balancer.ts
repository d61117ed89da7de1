import type { Channel } from '../link/link-sender.js';
import type { Blockages } from './blockages.js';
import type { Peer } from './peer.js';
import type { Peers } from './peers.js';
import type { RoutedCopy } from './routed-copy.js';
import type { Target } from './target.js';

/** Decides which of a destination's targets gets a copy. */
export class Balancer {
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
  choose(copy: RoutedCopy): Target | undefined {
    const { local, remote } = copy.destination;
    if (local && !(this.isLeaving && remote.some(isReachable)) && this.#admits(local, copy)) {
      return local;
    }
    const chosen = this.#leastLoaded(copy, isResponsive);
    if (chosen || (local && !this.isLeaving)) return chosen;
    return remote.some(({ peer }) => isResponsive(peer))
      ? undefined
      : this.#leastLoaded(copy, isConnected);
  }

  /** The target's channel for `route`, on a link that is dialled if need be. */
  channelOf(target: Target, route: string): Channel {
    const { sender } = target.peer.link ?? this.#peers.linkTo(target.peer);
    if (target.channel?.sender === sender) return target.channel;
    return (target.channel = sender.channel(target.channelName, route, target.offer.threshold));
  }

  #leastLoaded(copy: RoutedCopy, isUsable: (peer: Peer) => boolean): Target | undefined {
    const { destination } = copy;
    const { remote } = destination;
    let best = -1;
    let bestLoad = Infinity;
    for (let step = 0; step < remote.length && bestLoad > 0; step++) {
      const index = (destination.turn + step) % remote.length;
      const target = remote[index]!;
      const load = target.peer.link?.sender.load ?? 0;
      if (load >= bestLoad || !isUsable(target.peer) || target.standsByFor.some(isUsable)) continue;
      if (!this.#admits(target, copy)) continue;
      best = index;
      bestLoad = load;
    }
    if (best < 0) return undefined;
    destination.turn = best + 1;
    return remote[best];
  }

  #admits(target: Target, { size, envelope, destination }: RoutedCopy): boolean {
    const { link } = target.peer;
    if (!link) return true;
    const channel = this.channelOf(target, destination.route);
    if (channel.admits(size, envelope.hops, this.maxChannelBytes)) return true;
    this.#blockages.refused(channel, link);
    return false;
  }
}

export function isReachable({ peer: { state } }: Pick<Target, 'peer'>): boolean {
  return state !== 'unreachable' && state !== 'left';
}

function isResponsive({ state, link }: Peer): boolean {
  return state !== 'unreachable' && state !== 'left' && !link?.isBusy;
}

function isConnected({ state }: Peer): boolean {
  return state === 'connected';
}
