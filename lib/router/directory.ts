import type { NodeDescription, NodeRecord } from '../rendezvous/node-record.js';
import type { Update } from '../rendezvous/protocol.js';

/** What one node knows of the network: itself, and what the rendezvous has told it. */
export class Directory {
  /** Changes whenever an answer of this directory may have. */
  epoch = 0;
  /** Whether it has ever heard from a rendezvous. */
  hasNews = false;
  /** Whether a route that it does not list has no handler, as far as anyone can know. */
  isComplete = false;

  readonly #self: NodeDescription;
  readonly #linkState: (id: string) => 'up' | 'down' | undefined;
  readonly #records = new Map<string, NodeRecord>();
  readonly #byRoute = new Map<string, Set<NodeRecord>>();
  /** Records go into `#byRoute` at the next look-up, so a node that sends nothing builds no index. */
  readonly #unindexed = new Set<NodeRecord>();
  /** Nodes that the rendezvous has struck off, and nodes that a new one has yet to hear from. */
  readonly #struck = new Set<string>();
  #unheard = new Set<string>();

  constructor(self: NodeDescription, linkState: (id: string) => 'up' | 'down' | undefined) {
    this.#self = self;
    this.#linkState = linkState;
  }

  has(id: string): boolean {
    return this.#records.has(id);
  }

  others(): Iterable<NodeRecord> {
    return this.#records.values();
  }

  /** The nodes that offer `route`, this one first. */
  offering(route: string): NodeDescription[] {
    for (const record of this.#unindexed) {
      for (const offered of record.offers.keys()) {
        const records = this.#byRoute.get(offered);
        if (records) records.add(record);
        else this.#byRoute.set(offered, new Set([record]));
      }
    }
    this.#unindexed.clear();
    const others = [...(this.#byRoute.get(route) ?? [])];
    return this.#self.offers.has(route) ? [this.#self, ...others] : others;
  }

  apply({ isSnapshot, isComplete, records, removed }: Update): void {
    if (isSnapshot) this.#unheard = new Set(this.#records.keys());
    for (const record of records) {
      if (record.id === this.#self.id) continue;
      this.#remove(record.id);
      this.#records.set(record.id, record);
      this.#unindexed.add(record);
    }
    for (const id of removed) if (this.#records.has(id)) this.#struck.add(id);
    this.hasNews = true;
    this.isComplete ||= isComplete;
    this.prune();
  }

  /** The nodes that a new rendezvous has not heard from have had time enough. */
  strikeUnheard(): void {
    for (const id of this.#unheard) this.#struck.add(id);
    this.prune();
  }

  /** A link that works outranks the word of the rendezvous, so call this again when one closes. */
  prune(): void {
    this.epoch++;
    for (const id of this.#struck) if (this.#linkState(id) !== 'up') this.#remove(id);
    for (const id of this.#unheard) if (this.#linkState(id) === 'down') this.#remove(id);
  }

  #remove(id: string): void {
    const record = this.#records.get(id);
    this.#records.delete(id);
    this.#struck.delete(id);
    this.#unheard.delete(id);
    if (!record || this.#unindexed.delete(record)) return;
    for (const route of record.offers.keys()) {
      const records = this.#byRoute.get(route)!;
      records.delete(record);
      if (records.size === 0) this.#byRoute.delete(route);
    }
  }
}
