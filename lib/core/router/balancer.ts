import type { Channel } from '../link/link-sender.js';
import type { Outcome } from '../message/outcome.js';
import type { Blockages } from './blockages.js';
import type { Peer } from './peer.js';
import type { Peers } from './peers.js';
import type { RoutedCopy } from './routed-copy.js';
import { isReachable, isResponsive, type Target } from './target.js';

/** The targets among which a copy's is chosen. */
export interface Shortlist {
  /** It gets the copy if it has room. */
  readonly preferred?: Target | undefined;
  readonly others: readonly Target[];
  /** What counts against a target beside its unfinished work. */
  readonly extraLoad?: (target: Target) => number;
}

/** How a feature takes part in the choice of targets. */
export interface BalancerPlugin {
  /** Returns a list in place of the `usual` one, a target that `admits` the copy, or nothing. */
  advise?(copy: RoutedCopy, usual: Shortlist): Shortlist | Target | undefined;
  /** Called once for each copy that its target has ended, or whose caller has given up on it there. */
  copyEnded?(copy: RoutedCopy, outcome: Outcome): void;
}

/** Decides which of a destination's targets gets a copy. */
export class Balancer {
  /** Set while the node shuts down: its own handlers then get only what nobody else can take. */
  isLeaving = false;

  constructor(
    private readonly peers: Peers,
    private readonly blockages: Blockages,
    private readonly plugins: readonly BalancerPlugin[],
  ) {}

  /**
   * This node if it has room; else the node with the least unfinished work, in turn among equals. A
   * busy node gets nothing for as long as another can be reached.
   */
  choose(copy: RoutedCopy): Target | undefined {
    let list = shortlistFor(copy);
    for (const plugin of this.plugins) {
      const advice = plugin.advise?.(copy, list) ?? list;
      if ('peer' in advice) return advice;
      list = advice;
    }
    const { preferred, others } = list;
    const isSpared = this.isLeaving && others.some(isReachable);
    if (preferred && !isSpared && this.admits(preferred, copy)) return preferred;
    const chosen = this.#leastLoaded(copy, list, isResponsive);
    if (chosen || (preferred && !this.isLeaving) || others.some(isResponsive)) return chosen;
    return this.#leastLoaded(copy, list, ({ peer }) => peer.state === 'connected');
  }

  ended(copy: RoutedCopy, outcome: Outcome): void {
    for (const plugin of this.plugins) plugin.copyEnded?.(copy, outcome);
  }

  /** The target's channel for `route`, on a link that is dialled if need be. */
  channelOf(target: Target, route: string): Channel {
    const { sender } = target.peer.link ?? this.peers.linkTo(target.peer);
    if (target.channel?.sender === sender) return target.channel;
    return (target.channel = sender.channel(target.channelName, route, target.offer.threshold));
  }

  #leastLoaded(
    copy: RoutedCopy,
    { others: targets, extraLoad }: Shortlist,
    isUsable: (target: Target) => boolean,
  ): Target | undefined {
    const { destination } = copy;
    const isChosenBefore = (peer: Peer): boolean =>
      targets.some((each) => each.peer === peer && isUsable(each));
    let best = -1;
    let bestLoad = Infinity;
    for (let step = 0; step < targets.length && bestLoad > 0; step++) {
      const index = (destination.turn + step) % targets.length;
      const target = targets[index]!;
      const load =
        (target.peer.link?.sender.loadFor(target.channel) ?? 0) + (extraLoad?.(target) ?? 0);
      if (load >= bestLoad || !isUsable(target) || target.standsByFor.some(isChosenBefore))
        continue;
      if (!this.admits(target, copy)) continue;
      best = index;
      bestLoad = load;
    }
    if (best < 0) return undefined;
    destination.turn = best + 1;
    return targets[best];
  }

  admits(target: Target, copy: RoutedCopy): boolean {
    const { link } = target.peer;
    if (!link) return true;
    const channel = this.channelOf(target, copy.destination.route);
    if (channel.admits(copy)) return true;
    this.blockages.refused(channel, link, target.node.service);
    return false;
  }
}

/** A copy that avoids some targets goes to one of those only if no other can be reached. */
function shortlistFor({ destination: { local, remote, targets }, avoids }: RoutedCopy): Shortlist {
  if (!avoids) return { preferred: local, others: remote };
  const untried = targets.filter((each) => isReachable(each) && !avoids.has(each.peer.identity.id));
  return { others: untried.length > 0 ? untried : targets };
}
