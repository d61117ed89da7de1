import type { Call } from '../../core/calls/call.js';
import { Audience } from '../../core/message/envelope.js';
import type { Outcome } from '../../core/message/outcome.js';
import type { Destination } from '../../core/router/destination.js';
import { isReachable } from '../../core/router/target.js';
import { backoffMs } from '../../core/runtime/wait.js';
import type { NodeApi } from '../../node/node-api.js';
import type { RetryOptions } from '../retry-policy.js';
import { countsAsAttempt, failureOf, ReceiptObserver } from './attempts.js';
import type { Heartbeat } from './heartbeat.js';
import { Routine } from './routine.js';
import type { BatchSize, ClaimedCopy, DurableSubscription, FailedCopy, Store } from './store.js';
import { envelopeOf, headersOf } from './stored-message.js';

/** The most that one replica has claimed of one subscription, whatever the listener's threshold. */
const MAX_CLAIMED: BatchSize = { messages: 1_024, bytes: 4 * 1024 * 1024 };
/** The pause after a round in which nothing succeeded, so that a failing listener costs little. */
const AFTER_SETBACK = { firstMs: 20, maxMs: 1_000 };
/** A statement that timed out may still claim copies, this much later. */
const STRAGGLER_MS = 30_000;

export interface CourierParts {
  readonly node: NodeApi;
  readonly store: Store;
  readonly heartbeat: Heartbeat;
  readonly retry: RetryOptions;
  /** Called when finished copies may have let those of another subscription go. */
  keysFreed(subscription: DurableSubscription): void;
}

/**
 * Carries one subscription's copies from the table to its listener, each as a call that waits for
 * a receipt. It claims no more than the listener's threshold admits, so the rest stays in the table.
 */
export class Courier {
  readonly #parts: CourierParts;
  readonly #subscription: DurableSubscription;
  readonly #routine: Routine;
  /** The copies that are on their way or being handled, by id. */
  readonly #inFlight = new Map<string, Call | undefined>();
  #bytesInFlight = 0;
  /** Outcomes that the table does not have yet. */
  readonly #finished: string[] = [];
  readonly #failed: FailedCopy[] = [];
  /** Whether the table may list claims of this replica's that it is not working on. */
  #hasStrayClaims = false;
  #doubtsUntil = -Infinity;
  #setbacks = 0;
  #pausedUntil = -Infinity;
  #isClaiming = true;

  constructor(parts: CourierParts, subscription: DurableSubscription) {
    this.#parts = parts;
    this.#subscription = subscription;
    this.#routine = new Routine(parts.node.runtime, () => this.#round());
  }

  get isIdle(): boolean {
    return this.#inFlight.size + this.#finished.length + this.#failed.length === 0;
  }

  get hasRoom(): boolean {
    return this.#room().messages > 0;
  }

  /** There may be something to claim. */
  wake(): void {
    if (this.hasRoom) this.#routine.wake();
  }

  stopClaiming(): void {
    this.#isClaiming = false;
  }

  /** Cancels what is in flight, so that it cannot run after another replica has sent later messages. */
  recall(): void {
    for (const call of this.#inFlight.values()) call?.cancel();
    this.#hasStrayClaims ||= this.#inFlight.size > 0;
    this.#inFlight.clear();
    this.#bytesInFlight = 0;
    if (this.#hasStrayClaims || !this.isIdle) this.#routine.wake();
  }

  async stop(): Promise<void> {
    this.stopClaiming();
    await this.#routine.stop();
    this.recall();
  }

  /** Writes the outcomes, and claims what there is room for. Outcomes that come meanwhile start the next round. */
  async #round(): Promise<number> {
    const { store, node, heartbeat } = this.#parts;
    const { clock, random } = node.runtime;
    const { id } = this.#subscription;
    if (!heartbeat.isValid) return Infinity;
    const failed = [...this.#failed];
    const hasSetback = failed.length > 0 || this.#hasStrayClaims;
    if (this.#finished.length > 0) this.#setbacks = 0;
    else if (hasSetback)
      this.#pausedUntil = clock.now() + backoffMs(this.#setbacks++, AFTER_SETBACK, random);
    try {
      if (failed.length > 0) await store.fail(id, failed);
      this.#failed.splice(0, failed.length);
      this.#hasStrayClaims = false;
      const finished = [...this.#finished];
      const kept = [...this.#inFlight.keys(), ...this.#failed.map((each) => each.id)];
      const room = this.#room();
      const claimed = await store.exchange(id, { finished, kept }, room);
      this.#finished.splice(0, finished.length);
      if (finished.length > 0) this.#parts.keysFreed(this.#subscription);
      for (const copy of claimed) this.#send(copy);
      if (claimed.length > 0 && claimed.length === room.messages && this.hasRoom) return 0;
    } catch (error) {
      this.#hasStrayClaims = true;
      this.#doubtsUntil = clock.now() + STRAGGLER_MS;
      throw error;
    }
    const now = clock.now();
    if (now < this.#pausedUntil) return this.#pausedUntil - now;
    return now < this.#doubtsUntil ? AFTER_SETBACK.maxMs : Infinity;
  }

  /** Half of the window at most, so that the listener works on one half while the other is fetched. */
  #room(): BatchSize {
    const { heartbeat, node } = this.#parts;
    const mayClaim =
      this.#isClaiming && heartbeat.isValid && node.runtime.clock.now() >= this.#pausedUntil;
    const targets = mayClaim ? this.#destination(Audience.Service).targets.filter(isReachable) : [];
    const credit = (unit: keyof BatchSize): number =>
      Math.min(
        MAX_CLAIMED[unit],
        targets.reduce((sum, { offer }) => sum + offer.threshold[unit], 0),
      );
    const bytes = credit('bytes') - this.#bytesInFlight;
    const free = Math.min(credit('messages') - this.#inFlight.size, MAX_CLAIMED.messages / 2);
    return { messages: bytes > 0 ? Math.max(0, free) : 0, bytes };
  }

  /** It fails fast, since the table is a better place to wait than the outbox. */
  #destination(audience: Audience, node?: string): Destination {
    const { route, service } = this.#subscription;
    const { routes } = this.#parts.node.router;
    return routes.get(route).destination({ audience, service, node, failsFast: true });
  }

  /**
   * A key picks one replica, which may be sick, so every other retry goes to another. That is not done
   * after a timeout, when the handler may still be running.
   */
  #detourFor({ key, attempts, error }: ClaimedCopy): string | undefined {
    if (key === null || attempts % 2 === 0 || !error?.startsWith('HANDLER_FAILED'))
      return undefined;
    const { route, service } = this.#subscription;
    const [usual] = this.#destination(Audience.Service).forKey(key, false).targets;
    const others = this.#parts.node.router.routes
      .get(route)
      .targets.filter(
        (each) =>
          each.node.service === service && each.node.id !== usual?.node.id && isReachable(each),
      );
    return others[(attempts >> 1) % others.length]?.node.id;
  }

  #send(copy: ClaimedCopy): void {
    const { node, heartbeat } = this.#parts;
    const { id, attempts, payload } = copy;
    if (this.#inFlight.has(id)) return;
    if (!heartbeat.isValid) {
      this.#hasStrayClaims = true;
      return this.#routine.wake();
    }
    const headers = headersOf(copy);
    const envelope = envelopeOf(copy, headers);
    const audience = headers.isUnicast ? Audience.One : Audience.Service;
    const destination = this.#destination(audience, this.#detourFor(copy));
    const size = payload.length + copy.headers.length;
    const observer = new ReceiptObserver((outcome) => {
      this.#inFlight.delete(id);
      this.#bytesInFlight -= size;
      this.#ended(copy, outcome);
    });
    this.#inFlight.set(id, undefined);
    this.#bytesInFlight += size;
    const call = node.messenger.forward({ envelope, destination, attempt: attempts + 1 }, observer);
    // A call can fail before it is returned.
    if (this.#inFlight.has(id)) this.#inFlight.set(id, call);
  }

  #ended(copy: ClaimedCopy, outcome: Outcome): void {
    const { error } = outcome;
    if (!error) this.#finished.push(copy.id);
    else if (!countsAsAttempt(outcome)) this.#hasStrayClaims = true;
    else this.#failed.push(failureOf(copy, error, this.#subscription.service, this.#parts));
    this.#routine.wake();
  }
}
