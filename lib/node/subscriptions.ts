import { Observable, share, type Observer } from 'rxjs';
import type { Handler } from '../actors/handler.js';
import type { KinoError } from '../message/kino-error.js';
import type { MessageClass } from '../message/message-class.js';
import { tapOn } from '../message/route.js';
import { describeError } from '../runtime/log.js';
import { waitFor } from '../runtime/wait.js';
import type { KinoNode } from './kino-node.js';

/** A node's Observables of events. Each route is announced for as long as it has a subscriber. */
export class Subscriptions {
  readonly #node: KinoNode;
  /** All subscribers of a route share one handler, and so one copy of each event. */
  readonly #open = new Map<string, { events: Observable<unknown>; observer: Observer<unknown> }>();
  #isOver = false;

  constructor(node: KinoNode) {
    this.#node = node;
  }

  observe(route: string, type: MessageClass | undefined): Observable<unknown> {
    return new Observable((subscriber) => {
      if (this.#isOver) return subscriber.complete();
      return (this.#open.get(route)?.events ?? this.#eventsOf(route, type)).subscribe(subscriber);
    });
  }

  /** Completes once the node has no work left but Observables, which may be waiting for just that. */
  async drain(withinMs: number): Promise<void> {
    const { inbox, post } = this.#node;
    const isQuiet = (): boolean =>
      post.router.peers.links().every(({ isLocal, wire }) => !isLocal || !wire.owesDelivery) &&
      inbox.jobs().every(({ isObserving }) => isObserving?.());
    await waitFor(post.clock, withinMs, () => (inbox.isIdle || this.#open.size > 0) && isQuiet());
    this.completeAll();
  }

  /** No more events will come, so a response that streams them can end. */
  completeAll(): void {
    this.#isOver = true;
    for (const { observer } of this.#open.values()) observer.complete();
  }

  #eventsOf(route: string, type: MessageClass | undefined): Observable<unknown> {
    const node = this.#node;
    const events: Observable<unknown> = new Observable((observer) => {
      const handler: Handler = {
        route: tapOn(route),
        kind: 'observer',
        options: { everyReplica: true },
        gates: [],
        explain: describeError,
        run: (job) => {
          const { payload, route: subject } = job.envelope;
          try {
            const value = node.post.codecs.decode(payload, subject, type);
            // Whoever subscribes now, who may have taken over since this handler accepted the event.
            this.#open.get(route)?.observer.next(payload.isPacket ? Object(value).data : value);
          } catch (error) {
            return job.reject(error as KinoError);
          }
          job.complete();
        },
      };
      node.addHandlers([handler]);
      this.#open.set(route, { events, observer });
      return () => {
        this.#open.delete(route);
        void node.removeHandlers([handler]);
      };
    }).pipe(share());
    return events;
  }
}
