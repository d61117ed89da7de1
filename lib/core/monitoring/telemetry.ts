import type { Distribution, Envelope } from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import type { KinoEvents, KinoStats } from './events.js';

/** A piece of work that is being timed. */
export interface Span {
  /** What the messages that it causes carry, so that their spans become its children. */
  readonly trace: string | undefined;
  /** A call has had a value. A stream has many. */
  answered?(): void;
  /** `service` is the one that a call went to, or was meant for. `isSent` says whether it got onto a link. */
  end(error: KinoError | undefined, service?: string, isSent?: boolean): void;
}

export interface HandlingSpan extends Span {
  /** Runs the handler as part of this span. */
  within(run: () => void): void;
}

export interface Handling {
  /** The route to which the message was sent. */
  readonly route: string;
  /** The handler's own route, if that is a wildcard that matched. */
  readonly wildcard: string | undefined;
  /** False for a retry, and for each further handler of the same delivery. */
  readonly isFirstRun: boolean;
  readonly isRequest: boolean;
  readonly messageId: string;
  readonly correlationId: string;
  readonly trace: string | undefined;
}

/** Follows the messages of one node. */
export interface Tracer {
  /** With a `parent`, the span continues that trace, whichever one is active. */
  sending(route: string, kind: SendKind, parent?: TraceParent): Span;
  handling(handling: Handling): HandlingSpan;
  close(): void;
}

export type TraceParent = { readonly trace?: string | undefined };

export type SendKind = 'request' | Distribution;

/** The sending half of a tracer, as the core sees it. While it is off, a message costs it nothing. */
export interface SendTracer {
  readonly isOn: boolean;
  sending(route: string, kind: SendKind, parent?: TraceParent): Span | undefined;
}

/** What a node shows of itself. */
export interface Observed {
  readonly id: string;
  readonly service: string | undefined;
  stats(): KinoStats;
  on<Name extends keyof KinoEvents>(event: Name, listener: KinoEvents[Name]): () => void;
  /** Has `listener` hear once of each message that the app sends, with or without a span. */
  onSend(listener: (route: string, kind: 'request' | Distribution) => void): void;
}

/** The value of the `telemetry` option, which `nestjs-kino/opentelemetry` makes. */
export interface Telemetry {
  attach(node: Observed): Tracer;
}

/** The seam for keeping a record of what a node sends. It hears of each message once, not of each copy. */
export type SendObserver = (envelope: Envelope, kind: 'request' | Distribution) => void;
