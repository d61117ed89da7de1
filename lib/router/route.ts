import { Audience } from '../message/envelope.js';
import { Trait } from '../rendezvous/offer.js';
import { Lane, type Target } from './lane.js';
import type { Selector } from './selector.js';

export type FanOut = 'emit' | 'broadcast';

const SLACK = 64;

/** One route as a sender sees it: who takes it, and the lanes that lead there. */
export class Route {
  /** The lanes that have parcels waiting. */
  readonly waiting = new Set<Lane>();
  targets: readonly Target[] = [];
  /** The directory's epoch when `targets` was worked out. */
  epoch = -1;
  /** The route table's note of where this route's events go, taps included, in this epoch. */
  fanOut: { [Kind in FanOut]?: readonly Lane[] } = {};
  /** The lanes of `send`, by service. They have a table of their own, as the most asked for. */
  readonly #plain = new Map<string | undefined, Lane>();
  readonly #others = new Map<string | undefined, Lane>();
  #sweepAt = SLACK;

  constructor(readonly name: string) {}

  get isIdle(): boolean {
    return ![...this.#plain.values(), ...this.#others.values()].some((lane) => lane.isInUse);
  }

  aim(targets: readonly Target[], epoch: number): void {
    this.targets = targets;
    this.epoch = epoch;
    this.fanOut = {};
    for (const lanes of [this.#plain, this.#others]) {
      for (const [key, lane] of lanes) {
        lane.aim(targets);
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

  /** One lane for each copy that an event or a broadcast needs. */
  subscribers(fanOut: FanOut): Lane[] {
    const selectors = this.targets.flatMap(({ node: { id: node, service }, offer }): Selector[] => {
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
    lane.aim(this.targets);
    lanes.set(key, lane);
    return lane;
  }
}
