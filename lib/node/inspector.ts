import { simpleHandler, type Handler, type JobControl } from '../core/actors/handler.js';
import type { RunObserver } from '../core/actors/handler-run.js';
import type { HandlerSource } from '../core/actors/handler-table.js';
import { OVERHEAD_BYTES } from '../core/message/envelope.js';
import type { KinoError } from '../core/message/kino-error.js';
import { INSPECTION, routeName } from '../core/message/route.js';
import { DEFAULT_THRESHOLD } from '../core/message/threshold.js';
import type { CallMeter } from '../core/monitoring/call-meter.js';
import type { KinoStats } from '../core/monitoring/events.js';
import { count } from '../core/monitoring/histogram.js';
import { countCode, INTEREST_MS, readTrace, traceFor } from '../core/monitoring/reports.js';
import type { Inquiry, NodeReport, RouteTally, StepReport } from '../core/monitoring/reports.js';
import type { HandlingSpan, Tracer } from '../core/monitoring/telemetry.js';
import { Trait, type Offer } from '../core/rendezvous/offer.js';
import type { SendingParts } from '../core/router/publisher.js';

/** What every node offers on the inspection route, without saying so. */
export const INSPECTION_OFFERS: ReadonlyMap<string, Offer> = new Map([
  [INSPECTION, { traits: Trait.Answers, threshold: DEFAULT_THRESHOLD }],
]);

const MAX_TALLIES = 5_000;
/** A node whose tallies are full starts anew this often, so that routes which are in use get a place. */
const RENEWAL_MS = 60_000;

/** What an inspector reads of its node. */
export interface Inspected {
  readonly tracer: Tracer | undefined;
  readonly meter: CallMeter;
  readonly isDraining: boolean;
  stats(): KinoStats;
}

/** Answers the tools that look into a node, and follows its jobs for them and for its telemetry. */
export class Inspector implements RunObserver, HandlerSource {
  observesAll: boolean;
  /** Set by a tool that traces a flow from this node. */
  onStep: ((report: StepReport) => void) | undefined;
  /** Set by a bridge: the directory of its other network. */
  otherSide: { readonly outage: string | undefined } | undefined;
  /** The deliveries of which the telemetry has heard. */
  readonly #started = new WeakSet<JobControl['delivery']>();
  #tallies: Map<string, RouteTally> | undefined;
  #since = 0;
  #askedAt = 0;
  #steps = 0;
  readonly #handler = simpleHandler(
    { route: INSPECTION, kind: 'message', options: { threshold: DEFAULT_THRESHOLD } },
    (job) => {
      job.output(this.#answer(job), 'last');
      job.complete();
    },
  );

  constructor(
    private readonly parts: SendingParts,
    private readonly node: Inspected,
  ) {
    this.observesAll = node.tracer !== undefined;
  }

  handlerOf(channel: string): Handler | undefined {
    return channel === INSPECTION ? this.#handler : undefined;
  }

  starting(job: JobControl): HandlingSpan | undefined {
    const { trace } = job.envelope;
    const { tracer } = this.node;
    if ((trace === undefined && !tracer) || job.handler === this.#handler) return undefined;
    const followed = trace === undefined ? undefined : readTrace(trace);
    if (followed) return this.#stepOf(job, followed.tracer, followed.parent);
    if (!tracer) return undefined;
    const { messageId, correlationId, envelope, handler, delivery } = job;
    const [route, declared] = [routeName(envelope.route), routeName(handler.route)];
    const isFirstRun = !this.#started.has(delivery);
    this.#started.add(delivery);
    return tracer.handling({
      route,
      wildcard: declared === route ? undefined : declared,
      isFirstRun,
      isRequest: !!envelope.replyTo,
      messageId,
      correlationId,
      trace,
    });
  }

  ended(job: JobControl, error: KinoError | undefined, startedAt: number): void {
    if (!this.#tallies || job.handler === this.#handler) return;
    const now = this.parts.clock.now();
    if (now > this.#askedAt + INTEREST_MS) return this.#stopTallies();
    const { route } = job.handler;
    const from = job.delivery.origin.service;
    const key = `${from}\n${route}`;
    let tally = this.#tallies.get(key);
    if (!tally) {
      if (this.#tallies.size >= MAX_TALLIES) return;
      tally = { route: routeName(route), from, handled: 0, failed: 0, codes: {}, durations: {} };
      this.#tallies.set(key, tally);
    }
    tally.handled++;
    if (error) {
      tally.failed++;
      countCode(tally.codes, error.code);
    }
    count(tally.durations, now - startedAt);
  }

  #startTallies(now: number): void {
    this.#since = now;
    this.#tallies = new Map();
    this.node.meter.clear();
    this.observesAll = true;
  }

  #stopTallies(): void {
    this.#tallies = undefined;
    this.observesAll = this.node.tracer !== undefined;
  }

  #answer(job: JobControl): unknown {
    const inquiry = job.decode() as Inquiry | undefined;
    const { id: node, service } = job.delivery.origin;
    if (inquiry?.kind === 'step') {
      // A node can report only steps of its own.
      const isOwn = String(inquiry.step).startsWith(`${node}/`);
      return void (isOwn && this.onStep?.({ ...inquiry, node, service }));
    }
    if (!job.envelope.replyTo) return undefined;
    if (inquiry?.kind === 'knows') return this.parts.router.directory.has(inquiry.node);
    return inquiry?.kind === 'report' ? this.#report(job) : undefined;
  }

  #report({ delivery, decodedBytes }: JobControl): NodeReport {
    const { clock, deadLetters, router } = this.parts;
    const { meter, isDraining } = this.node;
    const now = clock.now();
    if (!this.#tallies || now > this.#askedAt + INTEREST_MS) this.#startTallies(now);
    this.#askedAt = now;
    meter.countUntil(now + INTEREST_MS);
    const { inbox, ...rest } = this.node.stats();
    // The tool's own request is left out of the numbers.
    const bytes = inbox.bytes - delivery.size - decodedBytes - OVERHEAD_BYTES;
    const report: NodeReport = {
      stats: { ...rest, inbox: { ...inbox, messages: inbox.messages - 1, bytes } },
      isDraining,
      now,
      since: this.#since,
      tallies: [...this.#tallies!.values()],
      calls: meter.tallies,
      bridgeOutage: this.otherSide?.outage,
      deadLetters: deadLetters.recent,
      refusals: router.access.refusals.tallies,
    };
    const isFull = meter.isFull || report.tallies.length >= MAX_TALLIES;
    if (isFull && now > this.#since + RENEWAL_MS) this.#startTallies(now);
    return report;
  }

  /**
   * Reports a job to the `kino trace` that follows its flow. A node that cannot reach that tool, as
   * in a thread or beyond a bridge, reports nothing and only passes the trace on.
   */
  #stepOf(job: JobControl, tracer: string, parent: string): HandlingSpan | undefined {
    const { nodeId, service, clock, router, encoder, publisher, deadLetters } = this.parts;
    if (!router.directory.has(tracer)) return undefined;
    const step = `${nodeId}/${++this.#steps}`;
    const tell = (outcome?: StepReport['outcome']): void => {
      const value: Inquiry = {
        kind: 'step',
        step,
        parent,
        route: routeName(job.envelope.route),
        node: nodeId,
        service,
        outcome,
      };
      const options = { node: tracer };
      // If `kino trace` has exited, the lost report is no dead letter.
      const observer = { lost() {} };
      try {
        publisher.publish({
          envelope: encoder.encode({ route: INSPECTION, value, options }, Infinity),
          distribution: 'unicast',
          options,
          observer,
        });
      } catch (error) {
        deadLetters.reportFacts(error as KinoError, INSPECTION, {
          messageId: job.messageId,
          correlationId: job.correlationId,
        });
      }
    };
    const startedAt = clock.now();
    tell();
    return {
      trace: traceFor(tracer, step),
      within: (run) => run(),
      end: (error) =>
        tell({
          durationMs: clock.now() - startedAt,
          outputs: job.outputRoutes.map(routeName),
          error: error && { code: error.code, message: error.message },
        }),
    };
  }
}
