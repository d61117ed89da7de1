import { Audience } from '../message/envelope.js';
import { Trait } from '../rendezvous/offer.js';
import { Lane, type Awaited, type Target } from './lane.js';
import type { Selector } from './selector.js';

export type FanOut = 'emit' | 'broadcast';

const SLACK = 64;

/** One route as a sender sees it: who takes it, and the lanes that lead there. */
export class Route {
  /** The lanes that have parcels waiting. */
  readonly waiting = new Set<Lane>();
  targets: readonly Target[] = [];
  /** The services that took it and are away. */
  absences: readonly Awaited[] = [];
  /** The directory's epoch when `targets` was worked out. */
  epoch = -1;
  /** The route table's note of where this route's events go, taps included, in this epoch. */
  fanOut: { [Kind in FanOut]?: readonly Lane[] } = {};
  /** The services that hear only other versions of it, by those versions' routes, in this epoch. */
  otherVersions: ReadonlyMap<string, readonly string[]> | undefined;
  /** The lanes of `send`, by service. They have a table of their own, as the most asked for. */
  readonly #plain = new Map<string | undefined, Lane>();
  readonly #others = new Map<string | undefined, Lane>();
  #sweepAt = SLACK;

  constructor(readonly name: string) {}

  get isIdle(): boolean {
    return ![...this.#plain.values(), ...this.#others.values()].some((lane) => lane.isInUse);
  }

  /** The services that take it, or will when they are back. */
  get services(): Set<string> {
    const present = this.targets.map(({ node }) => node.service);
    return new Set([...present, ...this.absences.map(({ service }) => service)]);
  }

  aim(targets: readonly Target[], absences: readonly Awaited[], epoch: number): void {
    this.targets = targets;
    this.absences = absences;
    this.otherVersions = undefined;
    this.epoch = epoch;
    this.fanOut = {};
    for (const lanes of [this.#plain, this.#others]) {
      for (const [key, lane] of lanes) {
        lane.aim(targets, absences);
        if (lane.isObsolete) lanes.delete(key);
      }
    }
  }

  /** The lane to one handler. */
  unicast(service: string | undefined, node: string | undefined): Lane {
    if (node !== undefined) return this.lane({ audience: Audience.One, service, node });
    return (
      this.#plain.get(service) ??
      this.#add(this.#plain, service, { audience: Audience.One, service })
    );
  }

  lane(selector: Selector): Lane {
    const { audience, service, node, within } = selector;
    const key = `${audience}\n${within}\n${node}\n${service === undefined ? '' : `=${service}`}`;
    return this.#others.get(key) ?? this.#add(this.#others, key, selector);
  }

  /**
   * One lane for each copy that an event or a broadcast needs. What each replica of an absent service
   * would have had goes to the first that returns. A subscription ends with its node.
   */
  subscribers(fanOut: FanOut): Lane[] {
    const listeners = [
      ...this.targets.map(({ node: { id, service }, offer }) => ({ node: id, service, offer })),
      ...this.absences
        .filter(({ offer }) => !(offer.traits & Trait.Observes))
        .map(({ service, offer }) => ({ node: undefined, service, offer })),
    ];
    const selectors = listeners.flatMap(({ node, service, offer }): Selector[] => {
      if (fanOut === 'broadcast') return [{ audience: Audience.All, service, node }];
      return [
        offer.traits & Trait.HearsForService ? { audience: Audience.Service, service } : [],
        offer.traits & Trait.HearsForReplica ? { audience: Audience.Replica, service, node } : [],
      ].flat();
    });
    return [...new Set(selectors.map((selector) => this.lane(selector)))];
  }

  #add(lanes: Map<string | undefined, Lane>, key: string | undefined, selector: Selector): Lane {
    // Callers may name ever new nodes and services, whether or not they exist.
    if (lanes.size >= this.#sweepAt) {
      for (const [old, { isObsolete }] of lanes) if (isObsolete) lanes.delete(old);
      this.#sweepAt = 2 * lanes.size + SLACK;
    }
    const lane = new Lane(this, selector);
    lane.aim(this.targets, this.absences);
    lanes.set(key, lane);
    return lane;
  }
}
