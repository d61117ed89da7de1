import type { KinoError } from '../message/kino-error.js';
import type { Basics } from '../monitoring/basics.js';
import type { Timer } from '../runtime/clock.js';
import type { RoutedCopy } from './routed-copy.js';
import { notBackByShutdown } from './routing-errors.js';
import type { WaitingRoom } from './waiting-room.js';

/**
 * An `emit` with `to` waits `restartGraceMs` for a service that is away, and a shutdown hook that awaits it
 * would hold up the app that long. So a node that is leaving gives each such service `gracePeriodMs` in
 * all, from when a sender first waits for it.
 */
export class LastWaits {
  readonly #byService = new Map<string, Timer | 'over'>();

  constructor(
    private readonly parts: Basics,
    private readonly waiting: WaitingRoom,
    private readonly giveUp: (copy: RoutedCopy, error: KinoError) => void,
  ) {}

  /** Starts the time of the service that the copy waits for, or fails the copy if that is over. */
  limit(copy: RoutedCopy): void {
    const { clock, limits, nodeId } = this.parts;
    const { owner, destination, state } = copy;
    const service = destination.absence?.service;
    if (state !== 'waiting' || !owner.awaitsTarget || service === undefined) return;
    const wait = this.#byService.get(service);
    if (wait === 'over') return this.giveUp(copy, notBackByShutdown(destination, nodeId));
    const end = (): void => {
      this.#byService.set(service, 'over');
      this.limitAll();
    };
    if (!wait) this.#byService.set(service, clock.after(limits.gracePeriodMs, end));
  }

  limitAll(): void {
    for (const copy of this.waiting.copies(0)) this.limit(copy);
  }

  close(): void {
    for (const wait of this.#byService.values()) if (wait !== 'over') wait.cancel();
  }
}
