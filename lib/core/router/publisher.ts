import type { DeadLetters } from '../monitoring/dead-letters.js';
import type { SendObserver } from '../monitoring/telemetry.js';
import type { Clock } from '../runtime/clock.js';
import type { Signals } from '../runtime/signals.js';
import { FanOut, type FanOutParts, type Publication } from './fan-out.js';
import { ListenerSearch } from './listener-search.js';
import type { Router } from './router.js';
import { VersionWatch } from './version-watch.js';

export interface PublisherParts {
  readonly nodeId: string;
  readonly clock: Clock;
  readonly router: Router;
  readonly signals: Signals;
  readonly deadLetters: DeadLetters;
  readonly sendObservers: readonly SendObserver[];
  readonly limits: { readonly routeTimeoutMs: number };
}

/** Sends the envelopes that no call of this node waits for: one-way messages, and steps of flows. */
export class Publisher {
  readonly #sendObservers: readonly SendObserver[];
  readonly #parts: FanOutParts;

  constructor(parts: PublisherParts) {
    const { nodeId, clock, router, signals, deadLetters, limits } = parts;
    this.#sendObservers = parts.sendObservers;
    this.#parts = {
      nodeId,
      clock,
      router,
      signals,
      search: new ListenerSearch(router, clock, limits.routeTimeoutMs),
      versions: new VersionWatch(parts),
      reportLoss: ({ error, envelope, service }) => deadLetters.report(error, envelope, service),
    };
  }

  /** Whether an event is still looking for its listeners. */
  get isSearching(): boolean {
    return this.#parts.search.account.bytes > 0;
  }

  publish(publication: Publication): void {
    const { envelope, distribution } = publication;
    // A message with given destinations is another node's, which this one only passes on.
    if (typeof distribution === 'string') {
      for (const observe of this.#sendObservers)
        observe(envelope, envelope.replyTo ? 'request' : distribution);
    }
    new FanOut(this.#parts, publication).start();
  }

  /** This node will send no more, so an event that waits for its other version has missed it. */
  stopExpectingVersions(): void {
    this.#parts.versions.judgeAll();
  }
}
