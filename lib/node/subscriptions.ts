import type { Observable, Subscriber } from 'rxjs';
import { simpleHandler, type Handler, type JobControl } from '../core/actors/handler.js';
import type { KinoError } from '../core/message/kino-error.js';
import type { MessageClass } from '../core/message/message-class.js';
import { listenerRoute } from '../core/message/route.js';
import type { Core } from '../core/plugin.js';
import { Trait } from '../core/rendezvous/offer.js';
import { currentContext, isolated } from '../core/runtime/async-context.js';
import { ContainedObservable } from '../core/runtime/contained-observable.js';
import { describeError } from '../core/runtime/log.js';
import { waitFor } from '../core/runtime/wait.js';

/** The node that subscriptions add their handlers to. */
export interface SubscribingNode {
  addHandlers(handlers: readonly Handler[]): void;
  removeHandlers(handlers: readonly Handler[]): Promise<void>;
}

interface Readers {
  readonly handler: Handler;
  readonly subscribers: Set<Subscriber<unknown>>;
}

/** A node's Observables of events. Each route is announced for as long as it has a subscriber. */
export class Subscriptions {
  /** All subscribers of a route share one handler, so an event travels here once for all of them. */
  readonly #open = new Map<string, Readers>();
  /** The job whose event is being given to subscribers at this moment. */
  #current: JobControl | undefined;
  #isOver = false;

  constructor(
    private readonly core: Core,
    private readonly node: SubscribingNode,
  ) {}

  observe(route: string, type: MessageClass | undefined): Observable<unknown> {
    return new ContainedObservable(this.#subscriberThrew, (subscriber) => {
      if (this.#isOver) return subscriber.complete();
      const { handler, subscribers } = this.#open.get(route) ?? this.#listen(route, type);
      subscribers.add(subscriber);
      return () => {
        subscribers.delete(subscriber);
        if (subscribers.size > 0) return;
        this.#open.delete(route);
        void this.node.removeHandlers([handler]);
      };
    });
  }

  /**
   * Completes the subscriptions once the only jobs left are handlers' Observables. Those may be built
   * on a subscription, and then end only when it does.
   */
  async drain(withinMs: number): Promise<void> {
    const { inbox, router, clock } = this.core;
    const isQuiet = (): boolean =>
      router.peers.links().every(({ isLocal, wire }) => !isLocal || !wire.owesDelivery) &&
      inbox.jobs().every(({ isObserving }) => isObserving);
    await waitFor(clock, withinMs, () => (inbox.isIdle || this.#open.size > 0) && isQuiet());
    this.completeAll();
  }

  /** No more events will come, so a response that streams them can end. */
  completeAll(): void {
    this.#isOver = true;
    for (const { subscribers } of this.#open.values()) {
      for (const subscriber of subscribers) isolated(() => subscriber.complete());
    }
  }

  #listen(route: string, type: MessageClass | undefined): Readers {
    const handler = simpleHandler(
      {
        route: listenerRoute(route),
        kind: 'event',
        options: { everyReplica: true },
        traits: Trait.Ephemeral,
      },
      (job) => this.#deliver(job, route, type),
    );
    this.node.addHandlers([handler]);
    const readers = { handler, subscribers: new Set<Subscriber<unknown>>() };
    this.#open.set(route, readers);
    return readers;
  }

  /** Each subscriber gets a copy of its own, in an async context of its own within the job's. */
  #deliver(job: JobControl, route: string, type: MessageClass | undefined): void {
    this.#current = job;
    try {
      // The subscribers are looked up now, since they may have changed while the event was queued.
      for (const subscriber of Array.from(this.#open.get(route)?.subscribers ?? [])) {
        const value = job.decode(type);
        const data: unknown = job.envelope.payload.isPacket ? Object(value).data : value;
        currentContext().runInAsyncScope(() => subscriber.next(data));
      }
      job.complete();
    } catch (error) {
      job.reject(error as KinoError);
    }
    this.#current = undefined;
  }

  /** The event is then a dead letter, as if a handler had thrown. The subscription goes on. */
  readonly #subscriberThrew = (error: unknown): void => {
    this.core.log.contained('A subscriber of observe()', error);
    this.#current?.threw(describeError(error));
  };
}
