import { follow } from '../actors/follow.js';
import type { Handler, JobWatcher } from '../actors/handler.js';
import type { Job } from '../actors/job.js';
import { OVERHEAD_BYTES, sizeOf } from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import { INSPECTION, routeName } from '../message/route.js';
import type { KinoStats } from '../observe/events.js';
import { count } from '../observe/histogram.js';
import type { HandlingSpan, Tracer } from '../observe/telemetry.js';
import type { Post } from '../router/post.js';
import { describeError } from '../runtime/log.js';
import { readTrace, traceFor } from '../observe/reports.js';
import type { Inquiry, NodeReport, RouteTally, StepReport } from '../observe/reports.js';

/** Tallies stop when nobody has asked for this long, so that they cost nothing the rest of the time. */
const INTEREST_MS = 30_000;
const MAX_TALLIES = 5_000;

export interface InspectorParts {
  readonly post: Post;
  readonly service: string;
  readonly tracer: Tracer | undefined;
  stats(): KinoStats;
  isDraining(): boolean;
}

/** Answers the tools that look into a node, and follows its jobs for them and for its telemetry. */
export class Inspector implements JobWatcher {
  /** Set by a tool that traces a flow from this node. */
  onStep: ((report: StepReport) => void) | undefined;
  readonly #parts: InspectorParts;
  #tallies: Map<string, RouteTally> | undefined;
  #since = 0;
  #askedAt = 0;
  #steps = 0;

  constructor(parts: InspectorParts) {
    this.#parts = parts;
  }

  /** Every node has this handler, and announces it nowhere. */
  readonly handler: Handler = {
    route: INSPECTION,
    kind: 'message',
    options: {},
    gates: [],
    explain: describeError,
    run: (job) => {
      try {
        follow(job, this.#answer(job));
      } catch (error) {
        job.fail(describeError(error));
      }
    },
  };

  starting(job: Job): HandlingSpan | undefined {
    const { trace } = job.envelope;
    const { tracer } = this.#parts;
    if ((trace === undefined && !tracer) || job.handler === this.handler) return undefined;
    const followed = trace === undefined ? undefined : readTrace(trace);
    if (followed) return this.#stepOf(job, followed.tracer, followed.parent);
    const { messageId, correlationId, envelope, handler } = job;
    return tracer?.handling({
      route: routeName(handler.route),
      isRequest: !!envelope.call,
      messageId,
      correlationId,
      trace,
    });
  }

  settled(job: Job, startedAt: number, error: KinoError | undefined): void {
    if (!this.#tallies || job.handler === this.handler) return;
    const now = this.#parts.post.clock.now();
    if (now > this.#askedAt + INTEREST_MS) return void (this.#tallies = undefined);
    const { route } = job.handler;
    const from = job.origin.service;
    const key = `${from}\n${route}`;
    let tally = this.#tallies.get(key);
    if (!tally) {
      if (this.#tallies.size >= MAX_TALLIES) return;
      this.#tallies.set(
        key,
        (tally = { route: routeName(route), from, handled: 0, failed: 0, durations: {} }),
      );
    }
    tally.handled++;
    if (error) tally.failed++;
    count(tally.durations, now - startedAt);
  }

  #answer(job: Job): unknown {
    const inquiry = job.decode() as Inquiry | undefined;
    if (inquiry?.kind === 'step') return void this.onStep?.(inquiry);
    if (inquiry?.kind === 'knows') return this.#parts.post.router.directory.has(inquiry.node);
    return inquiry?.kind === 'report' ? this.#report(job) : undefined;
  }

  #report({ envelope }: Job): NodeReport {
    const { post, stats, isDraining } = this.#parts;
    const now = (this.#askedAt = post.clock.now());
    if (!this.#tallies) this.#since = now;
    this.#tallies ??= new Map();
    const { inbox, ...rest } = stats();
    // The inquiry that this answers is not the node's own work.
    const bytes = inbox.bytes - sizeOf(envelope) - OVERHEAD_BYTES;
    return {
      stats: { ...rest, inbox: { ...inbox, messages: inbox.messages - 1, bytes } },
      isDraining: isDraining(),
      now,
      since: this.#since,
      tallies: [...this.#tallies.values()],
      deadLetters: post.monitor.recentDeadLetters,
    };
  }

  /** A node that cannot reach the tracer, as in a thread or beyond a bridge, passes the trace on. */
  #stepOf(job: Job, tracer: string, parent: string): HandlingSpan | undefined {
    const { post, service } = this.#parts;
    if (!post.router.directory.has(tracer)) return undefined;
    const step = `${post.id}/${++this.#steps}`;
    const tell = (outcome?: StepReport['outcome']): void => {
      const value: Inquiry = {
        kind: 'step',
        step,
        parent,
        route: routeName(job.envelope.route),
        node: post.id,
        service,
        outcome,
      };
      const options = { node: tracer };
      // A tracer that has gone is no reason for a dead letter.
      const sender = { sent: ignore, failed: ignore };
      try {
        post.mail({
          envelope: post.seal({ route: INSPECTION, value, options }, Infinity),
          distribution: 'unicast',
          options,
          sender,
        });
      } catch (error) {
        post.monitor.deadLetter(error as KinoError, INSPECTION, () => ({ message: undefined }));
      }
    };
    const startedAt = post.clock.now();
    tell();
    return {
      trace: traceFor(tracer, step),
      within: (run) => run(),
      end: (error) =>
        tell({
          durationMs: post.clock.now() - startedAt,
          outputs: job.outputRoutes.map(routeName),
          error: error && { code: error.code, message: error.message },
        }),
    };
  }
}

function ignore(): void {}
