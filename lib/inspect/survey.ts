import { KinoError } from '../message/kino-error.js';
import { INSPECTION } from '../message/route.js';
import type { KinoNode } from '../node/kino-node.js';
import type { NodeInfo } from '../node/stats.js';
import type { RecentDeadLetter } from '../observe/events.js';
import { merge, quantileMs, type Histogram } from '../observe/histogram.js';
import { describeError } from '../runtime/log.js';
import type { Inquiry, NodeReport } from '../observe/reports.js';

/** The service name of the command line and the dashboard, which leave themselves out of view. */
export const TOOL_SERVICE = 'kino-cli';

const ANSWER_MS = 900;

/** What was handled between two surveys. */
export interface Activity {
  readonly perSecond: number;
  readonly failuresPerSecond: number;
  /** Time in the handler. Undefined if nothing was handled. */
  readonly p50Ms: number | undefined;
  readonly p99Ms: number | undefined;
}

export interface SurveyedNode extends NodeInfo {
  /** Undefined if it did not answer, or lies beyond a bridge. */
  readonly report: Pick<NodeReport, 'stats' | 'isDraining'> | undefined;
  readonly problem: string | undefined;
}

/** The network at one moment, with rates since the survey before. The first has no rates. */
export interface Picture {
  readonly nodes: readonly SurveyedNode[];
  /** By route and handling service; and by sending and handling service. Empty names are nameless. */
  readonly routes: readonly (Activity & { route: string; service: string })[];
  readonly traffic: readonly (Activity & { from: string; to: string })[];
  readonly blocked: readonly {
    from: string;
    to: string;
    route: string;
    unfinished: number;
    waiting: number;
  }[];
  /** Newest first. */
  readonly deadLetters: readonly (RecentDeadLetter & { node: string })[];
}

/** Asks one node for its report. That also shows that its address can be reached. */
export function reportOf(tool: KinoNode, node: string, timeoutMs = ANSWER_MS): Promise<NodeReport> {
  return inquire(tool, node, { kind: 'report' }, timeoutMs) as Promise<NodeReport>;
}

export function inquire(tool: KinoNode, node: string, value: Inquiry, timeoutMs = ANSWER_MS) {
  return tool.hub.ask({ route: INSPECTION, value, options: { node, timeoutMs } }, 'value');
}

export const SHUTTING_DOWN = 'it is shutting down';

/** Why a node gave no report. */
export function problemWith(tool: KinoNode, { id, address }: NodeInfo, error: unknown): string {
  const { state, outage, link } = tool.router.peers.of({ id, address, service: '' });
  if (state === 'left') return SHUTTING_DOWN;
  if (outage) return outage.reason;
  if (!(error instanceof KinoError) || error.code !== 'TIMEOUT') return describeError(error);
  return link?.state === 'open' ? 'it is connected, but does not answer' : 'it does not answer';
}

/** The network without its tools, by service. */
export function listedNodes(tool: KinoNode): NodeInfo[] {
  return tool
    .nodes()
    .filter(({ service }) => service !== TOOL_SERVICE)
    .toSorted(
      (a, b) => (a.service ?? '').localeCompare(b.service ?? '') || a.id.localeCompare(b.id),
    );
}

/** Asks every node how it is doing, again and again. */
export class Survey {
  #previous = new Map<string, NodeReport>();

  constructor(private readonly tool: KinoNode) {}

  async take(): Promise<Picture> {
    const reports = new Map<string, NodeReport>();
    const nodes = await Promise.all(
      listedNodes(this.tool).map(async (info): Promise<SurveyedNode> => {
        try {
          if (info.via) return { ...info, report: undefined, problem: undefined };
          const report = await reportOf(this.tool, info.id);
          const { stats, isDraining } = report;
          reports.set(info.id, report);
          return { ...info, report: { stats, isDraining }, problem: undefined };
        } catch (error) {
          return { ...info, report: undefined, problem: problemWith(this.tool, info, error) };
        }
      }),
    );

    const routes = new Sums<{ route: string; service: string }>();
    const traffic = new Sums<{ from: string; to: string }>();
    for (const { id, service = '' } of nodes) {
      for (const { route, from, ...gain } of gains(this.#previous.get(id), reports.get(id))) {
        routes.add({ route, service }, gain);
        traffic.add({ from, to: service }, gain);
      }
    }
    // A node that missed one survey is measured over two.
    this.#previous = new Map(
      nodes.flatMap(({ id }) => {
        const latest = reports.get(id) ?? this.#previous.get(id);
        return latest ? [[id, latest]] : [];
      }),
    );
    return {
      nodes,
      routes: routes.list(),
      traffic: traffic.list(),
      blocked: [...reports].flatMap(([from, { stats }]) =>
        stats.channels
          .filter(({ blocked }) => blocked)
          .map(({ node: to, route, messages: unfinished }) => {
            const waiting = stats.waiting
              .filter((each) => each.route === route)
              .reduce((sum, { messages }) => sum + messages, 0);
            return { from, to, route, unfinished, waiting };
          }),
      ),
      deadLetters: [...reports]
        .flatMap(([node, { deadLetters }]) => deadLetters.map((letter) => ({ ...letter, node })))
        .toSorted((a, b) => b.at - a.at),
    };
  }
}

interface Gain {
  perSecond: number;
  failuresPerSecond: number;
  durations: Histogram;
}

function gains(before: NodeReport | undefined, after: NodeReport | undefined) {
  if (!before || !after || before.since !== after.since) return [];
  const seconds = (after.now - before.now) / 1000;
  const earlier = new Map(before.tallies.map((tally) => [`${tally.from}\n${tally.route}`, tally]));
  return after.tallies.map(({ route, from, handled, failed, durations }) => {
    const base = earlier.get(`${from}\n${route}`);
    const gained = { ...durations };
    merge(gained, base?.durations ?? {}, -1);
    return {
      route,
      from,
      perSecond: (handled - (base?.handled ?? 0)) / seconds,
      failuresPerSecond: (failed - (base?.failed ?? 0)) / seconds,
      durations: gained,
    };
  });
}

class Sums<Key extends object> {
  readonly #sums = new Map<string, Gain & { key: Key }>();

  add(key: Key, gain: Gain): void {
    const name = JSON.stringify(key);
    const sum = this.#sums.get(name) ?? { key, perSecond: 0, failuresPerSecond: 0, durations: {} };
    this.#sums.set(name, sum);
    sum.perSecond += gain.perSecond;
    sum.failuresPerSecond += gain.failuresPerSecond;
    merge(sum.durations, gain.durations);
  }

  /** The busiest first. */
  list(): (Key & Activity)[] {
    return Array.from(this.#sums.values(), ({ key, perSecond, failuresPerSecond, durations }) => ({
      ...key,
      perSecond,
      failuresPerSecond,
      p50Ms: quantileMs(durations, 0.5),
      p99Ms: quantileMs(durations, 0.99),
    })).toSorted((a, b) => b.perSecond - a.perSecond);
  }
}
