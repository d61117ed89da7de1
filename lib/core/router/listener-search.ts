import { Account } from '../link/outbox.js';
import type { SendOptions } from '../message/call-options.js';
import { Audience, OVERHEAD_BYTES, sizeOf, type Envelope } from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import type { Clock } from '../runtime/clock.js';
import type { Destination } from './destination.js';
import type { Router } from './router.js';

/** An event or a broadcast, and whoever makes its copies. */
export interface Seeker {
  readonly envelope: Envelope;
  readonly options: SendOptions;
  /** Whether its sender waits for the service or node that it names. */
  readonly awaitsTarget: boolean;
  found(destination: Destination): void;
  /** No more will be found. `refusal` says why, if the outbox had no room for the search. */
  searched(refusal?: KinoError): void;
}

/**
 * Finds the listeners of events. That takes no time, unless the directory is not complete yet, or an
 * event names a target that has yet to appear. Then the search lasts up to `routeTimeoutMs`.
 */
export class ListenerSearch {
  /** What the outbox holds in events whose search is still open. */
  readonly account = new Account();

  constructor(
    private readonly router: Router,
    private readonly clock: Clock,
    private readonly routeTimeoutMs: number,
  ) {}

  /** Returns a function that calls the search off, if it is still open. */
  start(seeker: Seeker, distribution: 'emit' | 'broadcast'): (() => void) | undefined {
    const destinations = this.#listeners(seeker, distribution);
    if (!this.#isOver(seeker, destinations.length > 0)) return this.#keepOpen(seeker, distribution);
    for (const destination of destinations) seeker.found(destination);
    return void seeker.searched();
  }

  #listeners(
    { envelope, options }: Seeker,
    distribution: 'emit' | 'broadcast',
  ): readonly Destination[] {
    const { to } = options;
    // Naming a node does not narrow a broadcast. An event for one node reaches all its handlers.
    const node = distribution === 'emit' ? options.node : undefined;
    const all = this.router.routes.listeners(
      envelope.route,
      node === undefined ? distribution : 'broadcast',
    );
    if (to === undefined && node === undefined) return all;
    return all.filter(
      (each) => (to ?? each.service) === each.service && (node ?? each.node) === each.node,
    );
  }

  /** The search does not wait for a named service or node that is present and does not listen. */
  #isOver({ awaitsTarget, envelope, options }: Seeker, hasListeners: boolean): boolean {
    const { closure, directory, access, permits } = this.router;
    if (closure || access.exclusion) return true;
    if (!directory.isComplete) return false;
    if (hasListeners || !awaitsTarget || directory.isServing(options.node ?? options.to!))
      return true;
    return permits.barringListeners(envelope.route, options).length > 0;
  }

  /**
   * Known listeners get their copies at once, which keeps the order of messages. Others get theirs as
   * they appear.
   */
  #keepOpen(seeker: Seeker, distribution: 'emit' | 'broadcast'): (() => void) | undefined {
    const { router, account } = this;
    const { envelope } = seeker;
    const bytes = sizeOf(envelope) + OVERHEAD_BYTES;
    if (!router.outbox.hasRoom(account, bytes)) {
      return void seeker.searched(router.outbox.refusal(envelope.route, account));
    }
    /** The nodes that have their copy, for each route, audience and service. */
    const served = new Map<string, Set<string | undefined>>();
    const stop = (): void => {
      if (!router.onChange.delete(look)) return;
      timer.cancel();
      router.outbox.remove(account, bytes);
    };
    const serve = (destination: Destination): void => {
      const nodes = served.get(groupOf(destination)) ?? new Set();
      if (nodes.has(destination.node)) return;
      served.set(groupOf(destination), nodes.add(destination.node));
      seeker.found(destination);
    };
    const end = (): void => {
      stop();
      for (const destination of this.#listeners(seeker, distribution)) {
        if (!served.has(groupOf(destination))) serve(destination);
      }
      seeker.searched();
    };
    const look = (): void => {
      const destinations = this.#listeners(seeker, distribution);
      for (const destination of destinations) if (!isForFirstBack(destination)) serve(destination);
      if (this.#isOver(seeker, served.size + destinations.length > 0)) end();
    };
    const timer = this.clock.after(this.routeTimeoutMs, end);
    router.outbox.add(account, bytes);
    router.onChange.add(look);
    look();
    return stop;
  }
}

function groupOf({ route, audience, service }: Destination): string {
  return `${route}\n${audience}\n${service}`;
}

/**
 * Whether it stands for the replicas of a service that is away. Its copy is made only when the
 * search ends, or a replica that returned during the search could get that one and its own.
 */
function isForFirstBack({ audience, node }: Destination): boolean {
  return audience !== Audience.Service && node === undefined;
}
