import type { Delivery } from '../link/link-receiver.js';
import { Audience } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { quoted } from '../message/route.js';
import type { FullThreshold } from '../message/threshold.js';
import { Trait, type Offer } from '../rendezvous/offer.js';
import { MAX_ROUTES_BYTES } from '../rendezvous/registration.js';
import { Affinity } from '../router/affinity.js';
import type { Handler } from './handler.js';
import { refusalOf, rivalsAmong } from './rivals.js';

/** A route's handlers as one kind of sender sees them. Only this node sees the `local` ones. */
class HandlerGroup {
  readonly offer: Offer;
  /** The methods that a unicast could mean, if there are several. */
  readonly rivals: readonly string[] | undefined;
  /** By audience. For `One`, the handlers that take turns, each alone in a list. */
  readonly #hearing: Record<Audience, readonly Handler[]>;
  readonly #answering: readonly (readonly Handler[])[];
  #turn = 0;
  #affinity: Affinity | undefined;

  constructor(handlers: readonly Handler[], defaults: FullThreshold) {
    // As on Nest's own transports, request handlers take events if the route has no event handler,
    // and event handlers take requests if it has no request handler.
    const listeners = allBut('message', handlers);
    const answering = allBut(
      'event',
      handlers.filter(({ options }) => !options.eventsOnly),
    );
    this.rivals = rivalsAmong(answering);
    const refusal = this.rivals && refusalOf(handlers[0]!.route, this.rivals);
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
        (answering.some(({ kind }) => kind !== 'event') ? Trait.Answers : 0) |
        (this.#hearing[Audience.Service].length > 0 ? Trait.HearsForService : 0) |
        (this.#hearing[Audience.Replica].length > 0 ? Trait.HearsForReplica : 0) |
        (listeners.every(({ options }) => options.overflow === 'drop') ? Trait.Drops : 0) |
        (handlers.every(({ options }) => options.idempotent) ? Trait.Idempotent : 0) |
        (handlers.every(({ options }) => options.local) ? Trait.LocalOnly : 0) |
        (handlers.every(({ traits = 0 }) => traits & Trait.Ephemeral) ? Trait.Ephemeral : 0) |
        (handlers.every(({ traits = 0 }) => traits & Trait.EitherKind) ? Trait.EitherKind : 0) |
        (listeners.some(({ options }) => options.durable) ? Trait.Durable : 0) |
        (listeners.some(({ options }) => Object(options.durable).from) ? Trait.FromBeginning : 0) |
        (answering.length === 0 ? Trait.EventsOnly : 0) |
        (answering.every(({ options }) => options.shared) ? Trait.Shared : 0) |
        (this.rivals || answering.some(({ traits = 0 }) => traits & Trait.HasRivals)
          ? Trait.HasRivals
          : 0),
      // The handlers of a route share one channel, so the strictest threshold applies to them all.
      threshold: {
        messages: thresholds.reduce((least, { messages }) => Math.min(least, messages), Infinity),
        bytes: thresholds.reduce((least, { bytes }) => Math.min(least, bytes), Infinity),
        resume: thresholds.some(({ resume }) => resume === 'drained') ? 'drained' : 'finished',
      },
    };
  }

  select({ audience, envelope: { key } }: Delivery): readonly Handler[] {
    if (audience !== Audience.One) return this.#hearing[audience];
    if (key !== undefined && this.#answering.length > 1) {
      this.#affinity ??= new Affinity(Object.keys(this.#answering));
      return this.#answering[Number(this.#affinity.nodeFor(key))]!;
    }
    if (this.#turn >= this.#answering.length) this.#turn = 0;
    // With no handler to answer, the message goes back: its sender has acted on an older offer.
    return this.#answering[this.#turn++] ?? [];
  }
}

function allBut(kind: Handler['kind'], handlers: readonly Handler[]): readonly Handler[] {
  const others = handlers.filter((handler) => handler.kind !== kind);
  return others.length > 0 ? others : handlers;
}

interface RouteHandlers {
  readonly handlers: readonly Handler[];
  readonly local: HandlerGroup;
  readonly remote: HandlerGroup | undefined;
  /** The highest threshold ever offered, since a sender may not have heard of a lower one yet. */
  readonly allowance: FullThreshold;
}

/** The seam for channels that a node takes without announcing them. */
export interface HandlerSource {
  handlerOf(channel: string): Handler | undefined;
}

/** What a route takes up in a node's registration beside its name, at most. */
const ROW_BYTES = 64;

/** The handlers of one node, by route. */
export class HandlerTable {
  /** What this node offers to itself, and what it offers to others. */
  readonly localOffers = new Map<string, Offer>();
  readonly publicOffers = new Map<string, Offer>();
  /** Asked, in this order, about a channel that is no route of this table's. */
  readonly sources: HandlerSource[] = [];
  /** Counts the changes. */
  revision = 0;
  readonly #entries = new Map<string, RouteHandlers>();
  /** Routes that are no longer offered, but still take what this node has already sent itself. */
  readonly #retiring = new Map<string, RouteHandlers>();
  #registrationBytes = 0;

  /** With `trustsPeers`, every link leads into this same process, and may reach the local handlers. */
  constructor(
    private readonly defaults: FullThreshold,
    private readonly trustsPeers: boolean,
  ) {}

  handlersOf(route: string): readonly Handler[] {
    return this.#entries.get(route)?.handlers ?? [];
  }

  /** Throws `TOO_LARGE` if the node's routes would no longer fit its registration. */
  add(handler: Handler): void {
    const { route } = handler;
    const bytes = this.#entries.has(route) ? 0 : rowBytes(route);
    if (this.#registrationBytes + bytes > MAX_ROUTES_BYTES - ROW_BYTES) {
      const message = `Cannot listen to ${quoted(route)}: a node's routes may take ${MAX_ROUTES_BYTES} bytes in all.`;
      throw new KinoError('TOO_LARGE', `${message} Use a wildcard for many similar patterns.`);
    }
    this.#registrationBytes += bytes;
    // As in Nest, a second `@MessagePattern` of a pattern replaces the first.
    const kept = this.handlersOf(route).filter(
      ({ kind }) => kind !== 'message' || handler.kind !== 'message',
    );
    this.#set(route, [...kept, handler]);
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
      this.#registrationBytes -= rowBytes(route);
      for (const table of [this.#entries, this.localOffers, this.publicOffers]) table.delete(route);
      this.#retiring.set(route, entry);
    }
    return () => void (this.#retiring.get(route) === entry && this.#retiring.delete(route));
  }

  /** The methods of this node that a unicast on `route` could mean, if there are several. */
  rivalsFor(route: string): readonly string[] | undefined {
    return this.#entries.get(route)?.local.rivals;
  }

  /** What a sender may have unfinished on a channel, if anything handles it. */
  allowance(channel: string): FullThreshold | undefined {
    const entry = this.#entryOf(channel);
    if (entry) return entry.allowance;
    const handler = this.#unlisted(channel);
    return handler && { ...this.defaults, ...handler.options.threshold };
  }

  /** The handlers that get a job for this delivery. */
  select(delivery: Delivery, isLocal: boolean): readonly Handler[] {
    const { name } = delivery.channel;
    const entry = this.#entryOf(name);
    if (!entry) {
      const handler = this.#unlisted(name);
      return handler ? [handler] : [];
    }
    return (isLocal || this.trustsPeers ? entry.local : entry.remote)?.select(delivery) ?? [];
  }

  #unlisted(channel: string): Handler | undefined {
    for (const source of this.sources) {
      const handler = source.handlerOf(channel);
      if (handler) return handler;
    }
    return undefined;
  }

  #entryOf(route: string): RouteHandlers | undefined {
    return this.#entries.get(route) ?? this.#retiring.get(route);
  }

  #set(route: string, handlers: readonly Handler[]): void {
    const local = new HandlerGroup(handlers, this.defaults);
    const announced = handlers.filter(({ options }) => !options.local);
    const remote = announced.length > 0 ? new HandlerGroup(announced, this.defaults) : undefined;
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

function rowBytes(route: string): number {
  return Buffer.byteLength(JSON.stringify(route)) + ROW_BYTES;
}
