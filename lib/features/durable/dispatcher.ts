import type { NodeApi } from '../../node/node-api.js';
import { countsAsAttempt, type Attempts } from './attempts.js';
import type { Copy } from './copy.js';
import { Flight, type Sender } from './flight.js';
import type { Replicas } from './replicas.js';
import type { Subscription, Successes } from './store.js';
import type { Window } from './window.js';

export interface DispatcherParts {
  readonly node: NodeApi;
  readonly replicas: Replicas;
  readonly attempts: Attempts;
  subscription(): Subscription;
  /** Called when a flight has ended. */
  progressed(): void;
}

/**
 * Sends the copies of a courier's window to replicas, and tells the window how each has ended. It outlives
 * windows: when the courier starts again from the tables, what is in flight or just finished is not sent twice.
 */
export class Dispatcher {
  readonly #flights = new Set<Flight>();
  /** Flights to this very process. They start once they are recorded, or a message could crash it unnoticed. */
  #unstarted: Flight[] = [];
  /** Successes that the tables do not have yet. */
  #unrecorded: Flight[] = [];
  /** Flights of earlier windows, by `messageId`, until this window comes to their messages. */
  readonly #earlier = new Map<string, Flight>();
  #window: Window | undefined;
  #sender: Sender | undefined;

  constructor(private readonly parts: DispatcherParts) {}

  get isIdle(): boolean {
    return this.#flights.size === 0;
  }

  /** Whether it has successes of an earlier window, for the next claim to record. */
  get hasSuccesses(): boolean {
    return [...this.#earlier.values()].some(({ isOver }) => isOver);
  }

  get needsRecord(): boolean {
    return this.#unstarted.length > 0;
  }

  get unrecorded(): number {
    return this.#unrecorded.length;
  }

  /** Whether each replica at work will tell another producer the outcome. One of 0.2.0 would start again. */
  get mayHandOver(): boolean {
    return [...this.#flights].every(({ taker: { lanes } }) => {
      const { node, isLocal } = lanes[0]!.target;
      return node.startedAt !== undefined && !isLocal;
    });
  }

  successes(): Successes {
    const over = [...this.#earlier].filter(([, { isOver }]) => isOver);
    const messages = over.map(([messageId, { copy, had }]) => ({
      messageId,
      had: [...(copy.trail.had ?? []), ...had],
    }));
    return { round: this.#sender?.callback.round ?? null, messages };
  }

  /**
   * `recorded` are the successes that the claim was given. A new round follows a replay or a change of the
   * database's server, and nothing of the rounds before it counts.
   */
  open(window: Window, round: number, recorded: Successes): void {
    for (const { messageId } of recorded.messages) this.#earlier.delete(messageId);
    this.#window = window;
    if (round === this.#sender?.callback.round) return;
    this.#earlier.clear();
    const { node } = this.parts;
    this.#sender = { node, callback: node.messenger.storedCallback(round), onEnd: this.#ended };
  }

  /** The window is void. */
  close(): void {
    this.#window = undefined;
    for (const flight of this.#unstarted.splice(0)) flight.abandon();
    for (const flight of [...this.#flights, ...this.#unrecorded.splice(0)])
      if (flight.sender === this.#sender) this.#earlier.set(flight.copy.messageId, flight);
  }

  cancelAll(): void {
    for (const flight of this.#flights) flight.cancel();
    this.#flights.clear();
  }

  /** Call it as a record is made, and what it returns when that has been written. */
  recording(): () => void {
    const [started, recorded] = [this.#unstarted.length, this.#unrecorded.length];
    return () => {
      this.#unrecorded = this.#unrecorded.slice(recorded);
      for (const flight of this.#unstarted.splice(0, started)) flight.start();
    };
  }

  /** Sends all that is ready and has room. */
  dispatch(): void {
    const window = this.#window;
    if (!window || this.parts.replicas.isEmpty) return;
    const now = this.parts.node.runtime.clock.now();
    window.offer((copy) => this.#resume(copy, window) || this.#place(copy, window, now));
  }

  /** Returns true if a flight of an earlier window stands for this copy. */
  #resume(copy: Copy, window: Window): boolean {
    const flight = this.#earlier.size > 0 ? this.#earlier.get(copy.messageId) : undefined;
    if (!flight) return false;
    this.#earlier.delete(copy.messageId);
    flight.copy = copy;
    window.sent(copy, flight.taker.replica.id);
    if (flight.isOver) this.#ended(flight);
    return true;
  }

  #place(copy: Copy, window: Window, now: number): boolean {
    const { node, replicas, attempts } = this.parts;
    const { address, trail } = copy;
    // An operation may have shelved what the service has had under another route.
    if (
      trail.had &&
      trail.failedOn === null &&
      trail.crashes === null &&
      !replicas.isStillOwed(address, trail.had)
    ) {
      window.finished(copy);
      return true;
    }
    if (trail.holder !== null && !replicas.isUp(trail.holder)) {
      if (replicas.isDraining(trail.holder)) return false;
      window.change(copy, attempts.crashed(copy, this.parts.subscription().service, false));
      return true;
    }
    const taker = replicas.choose(copy, now);
    if (!taker) {
      if (replicas.hasHandler(address, trail.had)) return false;
      const change = attempts.unhandled(
        address,
        copy.routeId,
        this.parts.subscription(),
        replicas.routes(),
      );
      window.change(copy, change);
      return true;
    }
    const flight = new Flight(this.#sender!, copy, taker, now);
    this.#flights.add(flight);
    window.sent(copy, taker.replica.id);
    if (taker.replica.id === node.id) this.#unstarted.push(flight);
    else flight.start();
    return true;
  }

  readonly #ended = (flight: Flight): void => {
    const { copy, setback, had, taker } = flight;
    const { attempts, subscription, progressed } = this.parts;
    const isEarlier = this.#earlier.size > 0 && this.#earlier.get(copy.messageId) === flight;
    const window = isEarlier || flight.sender !== this.#sender ? undefined : this.#window;
    this.#flights.delete(flight);
    progressed();
    if (!window) {
      if (setback && isEarlier) this.#earlier.delete(copy.messageId);
      return;
    }
    if (!setback) {
      this.#unrecorded.push(flight);
      return window.finished(copy);
    }
    const { service } = subscription();
    const error = setback.error!;
    if (had.length > 0) copy.trail = { ...copy.trail, had: [...(copy.trail.had ?? []), ...had] };
    if (countsAsAttempt(setback))
      window.change(copy, attempts.failed(copy, service, taker.replica.id, error));
    else if (error.code === 'PEER_LOST' && setback.kind === 'unknown')
      window.change(copy, attempts.crashed(copy, service, flight.wasAlone));
    else window.returned(copy);
  };
}
