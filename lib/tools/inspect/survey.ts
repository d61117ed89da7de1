import { KinoError } from '../../core/message/kino-error.js';
import { INSPECTION } from '../../core/message/route.js';
import type { RecentDeadLetter } from '../../core/monitoring/events.js';
import { INTEREST_MS, type Inquiry, type NodeReport } from '../../core/monitoring/reports.js';
import { describeError } from '../../core/runtime/log.js';
import type { NodeApi } from '../../node/node-api.js';
import type { NodeInfo } from '../../node/stats.js';
import { Activity, type RouteActivity, type Throughput } from './activity.js';
import { Attendance, type GoneReplica } from './attendance.js';
import { gainsOf, type Gain } from './gains.js';
import { refusalsIn, type SeenRefusal } from './refusals.js';
import { RouteOwners } from './route-owners.js';
import { unhandledRoutes, waitingAt, type UnhandledRoute, type Waiting } from './unhandled.js';

/** The service name of the command line and the dashboard, which leave themselves out of view. */
export const TOOL_SERVICE = 'kino-cli';

const ANSWER_MS = 900;

export interface SurveyedNode extends NodeInfo {
  /** Undefined if it did not answer, gives no reports, or lies beyond a bridge. */
  readonly report: Pick<NodeReport, 'stats' | 'isDraining' | 'bridgeOutage'> | undefined;
  readonly problem: string | undefined;
}

/** The network at one moment, with the figures of the time before it. The first survey has none. */
export interface Picture {
  readonly nodes: readonly SurveyedNode[];
  readonly gone: readonly GoneReplica[];
  /** How long ago the nodes were last asked, if that is so long that they have dropped their counts. */
  readonly uncountedMs?: number | undefined;
  /** All requests, as their callers saw them end. */
  readonly calls: Throughput;
  /** All messages, and those of each service. A flow that fails counts once, though two routes show it. */
  readonly messages: Throughput & { readonly failedLately: number };
  readonly services: readonly (Throughput & { service: string })[];
  readonly routes: readonly RouteActivity[];
  readonly waiting: readonly Waiting[];
  readonly unhandled: readonly UnhandledRoute[];
  /** By sending and handling service. An empty name stands for nameless nodes. */
  readonly traffic: readonly (Throughput & { from: string; to: string })[];
  readonly blocked: readonly {
    from: string;
    to: string;
    route: string;
    unfinished: number;
    waiting: number;
  }[];
  /** Newest first. */
  readonly deadLetters: readonly (RecentDeadLetter & { node: string })[];
  readonly refusals: readonly SeenRefusal[];
}

/** Asks one node for its report. That also shows that its address can be reached. */
export function reportOf(tool: NodeApi, node: string, timeoutMs = ANSWER_MS): Promise<NodeReport> {
  return inquire(tool, node, { kind: 'report' }, timeoutMs) as Promise<NodeReport>;
}

export function inquire(tool: NodeApi, node: string, value: Inquiry, timeoutMs = ANSWER_MS) {
  return tool.messenger.ask({ route: INSPECTION, value, options: { node, timeoutMs } }, 'value');
}

export const SHUTTING_DOWN = 'it is shutting down';

/** Whether a node has returned an inquiry, as one in another language may. That still shows that it can be reached. */
export function declinesInquiries({ router }: NodeApi, { id, address }: NodeInfo): boolean {
  const isConnected = router.peers.of({ id, address, service: '' }).state === 'connected';
  const isAsked = router.routes.get(INSPECTION).targets.some(({ node }) => node.id === id);
  return isConnected && router.directory.has(id) && !isAsked;
}

/** Why a node gave no report. */
export function problemWith(tool: NodeApi, { id, address }: NodeInfo, error: unknown): string {
  const { state, outage, link } = tool.router.peers.of({ id, address, service: '' });
  if (state === 'left') return SHUTTING_DOWN;
  if (outage) return outage.reason;
  if (!(error instanceof KinoError) || error.code !== 'TIMEOUT') return describeError(error);
  return link?.state === 'open' ? 'it is connected, but does not answer' : 'it does not answer';
}

/** The network without its tools, by service. */
export function listedNodes(tool: NodeApi): NodeInfo[] {
  const { policy } = tool.router.access;
  // With a credential, a tool has the name of that.
  const isTool = ({ service = '', routes }: NodeInfo): boolean =>
    service === TOOL_SERVICE || (routes.length === 0 && !!policy?.allows(service, 'inspect'));
  return tool
    .nodes()
    .filter((node) => node.id !== tool.id && !isTool(node))
    .toSorted(
      (a, b) => (a.service ?? '').localeCompare(b.service ?? '') || a.id.localeCompare(b.id),
    );
}

/** Asks every node how it is doing, again and again. */
export class Survey {
  readonly #attendance: Attendance;
  readonly #owners = new RouteOwners();
  readonly #activity = new Activity();
  #previous = new Map<string, NodeReport>();
  #previousAt: number | undefined;
  #areAnswering = false;

  constructor(private readonly tool: NodeApi) {
    this.#attendance = new Attendance(tool);
  }

  async take(): Promise<Picture> {
    const at = this.tool.runtime.clock.now();
    const reports = new Map<string, NodeReport>();
    const present = this.#attendance.present(listedNodes(this.tool));
    const nodes = await Promise.all(present.map((node) => this.#ask(node, reports)));
    this.#owners.update(nodes);
    const uncountedMs = this.#uncountedMs(reports);
    if (uncountedMs) this.#previousAt = undefined;
    this.#measure(nodes, reports, at);
    const routes = this.#activity.routes();
    const deadLetters = [...reports]
      .flatMap(([node, report]) => report.deadLetters.map((letter) => ({ ...letter, node })))
      .toSorted((a, b) => b.at - a.at);
    return {
      nodes,
      gone: this.#attendance.gone(),
      uncountedMs,
      calls: this.#activity.calls(),
      messages: this.#activity.messages(),
      services: this.#activity.services(),
      routes,
      waiting: nodes.flatMap((node) =>
        waitingAt(node.service ?? '', reports.get(node.id), this.#owners),
      ),
      unhandled: unhandledRoutes(routes, [...reports.values()], this.#owners),
      traffic: this.#activity.traffic().filter(({ from }) => from !== TOOL_SERVICE),
      blocked: [...reports].flatMap(([from, report]) => blockedIn(from, report)),
      deadLetters,
      refusals: refusalsIn([...reports.values()]),
    };
  }

  async #ask(node: NodeInfo, reports: Map<string, NodeReport>): Promise<SurveyedNode> {
    const unreported = { ...node, report: undefined, problem: undefined };
    if (node.via || declinesInquiries(this.tool, node)) return unreported;
    try {
      const report = await reportOf(this.tool, node.id);
      const { stats, isDraining, bridgeOutage } = report;
      reports.set(node.id, report);
      this.#attendance.answered(node);
      return { ...node, report: { stats, isDraining, bridgeOutage }, problem: undefined };
    } catch (error) {
      if (declinesInquiries(this.tool, node)) return unreported;
      return { ...unreported, problem: problemWith(this.tool, node, error) };
    }
  }

  #uncountedMs(reports: Map<string, NodeReport>): number | undefined {
    const [shortestMs = 0] = [...reports]
      .flatMap(([id, { now }]) => (this.#previous.has(id) ? now - this.#previous.get(id)!.now : []))
      .toSorted((a, b) => a - b);
    return shortestMs > INTEREST_MS ? shortestMs : undefined;
  }

  #measure(nodes: readonly NodeInfo[], reports: Map<string, NodeReport>, at: number): void {
    // When all fall silent at once, it is probably this tool that stood still. The next survey covers that time.
    const wereAnswering = this.#areAnswering;
    this.#areAnswering = reports.size > 0;
    if (wereAnswering && !this.#areAnswering && nodes.length > 0) return;
    const measured = nodes.flatMap(({ id, service = '' }) => {
      const [before, after] = [this.#previous.get(id), reports.get(id)];
      return before && after ? gainsOf(service, before, after) : [];
    });
    const gains = [...measured, ...measured.flatMap(missingStepOf)].map((gain) =>
      this.#owners.file(gain),
    );
    if (this.#previousAt !== undefined)
      this.#activity.add({ start: this.#previousAt, end: at, gains });
    // A node that missed one survey is measured over two.
    this.#previous = new Map(
      nodes.flatMap(({ id }) => {
        const latest = reports.get(id) ?? this.#previous.get(id);
        return latest ? [[id, latest]] : [];
      }),
    );
    this.#previousAt = at;
  }
}

/** A step of a flow that reaches no handler, or whose node is lost, is counted by no node, except as the failure of the flow's caller. */
function missingStepOf({ step, spanMs, codes }: Gain): Gain[] {
  if (step === undefined) return [];
  const names = { route: step, from: undefined, service: undefined, spanMs };
  return (['NO_ROUTE', 'UNAVAILABLE', 'PEER_LOST'] as const).flatMap((code): Gain[] => {
    const times = codes[code];
    return times
      ? [{ side: 'caller', ...names, messages: times, codes: { [code]: times }, durations: {} }]
      : [];
  });
}

function blockedIn(from: string, { stats }: NodeReport): Picture['blocked'] {
  return stats.channels
    .filter(({ blocked }) => blocked)
    .map(({ node: to, route, messages: unfinished }) => {
      const waiting = stats.waiting
        .filter((each) => each.route === route)
        .reduce((sum, { messages }) => sum + messages, 0);
      return { from, to, route, unfinished, waiting };
    });
}
