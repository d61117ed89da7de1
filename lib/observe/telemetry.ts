import type { KinoError } from '../message/kino-error.js';
import type { Distribution, Envelope } from '../message/envelope.js';
import type { KinoEvents, KinoStats } from './events.js';

/** A piece of work that is being timed. */
export interface Span {
  /** What the messages that it causes carry, so that their spans become its children. */
  readonly trace: string | undefined;
  end(error: KinoError | undefined): void;
}

export interface HandlingSpan extends Span {
  /** Runs the handler as part of this span. */
  within(run: () => void): void;
}

export interface Handling {
  /** As the handler declared it: with its wildcards, if it has any. */
  readonly route: string;
  readonly isRequest: boolean;
  readonly messageId: string;
  readonly correlationId: string;
  readonly trace: string | undefined;
}

/** Follows the messages of one node. */
export interface Tracer {
  sending(route: string, kind: 'request' | Distribution): Span;
  handling(handling: Handling): HandlingSpan;
  close(): void;
}

/** What a node shows of itself. */
export interface Observed {
  readonly id: string;
  readonly service: string | undefined;
  stats(): KinoStats;
  on<Name extends keyof KinoEvents>(event: Name, listener: KinoEvents[Name]): () => void;
}

/** The value of the `telemetry` option, which `nestjs-kino/opentelemetry` makes. */
export interface Telemetry {
  attach(node: Observed): Tracer;
}

/** The seam for keeping a record of what a node sends. It hears of each message once, not of each copy. */
export type SendObserver = (envelope: Envelope, kind: 'request' | Distribution) => void;
