import { Audience } from '../message/envelope.js';
import { HEARS, Trait } from '../rendezvous/offer.js';
import { Destination } from './destination.js';
import type { Absence } from './directory.js';
import type { IndirectTargets, Selector, Target } from './target.js';

/** A table is swept of obsolete destinations when it has doubled since the last sweep, plus this many. */
const SLACK = 64;

/** One route as a sender sees it: who takes it, and its destinations. */
export class Route {
  targets: readonly Target[] = [];
  /** The services that took it and are away. */
  absences: readonly Absence[] = [];
  /** The directory's epoch when `targets` was worked out. */
  epoch = -1;
  /** The route table's cache of where this route's events go, wildcards included. */
  fanOut: { emit?: readonly Destination[]; broadcast?: readonly Destination[] } = {};
  /** The route table's cache of the services that hear only other versions of this route. */
  otherVersions: ReadonlyMap<string, readonly string[]> | undefined;
  /** The route table's cache of the wildcards that take this route's requests, the most specific first. */
  wildcards: readonly string[] | undefined;
  /** The destinations of plain unicasts, by service. They are looked up most, so their key is cheap. */
  readonly #plain = new Map<string | undefined, Destination>();
  readonly #others = new Map<string | undefined, Destination>();
  #sweepAt = SLACK;

  constructor(
    readonly name: string,
    private readonly indirect: IndirectTargets,
  ) {}

  get isIdle(): boolean {
    return ![...this.#plain.values(), ...this.#others.values()].some(({ isInUse }) => isInUse);
  }

  /** The services that take it, or will when they are back. */
  get services(): Set<string> {
    const present = this.targets.map(({ node }) => node.service);
    return new Set([...present, ...this.absences.map(({ service }) => service)]);
  }

  update(targets: readonly Target[], absences: readonly Absence[], epoch: number): void {
    this.targets = targets;
    this.absences = absences;
    this.epoch = epoch;
    this.fanOut = {};
    this.otherVersions = this.wildcards = undefined;
    for (const table of [this.#plain, this.#others]) {
      for (const [key, destination] of table) {
        destination.update(targets, absences, this.indirect);
        if (destination.isObsolete) table.delete(key);
      }
    }
  }

  /** The destination of a message for one handler. */
  unicast(service: string | undefined, node: string | undefined): Destination {
    if (node !== undefined) return this.destination({ audience: Audience.One, service, node });
    return (
      this.#plain.get(service) ??
      this.#add(this.#plain, service, { audience: Audience.One, service })
    );
  }

  destination(selector: Selector): Destination {
    const { audience, service, node, within, failsFast } = selector;
    const key = [
      audience,
      within,
      failsFast,
      node,
      service === undefined ? '' : `=${service}`,
    ].join('\n');
    return this.#others.get(key) ?? this.#add(this.#others, key, selector);
  }

  /**
   * One destination for each copy that an event or a broadcast needs. A service that is away has no
   * replicas to address, so a copy meant for every replica goes to the first one that returns.
   */
  listeners(distribution: 'emit' | 'broadcast'): Destination[] {
    const listeners = [
      ...this.targets.map(({ node: { id, service }, offer }) => ({ node: id, service, offer })),
      ...this.absences
        .filter(({ offer }) => !(offer.traits & Trait.Ephemeral))
        .map(({ service, offer }) => ({ node: undefined, service, offer })),
    ];
    const selectors = listeners.flatMap(({ node, service, offer }): Selector[] => {
      if (distribution === 'broadcast' && offer.traits & HEARS)
        return [{ audience: Audience.All, service, node }];
      return [
        offer.traits & Trait.HearsForService ? { audience: Audience.Service, service } : [],
        offer.traits & Trait.HearsForReplica ? { audience: Audience.Replica, service, node } : [],
      ].flat();
    });
    return [...new Set(selectors.map((selector) => this.destination(selector)))];
  }

  #add(
    table: Map<string | undefined, Destination>,
    key: string | undefined,
    selector: Selector,
  ): Destination {
    // Without a sweep, callers that keep naming new nodes or services would grow the table for ever.
    if (table.size >= this.#sweepAt) {
      for (const [old, { isObsolete }] of table) if (isObsolete) table.delete(old);
      this.#sweepAt = 2 * table.size + SLACK;
    }
    const destination = new Destination(this.name, selector);
    destination.update(this.targets, this.absences, this.indirect);
    table.set(key, destination);
    return destination;
  }
}
