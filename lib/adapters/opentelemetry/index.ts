import {
  context,
  metrics,
  propagation,
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace,
} from '@opentelemetry/api';
import type {
  Attributes,
  Context,
  Histogram,
  MeterProvider,
  TracerProvider,
} from '@opentelemetry/api';
import type { Span as OtelSpan, Tracer as OtelTracer } from '@opentelemetry/api';
import type { KinoError } from '../../core/message/kino-error.js';
import type {
  Handling,
  HandlingSpan,
  Observed,
  Span,
  Telemetry,
  TraceParent,
  Tracer,
} from '../../core/monitoring/telemetry.js';
import { Instruments } from './instruments.js';

export interface OpenTelemetryOptions {
  /** Default: the global one. */
  tracerProvider?: TracerProvider;
  /** Default: the global one, as it is when the app starts. */
  meterProvider?: MeterProvider;
}

const SCOPE = 'nestjs-kino';

/** Traces and metrics for a node: pass the result as its `telemetry` option. */
export function openTelemetry({
  tracerProvider = trace,
  meterProvider = metrics,
}: OpenTelemetryOptions = {}): Telemetry {
  return {
    attach: (node) =>
      new OpenTelemetryTracer(
        node,
        tracerProvider.getTracer(SCOPE),
        new Instruments(node, meterProvider.getMeter(SCOPE)),
      ),
  };
}

class OpenTelemetryTracer implements Tracer {
  constructor(
    private readonly node: Observed,
    private readonly tracer: OtelTracer,
    private readonly instruments: Instruments,
  ) {}

  sending(route: string, kind: string, parent?: TraceParent): Span {
    const isRequest = kind === 'request';
    const labels = this.instruments.sendLabels(route, kind);
    const attributes = {
      ...labels,
      'messaging.destination.name': route,
      'messaging.client.id': this.node.id,
    };
    const current = parent ? contextWithin(parent) : context.active();
    const span = this.tracer.startSpan(
      `${kind} ${route}`,
      { kind: isRequest ? SpanKind.CLIENT : SpanKind.PRODUCER, attributes },
      current,
    );
    return timed(span, trace.setSpan(current, span), this.instruments.calls, labels);
  }

  handling(handling: Handling): HandlingSpan {
    const { route, wildcard, isRequest, messageId, correlationId, trace: carried } = handling;
    const parent = contextOf(carried);
    const labels = this.instruments.processLabels(route, wildcard);
    const attributes = {
      ...labels,
      'messaging.destination.name': route,
      'messaging.client.id': this.node.id,
      ...(wildcard && { 'messaging.destination.template': wildcard }),
      'messaging.message.id': messageId,
      'messaging.message.conversation_id': correlationId,
    };
    const span = this.tracer.startSpan(
      `process ${wildcard ?? route}`,
      { kind: isRequest ? SpanKind.SERVER : SpanKind.CONSUMER, attributes },
      parent,
    );
    const active = trace.setSpan(parent, span);
    if (handling.isFirstRun) this.instruments.consumed.add(1, labels, active);
    return {
      ...timed(span, active, this.instruments.handlers, labels),
      within: (run) => context.with(active, run),
    };
  }

  close(): void {
    this.instruments.close();
  }
}

function contextOf(carried: string | undefined): Context {
  return propagation.extract(ROOT_CONTEXT, Object.fromEntries(new URLSearchParams(carried)));
}

/** The active context if it is in the parent's trace, as a span of the handler's own is. Else the parent's. */
function contextWithin(parent: TraceParent): Context {
  const [parents, active] = [contextOf(parent.trace), context.active()];
  const traceId = trace.getSpanContext(parents)?.traceId;
  return traceId && traceId === trace.getSpanContext(active)?.traceId ? active : parents;
}

function timed(span: OtelSpan, active: Context, durations: Histogram, labels: Attributes): Span {
  const startedAt = performance.now();
  const carrier: Record<string, string> = {};
  propagation.inject(active, carrier);
  return {
    trace: new URLSearchParams(carrier).toString() || undefined,
    end(error: KinoError | undefined) {
      // The code alone: a handler's message may quote the payload.
      const failure = error && { 'error.type': error.code };
      if (failure)
        span.setAttributes(failure).setStatus({ code: SpanStatusCode.ERROR, message: error.code });
      span.end();
      durations.record((performance.now() - startedAt) / 1000, { ...labels, ...failure }, active);
    },
  };
}
