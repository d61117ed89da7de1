import type { Attributes, Counter, Histogram, Meter } from '@opentelemetry/api';
import type { DurableBacklog, KinoStats } from '../../core/monitoring/events.js';
import type { Observed } from '../../core/monitoring/telemetry.js';

const SECONDS = [
  0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30,
];
/** Patterns with an id in them would otherwise make a time series each. */
const MAX_ROUTES = 500;

const GAUGES: [
  name: string,
  unit: string,
  description: string,
  read: (stats: KinoStats) => number,
][] = [
  [
    'kino.calls.pending',
    '{call}',
    'Requests that wait for a response',
    (stats) => stats.pendingCalls,
  ],
  ['kino.inbox.messages', '{message}', 'Unfinished input', (stats) => stats.inbox.messages],
  ['kino.inbox.size', 'By', 'Unfinished input', (stats) => stats.inbox.bytes],
  [
    'kino.outbox.waiting',
    '{message}',
    'Messages that wait for a channel',
    (stats) => stats.outbox.waiting,
  ],
  ['kino.outbox.size', 'By', 'All that the node holds for others', (stats) => stats.outbox.bytes],
  [
    'kino.streams.open',
    '{stream}',
    'Streams that the node produces',
    (stats) => stats.inbox.streams,
  ],
  [
    'kino.channels.blocked',
    '{channel}',
    'Blocked channels from the node',
    (stats) => stats.channels.filter(({ blocked }) => blocked).length,
  ],
];

const BACKLOG_GAUGES: [
  name: string,
  unit: string,
  description: string,
  read: (backlog: DurableBacklog) => number,
][] = [
  [
    'kino.durable.backlog',
    '{message}',
    'Durable messages that are not finished',
    (each) => each.backlog,
  ],
  [
    'kino.durable.age',
    's',
    'How long the oldest of those has waited',
    (each) => each.oldestMs / 1000,
  ],
  ['kino.durable.parked', '{message}', 'Durable messages that are parked', (each) => each.parked],
];

/** The metrics of one node. */
export class Instruments {
  readonly calls: Histogram;
  readonly handlers: Histogram;
  readonly consumed: Counter;
  readonly close: () => void;
  readonly #common: Attributes;
  readonly #routes = new Set<string>();

  constructor(node: Observed, meter: Meter) {
    this.#common = {
      'messaging.system': 'kino',
      ...(node.service && { 'kino.service': node.service }),
    };
    const durations = (name: string, description: string): Histogram =>
      meter.createHistogram(name, {
        description,
        unit: 's',
        advice: { explicitBucketBoundaries: SECONDS },
      });
    this.calls = durations(
      'messaging.client.operation.duration',
      'Until a request has settled, or a one-way message has been given to its channels',
    );
    this.handlers = durations(
      'messaging.process.duration',
      'From the start of a handler until it has settled',
    );

    const messages = (name: string, description: string): Counter =>
      meter.createCounter(name, { description, unit: '{message}' });
    const sent = messages('messaging.client.sent.messages', 'Messages that the node tried to send');
    node.onSend((route, kind) => sent.add(1, this.sendLabels(route, kind)));
    this.consumed = messages(
      'messaging.client.consumed.messages',
      'Messages that were given to a handler',
    );
    const deadLetters = messages('kino.dead_letters', 'One-way messages that were not handled');
    const stopListening = node.on('deadLetter', ({ route, error }) => {
      const labels = this.#labels('messaging.destination.name', route);
      deadLetters.add(1, { ...labels, 'error.type': error.code });
    });

    const gauges = [...GAUGES, ...BACKLOG_GAUGES].map(([name, unit, description]) =>
      meter.createObservableGauge(name, { unit, description }),
    );
    const observe: Parameters<Meter['addBatchObservableCallback']>[0] = (result) => {
      const stats = node.stats();
      const labels = { ...this.#common, 'messaging.client.id': node.id };
      for (const [index, [, , , read]] of GAUGES.entries())
        result.observe(gauges[index]!, read(stats), labels);
      for (const backlog of stats.durable ?? []) {
        const own = {
          ...labels,
          'messaging.destination.name': backlog.route,
          'messaging.consumer.group.name': backlog.service ?? '(none)',
        };
        for (const [index, [, , , read]] of BACKLOG_GAUGES.entries())
          result.observe(gauges[GAUGES.length + index]!, read(backlog), own);
      }
    };
    meter.addBatchObservableCallback(observe, gauges);
    this.close = () => {
      stopListening();
      meter.removeBatchObservableCallback(observe, gauges);
    };
  }

  /** The labels of sending to `route`, as a `request`, an `emit` and so on. */
  sendLabels(route: string, operation: string): Attributes {
    return {
      ...this.#labels('messaging.destination.name', route),
      'messaging.operation.name': operation,
      'messaging.operation.type': 'send',
    };
  }

  /** The labels of a handler's run. A wildcard matches any number of routes, so it stands in for them. */
  processLabels(route: string, wildcard: string | undefined): Attributes {
    return {
      ...(wildcard === undefined
        ? this.#labels('messaging.destination.name', route)
        : this.#labels('messaging.destination.template', wildcard)),
      'messaging.operation.name': 'process',
      'messaging.operation.type': 'process',
    };
  }

  #labels(key: `messaging.destination.${'name' | 'template'}`, route: string): Attributes {
    if (this.#routes.size < MAX_ROUTES) this.#routes.add(route);
    return { ...this.#common, [key]: this.#routes.has(route) ? route : '(other)' };
  }
}
