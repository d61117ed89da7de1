import type { Clock, Timer } from '../runtime/clock.js';

/**
 * - `deadline`: its caller stops waiting.
 * - `timeout`: its handler's `timeoutMs` is up.
 * - `writeOff`: its caller has been gone for `gracePeriodMs`.
 * - `rest`: its next run is due.
 */
export type JobTimer = 'deadline' | 'timeout' | 'writeOff' | 'rest';

/** The timers of one job. Most jobs need none. */
export class JobTimers {
  readonly #timers = new Map<JobTimer, Timer>();

  constructor(private readonly clock: Clock) {}

  set(name: JobTimer, delayMs: number, task: () => void): void {
    this.cancel(name);
    this.#timers.set(name, this.clock.after(delayMs, task));
  }

  cancel(...names: JobTimer[]): void {
    for (const name of names) this.#timers.get(name)?.cancel();
  }

  cancelAll(): void {
    for (const timer of this.#timers.values()) timer.cancel();
  }
}
