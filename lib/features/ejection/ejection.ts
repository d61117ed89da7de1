import type { Outcome } from '../../core/message/outcome.js';
import { quoted, routeName } from '../../core/message/route.js';
import type { Core, NodePlugin } from '../../core/plugin.js';
import type { Shortlist } from '../../core/router/balancer.js';
import { Destination } from '../../core/router/destination.js';
import { RoutedCopy } from '../../core/router/routed-copy.js';
import { isReachable, isResponsive, type Target } from '../../core/router/target.js';
import { OutlierDetector } from './outlier-detector.js';

/** After this many failures in a row, this node's own handler is no longer preferred. */
const LOCAL_STREAK = 3;

/** Steers copies away from a replica that fails more often than the others. It then gets only probes. */
export class Ejection implements NodePlugin {
  /** A destination has one from the first failure at one of several targets. */
  readonly #detectors = new WeakMap<Destination, OutlierDetector>();

  constructor(private readonly core: Core) {}

  copyEnded({ destination, target }: RoutedCopy, { error }: Outcome): void {
    const { targets, route } = destination;
    if (targets.length < 2) return;
    if (error && !this.#detectors.has(destination))
      this.#detectors.set(destination, this.#detectorFor(route));
    this.#detectors.get(destination)?.record(target!, error?.code, targets, this.core.clock.now());
  }

  advise(copy: RoutedCopy, usual: Shortlist): Shortlist | Target | undefined {
    const { destination } = copy;
    const outliers = this.#detectors.get(destination);
    if (!outliers) return undefined;
    const { clock, random, router } = this.core;
    const { local, targets } = destination;
    const now = clock.now();
    const extraLoad = (target: Target): number => outliers.extraLoad(target, now);
    const serving = (copy.avoids ? usual.others : targets).filter(
      (target) => !outliers.isEjected(target) && isReachable(target),
    );
    // Strict turns could fall in step with regular bad input, and bring all of it to one replica.
    if (outliers.isAlert(now)) destination.turn = Math.floor(random() * 2 ** 20);
    if (serving.length === 0) return { ...usual, extraLoad };
    // A copy that has failed somewhere already is not risked on a probe.
    if (copy.avoids) return { others: serving, extraLoad };
    for (const target of targets) {
      const isDue = outliers.isProbeDue(target, serving, now) && isResponsive(target);
      if (!isDue || !router.balancer.admits(target, copy)) continue;
      outliers.probed(target, now);
      return target;
    }
    const isLocalFit = local && serving.includes(local) && !outliers.isSuspect(local);
    const preferred = isLocalFit && extraLoad(local) < LOCAL_STREAK ? local : undefined;
    return { preferred, others: serving.filter((target) => target !== preferred), extraLoad };
  }

  #detectorFor(route: string): OutlierDetector {
    const { monitor, counters, log } = this.core;
    const eventOf = ({ peer, node }: Target) => ({
      node: peer.identity.id,
      service: node.service,
      route: routeName(route),
    });
    return new OutlierDetector({
      ejected(target, reason) {
        const event = eventOf(target);
        counters.ejections++;
        monitor.emit('replicaEjected', { ...event, reason });
        log.warn(
          `Ejected ${event.node} from ${quoted(route)}: ${reason}. It gets only probes until it recovers.`,
        );
      },
      restored(target) {
        const event = eventOf(target);
        counters.restorations++;
        monitor.emit('replicaRestored', event);
        log.info(`${event.node} answers ${quoted(route)} again, and has its share back.`);
      },
    });
  }
}
