import { isListenerRoute, isTypedRoute, routeName } from '../../core/message/route.js';
import { traceFor, type StepReport } from '../../core/monitoring/reports.js';
import type { NodeApi } from '../../node/node-api.js';
import { inquire } from './survey.js';

/** No step announces how many will follow it, so a flow is over when it has been quiet this long. */
const QUIET_MS = 250;
/** The same, while fewer services have taken an output than could. An event may have more to come. */
const DOUBTFUL_QUIET_MS = 1_000;
const INTRODUCTION_MS = 1_000;
const RETRY_MS = 20;

/** One run of a handler, and what followed from it. */
export interface TracedStep {
  readonly route: string;
  readonly node: string;
  readonly service: string;
  /** When the tracer heard of its start, counted from the sending. One clock times every node. */
  readonly atMs: number;
  /** Undefined while it runs. */
  readonly durationMs: number | undefined;
  readonly error: { readonly code: string; readonly message: string } | undefined;
  readonly steps: readonly TracedStep[];
  /** Its outputs that no step took: the caller's, those with a handler yet to start, and the rest. */
  readonly outputs: readonly { route: string; fate: 'expected' | 'waiting' | 'untaken' }[];
}

/** Collects the steps of one flow, as their nodes report them to a tool. */
export class FlowTrace {
  /** For the message that starts the flow. */
  readonly trace: string;
  readonly #tool: NodeApi;
  readonly #expected: readonly string[];
  /** By parent, then by step. */
  readonly #reports = new Map<string, Map<string, StepReport & { atMs: number }>>();
  #sentAt = 0;
  #heardAt = 0;

  constructor(tool: NodeApi, expected: readonly string[] = []) {
    this.#tool = tool;
    this.#expected = expected.map(routeName);
    this.trace = traceFor(tool.id, '');
    tool.inspector.onStep = (report) => {
      this.#heardAt = tool.runtime.clock.now();
      const siblings = this.#reports.get(report.parent) ?? new Map();
      const { atMs = this.#heardAt - this.#sentAt, outcome } = siblings.get(report.step) ?? {};
      siblings.set(report.step, { ...report, atMs, outcome: report.outcome ?? outcome });
      this.#reports.set(report.parent, siblings);
    };
  }

  /** Call this just before sending. A node reports only once it has heard of the tool, which is new. */
  async prepare(mayTake: (route: string) => boolean): Promise<void> {
    const { clock } = this.#tool.runtime;
    const deadline = clock.now() + INTRODUCTION_MS;
    const introduce = async (id: string): Promise<void> => {
      const inquiry = { kind: 'knows', node: this.#tool.id } as const;
      while ((await inquire(this.#tool, id, inquiry)) === false && clock.now() < deadline) {
        await new Promise<void>((resolve) => clock.after(RETRY_MS, resolve));
      }
    };
    const takers = this.#tool.router.directory
      .others()
      .filter(({ offers }) =>
        [...offers.keys()].some((route) => isListenerRoute(route) || mayTake(route)),
      );
    await Promise.allSettled(
      Array.from(new Set(takers.map(({ gateway }) => gateway.id)), introduce),
    );
    this.#sentAt = this.#heardAt = clock.now();
  }

  /** A step whose parent never reported, as when its node was lost, counts as a first step. */
  tree(): TracedStep[] {
    const known = new Set([...this.#reports.values()].flatMap((steps) => [...steps.keys()]));
    const roots = [...this.#reports.keys()].filter((parent) => !known.has(parent));
    const takers = this.#takers();
    return roots.flatMap((parent) => this.#after(parent, takers));
  }

  /** Whether nothing runs or waits, and nothing more is likely to start. */
  get isOver(): boolean {
    const quietMs = this.#tool.runtime.clock.now() - this.#heardAt;
    if (quietMs < QUIET_MS) return false;
    const steps = everyStep(this.tree());
    const { directory } = this.#tool.router;
    const isBusy = ({ durationMs, node, outputs }: TracedStep): boolean =>
      durationMs === undefined
        ? directory.has(node)
        : outputs.some(({ fate }) => fate === 'waiting');
    if (steps.some(isBusy)) return false;
    const takers = this.#takers();
    const mayBeShort = ({ steps: next, outputs }: TracedStep): boolean =>
      outputs.some(({ fate }) => fate === 'untaken') ||
      next.some(
        ({ route }) =>
          next.filter((s) => s.route === route).length < (takers.get(route)?.size ?? 0),
      );
    return quietMs >= DOUBTFUL_QUIET_MS || !steps.some(mayBeShort);
  }

  #after(parent: string, takers: Takers): TracedStep[] {
    return Array.from(this.#reports.get(parent)?.values() ?? [], (report) => {
      const { step, route, node, service, atMs, outcome } = report;
      const steps = this.#after(step, takers);
      const unclaimed = steps.map((next) => next.route);
      const outputs = (outcome?.outputs ?? []).flatMap((output): TracedStep['outputs'] => {
        const index = unclaimed.findIndex(
          (name) => name === output || name.startsWith(`${output}#`),
        );
        if (index >= 0) return (unclaimed.splice(index, 1), []);
        if (this.#expected.includes(output)) return [{ route: output, fate: 'expected' }];
        return [{ route: output, fate: takers.has(output) ? 'waiting' : 'untaken' }];
      });
      return {
        route,
        node,
        service,
        atMs,
        durationMs: outcome?.durationMs,
        error: outcome?.error,
        steps,
        outputs,
      };
    });
  }

  /** Wildcards and subscriptions are left out: they take events only, and an output need not be one. */
  #takers(): Takers {
    const takers: Takers = new Map();
    for (const { service, offers } of this.#tool.router.directory.others()) {
      for (const route of [...offers.keys()].filter(isTypedRoute)) {
        const name = routeName(route);
        takers.set(name, (takers.get(name) ?? new Set<string>()).add(service));
      }
    }
    return takers;
  }
}

/** The services that handle each typed route, by its name. */
type Takers = Map<string, Set<string>>;

export function everyStep(steps: readonly TracedStep[]): TracedStep[] {
  return steps.flatMap((step) => [step, ...everyStep(step.steps)]);
}
