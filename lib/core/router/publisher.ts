import type { Basics } from '../monitoring/basics.js';
import type { SendObserver, SendTracer } from '../monitoring/telemetry.js';
import type { Encoder } from './encoder.js';
import { FanOut, type FanOutParts, type Publication } from './fan-out.js';
import { ListenerSearch } from './listener-search.js';
import type { Router } from './router.js';
import { VersionWatch } from './version-watch.js';

/** What the parts that send messages are given. */
export interface SendingParts extends Basics {
  readonly router: Router;
  readonly encoder: Encoder;
  readonly publisher: Publisher;
  readonly tracer: SendTracer;
  readonly sendObservers: readonly SendObserver[];
}

/** Sends the envelopes that no call of this node waits for: one-way messages, and steps of flows. */
export class Publisher {
  readonly #parts: FanOutParts & Pick<SendingParts, 'sendObservers'>;

  constructor(parts: Omit<SendingParts, 'publisher'>) {
    const search = new ListenerSearch(parts.router, parts.clock, parts.limits.routeTimeoutMs);
    this.#parts = { ...parts, search, versions: new VersionWatch(parts) };
  }

  /** Whether an event is still looking for its listeners. */
  get isSearching(): boolean {
    return this.#parts.search.account.bytes > 0;
  }

  publish(publication: Publication): void {
    const { envelope, distribution } = publication;
    // A message with given destinations is another node's, which this one only passes on.
    if (typeof distribution === 'string') {
      for (const observe of this.#parts.sendObservers)
        observe(envelope, envelope.replyTo ? 'request' : distribution);
    }
    new FanOut(this.#parts, publication).start();
  }

  /** This node will send no more, so an event that waits for its other version has missed it. */
  stopExpectingVersions(): void {
    this.#parts.versions.judgeAll();
  }
}
