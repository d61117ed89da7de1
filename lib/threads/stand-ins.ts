import type { Handler } from '../actors/handler.js';
import type { Job } from '../actors/job.js';
import { Audience } from '../message/envelope.js';
import type { KinoNode } from '../node/kino-node.js';
import { Relay } from '../relay/relay.js';
import { Trait, type Offer } from '../rendezvous/offer.js';
import type { Lane } from '../router/lane.js';
import { describeError } from '../runtime/log.js';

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
    this.#relay = new Relay(pool.calls, { keepsSender: true, rename });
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
      kind: has(Trait.Observes) ? 'observer' : has(Trait.Answers) ? 'typed' : 'event',
      isRelay: true,
      method: this.#method,
      hasRivals: has(Trait.HasRivals),
      options: {
        everyReplica,
        threshold,
        local: has(Trait.LocalOnly),
        idempotent: has(Trait.Idempotent),
        eventsOnly: has(Trait.EventsOnly),
        shared: has(Trait.Shared),
        overflow: has(Trait.Drops) ? 'drop' : 'wait',
      },
      gates: [],
      explain: describeError,
      run: (job) => this.#relay.forward(job, this.#lanesFor(job, route, everyReplica)),
    };
  }

  /** The threads are to each other what replicas are: an event reaches one, and a broadcast each. */
  #lanesFor({ delivery }: Job, name: string, everyReplica: boolean): Lane[] {
    const route = this.#pool.post.router.routes.get(name);
    const { audience } = delivery.arrival;
    if (audience === Audience.One) return [route.unicast(undefined, undefined)];
    if (audience === Audience.Service) return [route.lane({ audience })];
    const [own, trait] = everyReplica
      ? [Audience.Replica, Trait.HearsForReplica]
      : [Audience.Service, Trait.HearsForService];
    return route.targets
      .filter(({ offer }) => offer.traits & trait)
      .map(({ node }) => route.lane({ audience: own, node: node.id }));
  }
}
