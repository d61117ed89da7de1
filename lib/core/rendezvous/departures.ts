import type { Clock } from '../runtime/clock.js';
import type { Offer } from './offer.js';
import type { Registration } from './registration.js';

/** The most services that are remembered. The one that left longest ago is forgotten first. */
const MAX_SERVICES = 1_000;

/** How long the last offers of a node that has gone may take to disappear from every gateway. */
export const FADE_MS = 1_000;
/** The most replicas of one service that are remembered as going together. */
const MAX_NODES = 64;

/** What a service offered when one of its replicas last left the network. */
export interface Departure {
  readonly service: string;
  readonly offers: ReadonlyMap<string, Offer>;
  readonly agoMs: number;
  /** The replicas that this node saw go at about that time. They are not passed on. */
  readonly nodes?: readonly string[];
}

interface LastSeen {
  readonly offers: Departure['offers'];
  readonly nodes: readonly string[];
  readonly at: number;
}

/**
 * The latest departure of each service, for `keepMs`. A service that has no replica left is probably
 * restarting, and this is how senders know what it would have taken.
 */
export class Departures {
  readonly #entries = new Map<string, LastSeen>();

  constructor(
    readonly clock: Clock,
    readonly keepMs: number,
  ) {}

  /** Notes the nodes that leave when `after` replaces `before`, or when `before` is removed. */
  compare(before: Registration, after: Registration | undefined): void {
    // A new leader lists every node again, unchanged.
    if (this.keepMs === 0 || after?.equals(before) || this.#hasNothingToLose(before)) return;
    // A node that drains has revision 0. One that has only removed its handlers does not.
    const staying = after?.nodes.filter(({ distance }) => distance > 0 || after.revision > 0) ?? [];
    const remaining = new Map(staying.map(({ id, offers }) => [id, offers.size]));
    for (const { id, service, offers, distance } of before.nodes) {
      const count = remaining.get(id);
      // A gateway may withdraw the offers of a node that has left one by one, as it finds out.
      const isGoing = count === undefined || (distance > 0 && count < offers.size);
      if (service === '' || !isGoing) continue;
      const known = this.#entries.get(service);
      const at = this.clock.now();
      // The wait for the service starts again when a node that has drained exits. What was noted
      // before is kept then, and also when several replicas fade together behind a gateway.
      const isSame =
        known && (known.nodes.includes(id) || (distance > 0 && at - known.at < FADE_MS));
      const last = isSame ? new Map([...known.offers, ...offers]) : offers;
      const nodes = [...new Set([id, ...(isSame ? known.nodes : [])])].slice(0, MAX_NODES);
      if (last.size > 0) this.#set(service, { offers: last, nodes, at });
    }
  }

  /** Takes over what another has noted, unless this one knows of a later departure. */
  adopt({ service, offers, agoMs }: Departure): void {
    const at = this.clock.now() - agoMs;
    if (at > (this.#entries.get(service)?.at ?? -Infinity)) {
      this.#set(service, { offers, nodes: [], at });
    }
  }

  list(): Departure[] {
    if (this.#entries.size === 0) return [];
    const now = this.clock.now();
    this.#forgetOld(now);
    return Array.from(this.#entries, ([service, { offers, nodes, at }]) => ({
      service,
      offers,
      nodes,
      agoMs: now - at,
    }));
  }

  /** This is true of a node's first registration, so the one that replaces it need not be decoded. */
  #hasNothingToLose({ nodes }: Registration): boolean {
    return nodes.every(
      ({ id, service, offers }) =>
        offers.size === 0 && !this.#entries.get(service)?.nodes.includes(id),
    );
  }

  #set(service: string, entry: LastSeen): void {
    this.#entries.delete(service);
    this.#entries.set(service, entry);
    this.#forgetOld(this.clock.now());
  }

  #forgetOld(now: number): void {
    for (const [service, { at }] of this.#entries) {
      if (now - at >= this.keepMs || this.#entries.size > MAX_SERVICES)
        this.#entries.delete(service);
    }
  }
}
