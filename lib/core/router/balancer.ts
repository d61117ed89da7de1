import type { Channel } from '../link/link-sender.js';
import type { KinoErrorCode } from '../message/kino-error.js';
import { quoted, routeName } from '../message/route.js';
import type { Monitor } from '../monitoring/monitor.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Blockages } from './blockages.js';
import { OutlierDetector } from '../../features/ejection/outlier-detector.js';
import type { Peer } from './peer.js';
import type { Peers } from './peers.js';
import type { RoutedCopy } from './routed-copy.js';
import type { Target } from './target.js';

/** After this many failures in a row, this node's own handler is no longer preferred. */
const LOCAL_STREAK = 3;

/** Decides which of a destination's targets gets a copy. */
export class Balancer {
  /** Set while the node shuts down: its own handlers then get only what nobody else can take. */
  isLeaving = false;

  constructor(
    private readonly runtime: Runtime,
    private readonly monitor: Monitor,
    private readonly peers: Peers,
    private readonly blockages: Blockages,
  ) {}

  /**
   * This node if it has room; else the node with the least unfinished work, in turn among equals. An
   * ejected node gets only probes, and a busy one nothing, for as long as another can be reached.
   */
  choose(copy: RoutedCopy): Target | undefined {
    const { local, remote, outliers } = copy.destination;
    if (!outliers && !copy.avoids) return this.#chooseAmong(copy, local, remote, 0);
    const now = this.runtime.clock.now();
    if (copy.avoids) return this.#chooseAmong(copy, undefined, othersFor(copy), now);
    return this.#chooseAroundOutliers(copy, outliers!, now);
  }

  /** Counts the first outcome of a copy for or against its target, if another could have had it. */
  judge(copy: RoutedCopy, failure: KinoErrorCode | undefined): void {
    const { destination, target } = copy;
    if (copy.isJudged) return;
    copy.isJudged = true;
    if (destination.targets.length < 2 || !(failure || destination.outliers)) return;
    destination.outliers ??= this.#detectorFor(destination.route);
    destination.outliers.record(target!, failure, destination.targets, this.runtime.clock.now());
  }

  #chooseAroundOutliers(
    copy: RoutedCopy,
    outliers: OutlierDetector,
    now: number,
  ): Target | undefined {
    const { local, remote, targets } = copy.destination;
    // Strict turns could fall in step with regular bad input, and bring all of it to one replica.
    if (outliers.isAlert(now)) copy.destination.turn = Math.floor(this.runtime.random() * 2 ** 20);
    const serving = targets.filter((target) => !outliers.isEjected(target) && isReachable(target));
    if (serving.length === 0) return this.#chooseAmong(copy, local, remote, now);
    const probed = targets.find(
      (target) =>
        outliers.isProbeDue(target, serving, now) &&
        isResponsive(target.peer) &&
        this.#admits(target, copy),
    );
    if (probed) return (outliers.probed(probed, now), probed);
    const isLocalFit =
      local &&
      serving.includes(local) &&
      !outliers.isSuspect(local) &&
      outliers.extraLoad(local, now) < LOCAL_STREAK;
    if (!isLocalFit) return this.#chooseAmong(copy, undefined, serving, now);
    return this.#chooseAmong(
      copy,
      local,
      serving.filter((target) => target !== local),
      now,
    );
  }

  /** The target's channel for `route`, on a link that is dialled if need be. */
  channelOf(target: Target, route: string): Channel {
    const { sender } = target.peer.link ?? this.peers.linkTo(target.peer);
    if (target.channel?.sender === sender) return target.channel;
    return (target.channel = sender.channel(target.channelName, route, target.offer.threshold));
  }

  #chooseAmong(
    copy: RoutedCopy,
    preferred: Target | undefined,
    others: readonly Target[],
    now: number,
  ): Target | undefined {
    if (
      preferred &&
      !(this.isLeaving && others.some(isReachable)) &&
      this.#admits(preferred, copy)
    ) {
      return preferred;
    }
    const chosen = this.#leastLoaded(copy, others, isResponsive, now);
    if (chosen || (preferred && !this.isLeaving)) return chosen;
    if (others.some(({ peer }) => isResponsive(peer))) return undefined;
    return this.#leastLoaded(copy, others, isConnected, now);
  }

  #leastLoaded(
    copy: RoutedCopy,
    targets: readonly Target[],
    isUsable: (peer: Peer) => boolean,
    now: number,
  ): Target | undefined {
    const { destination } = copy;
    const isChosenBefore = (peer: Peer): boolean =>
      isUsable(peer) && targets.some((each) => each.peer === peer);
    let best = -1;
    let bestLoad = Infinity;
    for (let step = 0; step < targets.length && bestLoad > 0; step++) {
      const index = (destination.turn + step) % targets.length;
      const target = targets[index]!;
      const load =
        (target.peer.link?.sender.loadFor(target.channel) ?? 0) +
        (destination.outliers?.extraLoad(target, now) ?? 0);
      if (load >= bestLoad || !isUsable(target.peer) || target.standsByFor.some(isChosenBefore))
        continue;
      if (!this.#admits(target, copy)) continue;
      best = index;
      bestLoad = load;
    }
    if (best < 0) return undefined;
    destination.turn = best + 1;
    return targets[best];
  }

  #admits(target: Target, copy: RoutedCopy): boolean {
    const { link } = target.peer;
    if (!link) return true;
    const channel = this.channelOf(target, copy.destination.route);
    if (channel.admits(copy)) return true;
    this.blockages.refused(channel, link, target.node.service);
    return false;
  }

  #detectorFor(route: string): OutlierDetector {
    const { monitor } = this;
    const { log } = this.runtime;
    const eventOf = ({ peer, node }: Target) => ({
      node: peer.identity.id,
      service: node.service,
      route: routeName(route),
    });
    return new OutlierDetector({
      ejected(target, reason) {
        const event = eventOf(target);
        monitor.counters.ejections++;
        monitor.emit('replicaEjected', { ...event, reason });
        log.warn(
          `Ejected ${event.node} from ${quoted(route)}: ${reason}. It gets only probes until it recovers.`,
        );
      },
      restored(target) {
        const event = eventOf(target);
        monitor.counters.restorations++;
        monitor.emit('replicaRestored', event);
        log.info(`${event.node} answers ${quoted(route)} again, and has its share back.`);
      },
    });
  }
}

/** The targets that a copy has no reason to avoid, or failing those, all of them. */
function othersFor({ destination: { targets, outliers }, avoids }: RoutedCopy): readonly Target[] {
  const untried = targets.filter(
    (each) => isReachable(each) && !avoids!.has(each.peer.identity.id),
  );
  const healthy = untried.filter((each) => !outliers?.isEjected(each));
  return [healthy, untried].find(({ length }) => length > 0) ?? targets;
}

export function isReachable({ peer: { state } }: Target): boolean {
  return state !== 'unreachable' && state !== 'left';
}

function isResponsive({ state, link }: Peer): boolean {
  return state !== 'unreachable' && state !== 'left' && !link?.isBusy;
}

function isConnected({ state }: Peer): boolean {
  return state === 'connected';
}
