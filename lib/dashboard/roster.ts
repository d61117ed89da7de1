import { linkGroups } from '../inspect/link-groups.js';
import { SHUTTING_DOWN, TOOL_SERVICE, type Picture, type SurveyedNode } from '../inspect/survey.js';
import { seriesId } from './history.js';
import type { Rates, ReplicaView, ServiceView, TrafficView } from './view.js';

const LINGER_MS = 60_000;

/** The services in view. One that has left stays for a minute, so that its going is noticed. */
export class Roster {
  readonly #seenAt = new Map<string, number>();
  #nodes: Picture['nodes'] = [];

  update(at: number, { nodes, traffic }: Picture): void {
    this.#nodes = nodes;
    for (const { service = '' } of nodes) this.#seenAt.set(service, at);
    for (const { from, perSecond } of traffic) if (perSecond > 0) this.#seenAt.set(from, at);
    for (const [name, seenAt] of this.#seenAt) {
      if (at - seenAt > LINGER_MS) this.#seenAt.delete(name);
    }
  }

  has(service: string): boolean {
    return this.#seenAt.has(service);
  }

  services(traffic: readonly TrafficView[]): ServiceView[] {
    return [...this.#seenAt.keys()].toSorted().map((name) => {
      const replicas = this.#nodes
        .filter(({ service = '' }) => service === name)
        .map((node) => replicaOf(node, this.#nodes));
      const incoming = traffic.filter(({ to }) => to === name);
      const sum = (rate: keyof Rates) => incoming.reduce((total, edge) => total + edge[rate], 0);
      return {
        name,
        series: seriesId(name),
        replicas,
        // Clients and tools come and go as a matter of course.
        isGone: replicas.length === 0 && name !== '' && name !== TOOL_SERVICE,
        perSecond: sum('perSecond'),
        failuresPerSecond: sum('failuresPerSecond'),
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
  const state = report.isDraining ? 'draining' : 'up';
  const links = linkGroups(report.stats, listed);
  return { id, address, state, unfinished: report.stats.inbox.messages, links };
}
