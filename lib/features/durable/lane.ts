import type { Audience } from '../../core/message/envelope.js';
import { serves, type Destination } from '../../core/router/destination.js';
import type { Route } from '../../core/router/route.js';
import type { Target } from '../../core/router/target.js';
import { aloneMs } from '../suspects.js';

/** The most that one lane has in flight, whatever the listener's threshold. */
const MAX_IN_FLIGHT = { messages: 1_024, bytes: 4 * 1024 * 1024 };
/** A lane that is full, and has finished nothing for this long, gives up its keys to other replicas. */
const STUCK_MS = 2_000;
/** After this many failures in a row a lane rests, so that a listener which fails everything costs little. */
const FAILURES = { inARow: 256, restMs: 1_000 };
/** How long a lane rests after it could not even start a message. */
const REFUSAL_REST_MS = 100;

/** One route at one replica of a listener, and what a courier has in flight there. */
export class Lane {
  messages = 0;
  #bytes = 0;
  #movedAt = 0;
  #failures = 0;
  #restsUntil = -Infinity;
  #route!: Route;
  #destinations: (Destination | undefined)[] = [];
  target!: Target;

  constructor(readonly route: string) {}

  leadsTo(route: Route, target: Target): void {
    this.#route = route;
    this.target = target;
    this.#destinations = [];
  }

  serves(audience: Audience): boolean {
    return serves(this.target.offer, audience);
  }

  /** It fails fast, since the log is a better place to wait than the outbox. */
  destination(audience: Audience): Destination {
    const { id: node, service } = this.target.node;
    return (this.#destinations[audience] ??= this.#route.destination({
      audience,
      service,
      node,
      failsFast: true,
    }));
  }

  hasRoom(now: number): boolean {
    const { messages, bytes } = this.target.offer.threshold;
    return (
      this.messages < Math.min(messages, MAX_IN_FLIGHT.messages) &&
      this.#bytes < Math.min(bytes, MAX_IN_FLIGHT.bytes) &&
      now >= this.#restsUntil
    );
  }

  isStuck(now: number): boolean {
    return now < this.#restsUntil || (!this.hasRoom(now) && now - this.#movedAt > STUCK_MS);
  }

  took(bytes: number, now: number): void {
    if (this.messages++ === 0) this.#movedAt = now;
    this.#bytes += bytes;
  }

  ended(bytes: number, how: 'succeeded' | 'failed' | 'refused', now: number): void {
    this.messages--;
    this.#bytes -= bytes;
    this.#movedAt = now;
    if (how === 'succeeded') this.#failures = 0;
    else if (how === 'refused') this.#restsUntil = now + REFUSAL_REST_MS;
    else if (++this.#failures % FAILURES.inARow === 0) this.#restsUntil = now + FAILURES.restMs;
  }
}

/** One replica of a listener. Suspects of a crash go to it one at a time, so that the next crash has one cause. */
export class Replica {
  /** The lanes of the routes that it offers now. */
  offered: Lane[] = [];
  /** The messages that it has in flight, and all that it has been sent. */
  inFlight = 0;
  sent = 0;
  readonly #lanes = new Map<string, Lane>();
  #hasSuspect = false;
  #isAloneUntil = -Infinity;

  constructor(readonly id: string) {}

  offers(route: Route, target: Target): void {
    const lane = this.#lanes.get(route.name) ?? new Lane(route.name);
    this.#lanes.set(route.name, lane);
    lane.leadsTo(route, target);
    if (!this.offered.includes(lane)) this.offered.push(lane);
  }

  admits(isSuspect: boolean, now: number): boolean {
    return isSuspect ? !this.#hasSuspect : now >= this.#isAloneUntil;
  }

  /** `crashes` is that of the message's `Trail`. */
  took(crashes: number | null, now: number): void {
    this.inFlight++;
    this.sent++;
    if (crashes !== null) this.#hasSuspect = true;
    if (crashes) this.#isAloneUntil = now + aloneMs(crashes);
  }

  ended(crashes: number | null): void {
    this.inFlight--;
    if (crashes !== null) [this.#hasSuspect, this.#isAloneUntil] = [false, -Infinity];
  }
}
