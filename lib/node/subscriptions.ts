import { Observable, type Subscriber } from 'rxjs';
import type { Handler } from '../actors/handler.js';
import type { Job } from '../actors/job.js';
import type { KinoError } from '../message/kino-error.js';
import type { MessageClass } from '../message/message-class.js';
import { tapOn } from '../message/route.js';
import { currentContext, isolated } from '../runtime/async-context.js';
import { describeError } from '../runtime/log.js';
import { waitFor } from '../runtime/wait.js';
import type { KinoNode } from './kino-node.js';

/** A node's Observables of events. Each route is announced for as long as it has a subscriber. */
export class Subscriptions {
  readonly #node: KinoNode;
  /** All subscribers of a route share one handler, so an event travels here once for all of them. */
  readonly #open = new Map<string, { handler: Handler; subscribers: Set<Subscriber<unknown>> }>();
  #isOver = false;

  constructor(node: KinoNode) {
    this.#node = node;
  }

  observe(route: string, type: MessageClass | undefined): Observable<unknown> {
    return new Observable((subscriber) => {
      if (this.#isOver) return subscriber.complete();
      const { handler, subscribers } = this.#open.get(route) ?? this.#listen(route, type);
      subscribers.add(subscriber);
      return () => {
        subscribers.delete(subscriber);
        if (subscribers.size > 0) return;
        this.#open.delete(route);
        void this.#node.removeHandlers([handler]);
      };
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
    for (const { subscribers } of this.#open.values()) {
      for (const subscriber of subscribers) isolated(() => subscriber.complete());
    }
  }

  #listen(route: string, type: MessageClass | undefined) {
    const handler: Handler = {
      route: tapOn(route),
      kind: 'observer',
      options: { everyReplica: true },
      gates: [],
      explain: describeError,
      run: (job) => this.#deliver(job, route, type),
    };
    this.#node.addHandlers([handler]);
    const entry = { handler, subscribers: new Set<Subscriber<unknown>>() };
    this.#open.set(route, entry);
    return entry;
  }

  /** Each subscriber gets a copy of its own, in an async context of its own within the job's. */
  #deliver(job: Job, route: string, type: MessageClass | undefined): void {
    const { payload, route: subject } = job.envelope;
    try {
      // Whoever subscribes now, who may have taken over since the handler accepted the event.
      for (const subscriber of Array.from(this.#open.get(route)?.subscribers ?? [])) {
        const value = this.#node.post.codecs.decode(payload, subject, type);
        const data: unknown = payload.isPacket ? Object(value).data : value;
        currentContext().runInAsyncScope(() => subscriber.next(data));
      }
    } catch (error) {
      return job.reject(error as KinoError);
    }
    job.complete();
  }
}
