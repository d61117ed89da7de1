import { WINDOW_MS } from '../inspect/activity.js';
import { linkGroups } from '../inspect/link-groups.js';
import { SHUTTING_DOWN, type Picture, type SurveyedNode } from '../inspect/survey.js';
import type { Alarms } from './alarms.js';
import { seriesId } from './history.js';
import { isDown, sumOfQueues, type Queue } from './queues.js';
import type { ReplicaView, ServiceView } from './view.js';

/**
 * The services in view. One that has left stays for a minute, so that its going is noticed, and for
 * as long as messages are sent to it or wait for it.
 */
export class Roster {
  readonly #seenAt = new Map<string, number>();

  update(at: number, { nodes, traffic, unhandled }: Picture, queues: readonly Queue[]): void {
    for (const { service = '' } of nodes) this.#seenAt.set(service, at);
    for (const { from, perSecond } of traffic) if (perSecond > 0) this.#seenAt.set(from, at);
    for (const [name, seenAt] of this.#seenAt) {
      const isMissed =
        unhandled.some(({ service }) => service === name) || queues.some(({ to }) => to === name);
      if (at - seenAt > WINDOW_MS.failures && !isMissed) this.#seenAt.delete(name);
    }
    // A service that left long ago comes back into view, but not every name that a caller puts in `to`.
    for (const { service, wasOffered } of unhandled) {
      if (service && wasOffered && !this.has(service)) this.#seenAt.set(service, -Infinity);
    }
    for (const { to, isStored } of queues)
      if (to && isStored && !this.has(to)) this.#seenAt.set(to, -Infinity);
  }

  has(service: string): boolean {
    return this.#seenAt.has(service);
  }

  services(
    { nodes, gone, services }: Picture,
    queues: readonly Queue[],
    alarms: Alarms,
  ): ServiceView[] {
    return [...this.#seenAt.keys()].toSorted().map((name) => {
      const replicas = nodes
        .filter(({ service = '' }) => service === name)
        .map((node) => replicaOf(node, nodes));
      const { perSecond = 0, failuresPerSecond = 0 } =
        services.find(({ service }) => service === name) ?? {};
      const rates = { perSecond, failuresPerSecond };
      return {
        name,
        series: seriesId(name),
        replicas,
        goneReplicas: gone.filter(({ service }) => service === name),
        // Nameless clients come and go as a matter of course.
        isGone: replicas.length === 0 && name !== '',
        isDown: isDown(name, nodes),
        ...rates,
        ...sumOfQueues(queues.filter(({ to }) => to === name)),
        hasFailed: alarms.check([name], rates),
      };
    });
  }
}

function replicaOf(
  { id, address, via, report, problem }: SurveyedNode,
  listed: Picture['nodes'],
): ReplicaView {
  if (problem === SHUTTING_DOWN) return { id, address, state: 'draining' };
  if (!report) return { id, address, state: via ? 'bridged' : 'silent', problem };
  const { stats, isDraining, bridgeOutage } = report;
  return {
    id,
    address,
    state: isDraining ? 'draining' : bridgeOutage === undefined ? 'up' : 'cut off',
    problem: bridgeOutage,
    unfinished: stats.inbox.messages,
    links: linkGroups(stats, listed),
  };
}
