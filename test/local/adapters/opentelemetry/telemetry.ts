import { createRequire } from 'node:module';
import { HttpInstrumentation } from '@opentelemetry/instrumentation-http';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { InMemorySpanExporter, NodeTracerProvider } from '@opentelemetry/sdk-trace-node';
import { SimpleSpanProcessor, type ReadableSpan } from '@opentelemetry/sdk-trace-node';
import { beforeEach } from 'vitest';
import { closeLater } from '../../../support/closing.js';

/** Registers the real SDK for this test file, as an app's tracing set-up does for its process. */
export function useTracing() {
  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  new HttpInstrumentation().enable();
  // The instrumentation patches the module when it is next required.
  createRequire(import.meta.url)('node:http');
  beforeEach(() => exporter.reset());

  const spans = () => exporter.getFinishedSpans();
  const linesFrom = (parent: ReadableSpan | undefined): string[] =>
    spans()
      .filter((span) => span.parentSpanContext?.spanId === parent?.spanContext().spanId)
      .toSorted((a, b) => a.name.localeCompare(b.name))
      .flatMap((span) => [span.name, ...linesFrom(span).map((line) => `  ${line}`)]);
  return {
    spans,
    span: (name: string) => spans().find((span) => span.name === name)!,
    /** The names of the finished spans, each indented under its parent. */
    tree: () => linesFrom(undefined),
  };
}

class OnDemandReader extends MetricReader {
  protected async onShutdown() {}
  protected async onForceFlush() {}
}

/** A real meter provider for the current test. */
export function newMetrics() {
  const reader = new OnDemandReader();
  const meterProvider = new MeterProvider({ readers: [reader] });
  closeLater({ close: () => meterProvider.shutdown() });
  async function points(name: string) {
    const { resourceMetrics } = await reader.collect();
    const metric = resourceMetrics.scopeMetrics
      .flatMap(({ metrics }) => metrics)
      .find(({ descriptor }) => descriptor.name === name);
    return (metric?.dataPoints ?? []) as { attributes: Record<string, unknown>; value: any }[];
  }
  return { meterProvider, points };
}
