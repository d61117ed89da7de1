import type { PeerIdentity } from '../link/hello.js';
import { isListenerRoute } from '../message/route.js';
import type { FullThreshold } from '../message/threshold.js';

/** What a node's handlers of one route do. */
export const Trait = {
  /** One of them is made for requests: it is not an `@EventPattern`. */
  Answers: 1,
  /** One of them hears events once for its service. */
  HearsForService: 2,
  /** One of them hears events on every replica. */
  HearsForReplica: 4,
  /** All of them would rather lose an event than slow its producer. */
  Drops: 8,
  /** All of them may safely run twice. */
  Idempotent: 16,
  /** None of them is announced. Only the node itself ever sees this. */
  LocalOnly: 32,
  /** All of them are subscriptions, so no event is kept for them once they have gone. */
  Ephemeral: 64,
  /** All of them are `eventsOnly`, so none takes a unicast. */
  EventsOnly: 128,
  /** All that take unicasts are `shared`, so the node is no rival of another service. */
  Shared: 256,
  /** Different classes in this one node take unicasts, so it refuses each as ambiguous. */
  HasRivals: 512,
  /** Those that hear events for the service want producers to store the messages until they are finished. */
  Durable: 1024,
  /** A new durable subscription wants all that its producers have retained. */
  FromBeginning: 2048,
  /** They take both the pattern and the typed message of this name, as a sidecar's do. */
  EitherKind: 4096,
} as const;

/** An offer has one of these, unless the policy has taken them out. */
export const HEARS = Trait.HearsForService | Trait.HearsForReplica;

/** What a node would take of a route, but may not. The last says that its `likelyRight` is `hear`. */
export const Barred = { handle: 1, hear: 2, mostLikelyHears: 4 } as const;

/** The right that an offer most likely needs. Only its traffic shows whether it needs the other too. */
export function likelyRight(route: string, { traits }: Offer): 'handle' | 'hear' {
  const isForRequests = traits & Trait.Answers && !(traits & Trait.Durable);
  return isForRequests && !isListenerRoute(route) ? 'handle' : 'hear';
}

/** A node's offer to take one route. The threshold is the credit that each sender starts with. */
export interface Offer {
  readonly traits: number;
  readonly threshold: FullThreshold;
}

/** What senders need to know about a node. */
export interface NodeDescription {
  readonly id: string;
  readonly service: string;
  readonly maxMessageBytes: number;
  readonly offers: ReadonlyMap<string, Offer>;
  /** When it started, by its own wall clock. A node of 0.2.0 does not say. */
  readonly startedAt?: number | undefined;
  /** The public key of its credential, as it says. */
  readonly key?: string | undefined;
  /** For each route, the `Barred` uses that the policy has taken out of its offers. */
  readonly barred?: ReadonlyMap<string, number> | undefined;
  /** How many gateways lie on the way to it. */
  readonly distance: number;
  /** The node to send to: itself, or the first of those gateways. */
  readonly gateway: PeerIdentity;
}
