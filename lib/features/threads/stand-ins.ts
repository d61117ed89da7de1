import type { Handler, JobControl } from '../../core/actors/handler.js';
import { Audience } from '../../core/message/envelope.js';
import { Trait, type Offer } from '../../core/rendezvous/offer.js';
import type { Destination } from '../../core/router/destination.js';
import type { KinoNode } from '../../node/kino-node.js';
import { Relay } from '../relay/relay.js';

/** Handlers on an app's node that stand for those in its threads, and relay to them. */
export class StandIns {
  readonly #app: KinoNode;
  readonly #pool: KinoNode;
  readonly #relay: Relay;
  readonly #method = { type: this, name: 'a handler in a worker' };
  readonly #current = new Map<string, { offer: string; handlers: Handler[] }>();

  constructor(app: KinoNode, pool: KinoNode, rename: (node: string) => string) {
    this.#app = app;
    this.#pool = pool;
    this.#relay = new Relay(app, pool, { keepsSender: true, rename });
  }

  update(offers: ReadonlyMap<string, Offer>): void {
    for (const [route, { offer, handlers }] of this.#current) {
      if (offer === JSON.stringify(offers.get(route))) continue;
      this.#current.delete(route);
      void this.#app.removeHandlers(handlers);
    }
    for (const [route, offer] of offers) {
      if (this.#current.has(route)) continue;
      const handlers = [
        ...(offer.traits & Trait.HearsForService ? [this.#handlerFor(route, offer, false)] : []),
        ...(offer.traits & Trait.HearsForReplica ? [this.#handlerFor(route, offer, true)] : []),
      ];
      this.#current.set(route, { offer: JSON.stringify(offer), handlers });
      this.#app.addHandlers(handlers);
    }
  }

  #handlerFor(route: string, { traits, threshold }: Offer, everyReplica: boolean): Handler {
    const has = (trait: number): boolean => (traits & trait) !== 0;
    return {
      route,
      kind: has(Trait.Answers) ? 'typed' : 'event',
      ignoresKeys: true,
      method: this.#method,
      traits: traits & (Trait.HasRivals | Trait.Ephemeral),
      options: {
        everyReplica,
        threshold,
        local: has(Trait.LocalOnly),
        idempotent: has(Trait.Idempotent),
        eventsOnly: has(Trait.EventsOnly),
        shared: has(Trait.Shared),
        durable:
          has(Trait.Durable) &&
          !everyReplica &&
          (!has(Trait.FromBeginning) || { from: 'beginning' }),
        overflow: has(Trait.Drops) ? 'drop' : 'wait',
      },
      gates: [],
      prepare: (job) => this.#relay.prepare(job, this.#destinationsOf(job, route, everyReplica)),
    };
  }

  /** Threads count as replicas of one service: an event reaches one of them, and a broadcast all. */
  #destinationsOf({ delivery }: JobControl, name: string, everyReplica: boolean): Destination[] {
    const route = this.#pool.router.routes.get(name);
    const { audience } = delivery;
    if (audience === Audience.One) return [route.unicast(undefined, undefined)];
    if (audience === Audience.Service) return [route.destination({ audience })];
    const [own, trait] = everyReplica
      ? [Audience.Replica, Trait.HearsForReplica]
      : [Audience.Service, Trait.HearsForService];
    return route.targets
      .filter(({ offer }) => offer.traits & trait)
      .map(({ node }) => route.destination({ audience: own, node: node.id }));
  }
}
