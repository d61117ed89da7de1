import type { KinoError, KinoErrorCode } from '../message/kino-error.js';
import type { Clock } from '../runtime/clock.js';
import { count } from './histogram.js';
import { countCode, OTHER_ROUTES, type CallTally } from './reports.js';
import type { SendKind, SendTracer, Span, TraceParent, Tracer } from './telemetry.js';

/**
 * A caller can name any number of routes, of any length. So each tally is charged for its names and
 * for its numbers, and calls that find the budget spent are counted together as `OTHER_ROUTES`.
 */
const BUDGET = { characters: 256_000, perTally: 200 };

/** How one call ended. */
export interface Ending {
  readonly route: string;
  readonly service: string | undefined;
  readonly step: string | undefined;
  readonly code: KinoErrorCode | undefined;
  readonly durationMs: number | undefined;
}

/** Counts how a node's calls end while a tool is watching, and passes each on to the app's telemetry. */
export class CallMeter implements SendTracer {
  isOn: boolean;
  /** Each is told for how much longer calls are counted, whenever a tool extends that time. */
  readonly onCounting = new Set<(forMs: number) => void>();
  /** Takes each ending in place of the tallies. A worker thread sets it, since no tool can ask one. */
  redirect: ((ending: Ending, isSentRequest: boolean) => void) | undefined;
  #tallies = new Map<string, CallTally>();
  #spent = 0;
  #countsUntil = -Infinity;

  constructor(
    readonly clock: Clock,
    private readonly telemetry: Tracer | undefined,
  ) {
    this.isOn = telemetry !== undefined;
  }

  get tallies(): CallTally[] {
    return [...this.#tallies.values()];
  }

  get isFull(): boolean {
    return this.#spent > BUDGET.characters;
  }

  /** Counts the calls that start before `time`, by the node's clock. */
  countUntil(time: number): void {
    this.#countsUntil = time;
    this.isOn = true;
    for (const listener of this.onCounting) listener(time - this.clock.now());
  }

  clear(): void {
    this.#tallies = new Map();
    this.#spent = 0;
  }

  sending(route: string, kind: SendKind, parent?: TraceParent): Span | undefined {
    return this.counting(route, kind, this.telemetry?.sending(route, kind, parent));
  }

  /** A span that counts the message and ends `inner`. If no tool is watching, `inner` itself. */
  counting(route: string, kind: SendKind, inner?: Span): Span | undefined {
    if (this.#countsUntil === -Infinity) return inner;
    const now = this.clock.now();
    if (now <= this.#countsUntil) return new MeteredSpan(this, route, kind, now, inner);
    this.#countsUntil = -Infinity;
    this.isOn = this.telemetry !== undefined;
    this.clear();
    return inner;
  }

  /** `isSentRequest` says that it is the ending of a request that another node has been given. */
  record(ending: Ending, isSentRequest = false): void {
    if (this.redirect) return this.redirect(ending, isSentRequest);
    const tally = this.#tallyFor(ending);
    tally.calls++;
    if (ending.code) countCode(tally.codes, ending.code);
    if (ending.durationMs !== undefined) count(tally.durations, ending.durationMs);
  }

  #tallyFor({ route, service, step }: Ending): CallTally {
    const key = `${service}\n${step}\n${route}`;
    const known = this.#tallies.get(key);
    if (known) return known;
    this.#spent += key.length + BUDGET.perTally;
    if (!this.isFull) return this.#add(key, { route, service, step });
    return this.#tallies.get(OTHER_ROUTES) ?? this.#add(OTHER_ROUTES, { route: OTHER_ROUTES });
  }

  #add(key: string, names: Pick<CallTally, 'route' | 'service' | 'step'>): CallTally {
    const tally = { ...names, calls: 0, codes: {}, durations: {} };
    this.#tallies.set(key, tally);
    return tally;
  }
}

class MeteredSpan implements Span {
  readonly trace: string | undefined;
  #answeredAt: number | undefined;

  constructor(
    private readonly meter: CallMeter,
    private readonly route: string,
    private readonly kind: SendKind,
    private readonly startedAt: number,
    private readonly inner: Span | undefined,
  ) {
    this.trace = inner?.trace;
  }

  answered(): void {
    this.#answeredAt ??= this.meter.clock.now();
  }

  end(error: KinoError | undefined, service?: string, isSent?: boolean): void {
    const { meter, route } = this;
    this.inner?.end(error);
    const step = error?.route === route ? undefined : error?.route;
    if (this.kind !== 'request') {
      // A one-way message that has left is counted by its handlers.
      if (error) meter.record({ route, service, step, code: error.code, durationMs: undefined });
      return;
    }
    const durationMs = (this.#answeredAt ?? meter.clock.now()) - this.startedAt;
    meter.record({ route, service, step, code: this.#codeOf(error), durationMs }, isSent);
  }

  /**
   * A caller that stops waiting before any answer, as RxJS's `timeout` does, has been let down. One
   * that leaves a stream after some values has had what it wanted.
   */
  #codeOf(error: KinoError | undefined): KinoErrorCode | undefined {
    const code = error?.code ?? 'CANCELLED';
    return code === 'CANCELLED' && this.#answeredAt !== undefined ? undefined : code;
  }
}
