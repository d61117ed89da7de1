import type { Arrival } from '../link/inbound.js';
import { Audience } from '../message/envelope.js';
import { INSPECTION, quoted } from '../message/route.js';
import type { FullThreshold } from '../message/threshold.js';
import { INSPECTION_OFFER, Trait, type Offer } from '../rendezvous/offer.js';
import { Affinity } from '../router/affinity.js';
import type { Handler } from './handler.js';
import { refusalOf, rivalsAmong } from './rivals.js';

/** A route's handlers as one kind of sender sees them: this node sees the local ones too. */
class View {
  readonly offer: Offer;
  /** The methods that a unicast could mean, if there are several. */
  readonly rivals: readonly string[] | undefined;
  /** By audience. For `One`, the handlers that take turns, each alone in a list. */
  readonly #hearing: Record<Audience, readonly Handler[]>;
  readonly #answering: readonly (readonly Handler[])[];
  #turn = 0;
  #affinity: Affinity | undefined;

  constructor(handlers: readonly Handler[], defaults: FullThreshold) {
    // As on Nest's own transports, either kind stands in where the other is missing.
    const listeners = allBut('message', handlers);
    const answering = allBut(
      'event',
      handlers.filter(({ options }) => !options.eventsOnly),
    );
    this.rivals = rivalsAmong(answering);
    const refusal = refusalOf(handlers[0]!.route, answering, this.rivals);
    this.#answering = refusal ? [[refusal]] : answering.map((handler) => [handler]);
    this.#hearing = {
      [Audience.One]: [],
      [Audience.Service]: listeners.filter(({ options }) => !options.everyReplica),
      [Audience.Replica]: listeners.filter(({ options }) => options.everyReplica),
      [Audience.All]: listeners,
    };

    const thresholds = handlers.map(({ options }) => ({ ...defaults, ...options.threshold }));
    this.offer = {
      traits:
        (answering.some(({ kind }) => kind !== 'event' && kind !== 'observer')
          ? Trait.Answers
          : 0) |
        (this.#hearing[Audience.Service].length > 0 ? Trait.HearsForService : 0) |
        (this.#hearing[Audience.Replica].length > 0 ? Trait.HearsForReplica : 0) |
        (listeners.every(({ options }) => options.overflow === 'drop') ? Trait.Drops : 0) |
        (handlers.every(({ options }) => options.idempotent) ? Trait.Idempotent : 0) |
        (handlers.every(({ options }) => options.local) ? Trait.LocalOnly : 0) |
        (handlers.every(({ kind }) => kind === 'observer') ? Trait.Observes : 0) |
        (answering.length === 0 ? Trait.EventsOnly : 0) |
        (answering.every(({ options }) => options.shared) ? Trait.Shared : 0) |
        (this.rivals || answering.some(({ hasRivals }) => hasRivals) ? Trait.HasRivals : 0),
      // They share a channel, so the strictest has its way.
      threshold: {
        messages: Math.min(...thresholds.map(({ messages }) => messages)),
        bytes: Math.min(...thresholds.map(({ bytes }) => bytes)),
        resume: thresholds.some(({ resume }) => resume === 'drained') ? 'drained' : 'finished',
      },
    };
  }

  select({ audience, envelope: { key } }: Arrival): readonly Handler[] {
    if (audience !== Audience.One) return this.#hearing[audience];
    if (key !== undefined && this.#answering.length > 1) {
      this.#affinity ??= new Affinity(Object.keys(this.#answering));
      return this.#answering[Number(this.#affinity.nodeFor(key))]!;
    }
    this.#turn %= this.#answering.length;
    return this.#answering[this.#turn++]!;
  }
}

function allBut(kind: Handler['kind'], handlers: readonly Handler[]): readonly Handler[] {
  const others = handlers.filter((handler) => handler.kind !== kind);
  return others.length > 0 ? others : handlers;
}

interface Entry {
  readonly handlers: readonly Handler[];
  readonly local: View;
  readonly remote: View | undefined;
  /** The most that was ever offered, since a sender may not have heard of a change yet. */
  readonly allowance: FullThreshold;
}

/** The handlers of one node, by route. */
export class HandlerTable {
  /** What this node offers to itself, and what it offers to others. */
  readonly localOffers = new Map<string, Offer>();
  readonly publicOffers = new Map<string, Offer>();
  /** Counts the changes. */
  revision = 0;
  /** Finds the handler of a channel that is no route of this node's, as a bridge's are. */
  fallback: ((channel: string) => Handler | undefined) | undefined;
  readonly #entries = new Map<string, Entry>();
  /** Routes that are no longer offered, but still take what this node has already sent itself. */
  readonly #retiring = new Map<string, Entry>();

  /** With `isPrivate`, every link is to this same process, and so may reach the local handlers. */
  constructor(
    private readonly defaults: FullThreshold,
    private readonly isPrivate: boolean,
  ) {}

  add(handler: Handler): void {
    // As in Nest, a second `@MessagePattern` of a pattern replaces the first.
    const kept = (this.#entries.get(handler.route)?.handlers ?? []).filter(
      ({ kind }) => kind !== 'message' || handler.kind !== 'message',
    );
    if (this.isPrivate && kept.some(({ options }) => !options.local !== !handler.options.local)) {
      throw new Error(
        `In a worker, the handlers of ${quoted(handler.route)} must be all local or none.`,
      );
    }
    this.#set(handler.route, [...kept, handler]);
  }

  /** Returns a function to call once no message that was sent before now can still arrive. */
  remove(handler: Handler): () => void {
    const { route } = handler;
    const entry = this.#entries.get(route);
    if (!entry) return () => {};
    const kept = entry.handlers.filter((other) => other !== handler);
    if (kept.length > 0) this.#set(route, kept);
    else {
      this.revision++;
      for (const table of [this.#entries, this.localOffers, this.publicOffers]) table.delete(route);
      this.#retiring.set(route, entry);
    }
    return () => void (this.#retiring.get(route) === entry && this.#retiring.delete(route));
  }

  /** The methods of this node that a unicast on `route` could mean, if there are several. */
  rivalsFor(route: string): readonly string[] | undefined {
    return this.#entries.get(route)?.local.rivals;
  }

  allowance(channel: string): FullThreshold | undefined {
    if (channel === INSPECTION) return INSPECTION_OFFER.threshold;
    return this.#entryOf(channel)?.allowance ?? (this.fallback?.(channel) && this.defaults);
  }

  select(arrival: Arrival, isLocal: boolean): readonly Handler[] {
    const channel = arrival.channel.route;
    const entry = this.#entryOf(channel);
    if (entry)
      return (isLocal || this.isPrivate ? entry.local : entry.remote)?.select(arrival) ?? [];
    const relay = this.fallback?.(channel);
    return relay ? [relay] : [];
  }

  #entryOf(route: string): Entry | undefined {
    return this.#entries.get(route) ?? this.#retiring.get(route);
  }

  #set(route: string, handlers: readonly Handler[]): void {
    const local = new View(handlers, this.defaults);
    const announced = handlers.filter(({ options }) => !options.local);
    const remote = announced.length > 0 ? new View(announced, this.defaults) : undefined;
    const offered = [local.offer.threshold, remote?.offer.threshold, this.allowance(route)];
    const allowance: FullThreshold = {
      messages: Math.max(...offered.map((threshold) => threshold?.messages ?? 0)),
      bytes: Math.max(...offered.map((threshold) => threshold?.bytes ?? 0)),
      resume: 'finished',
    };
    this.revision++;
    this.#entries.set(route, { handlers, local, remote, allowance });
    this.localOffers.set(route, local.offer);
    if (remote) this.publicOffers.set(route, remote.offer);
    else this.publicOffers.delete(route);
  }
}
