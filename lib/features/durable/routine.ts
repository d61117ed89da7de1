import type { Timer } from '../../core/runtime/clock.js';
import type { Runtime } from '../../core/runtime/runtime.js';
import { backoffMs } from '../../core/runtime/wait.js';
import { describeFailure } from './database.js';

const AFTER_FAILURE = { firstMs: 50, maxMs: 1_000 };

/**
 * Runs a task again and again, never twice at once. The task resolves to how long to wait before the
 * next run. One that throws is logged, and tried again with backoff.
 */
export class Routine {
  #timer: Timer | undefined;
  #dueAt = Infinity;
  #running: Promise<void> | undefined;
  #failures = 0;
  #isStopped = false;
  /** Those who wait for the next run to end. */
  #awaiting: (() => void)[] = [];

  constructor(
    private readonly runtime: Runtime,
    private readonly task: () => Promise<number>,
  ) {}

  /** Has the task run within `delayMs`, or right after the current run if that takes longer. */
  wake(delayMs = 0): void {
    const dueAt = this.runtime.clock.now() + delayMs;
    if (dueAt >= this.#dueAt || this.#failures > 0) return;
    this.#dueAt = dueAt;
    if (!this.#running) this.#schedule();
  }

  /** Resolves when a run that starts after this call has ended, however it did. */
  runAgain(): Promise<void> {
    if (this.#isStopped) return Promise.resolve();
    this.wake();
    return new Promise((resolve) => this.#awaiting.push(resolve));
  }

  /** Resolves when the last run has ended. */
  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#timer?.cancel();
    for (const resolve of this.#awaiting.splice(0)) resolve();
    await this.#running;
  }

  #schedule(): void {
    const { clock } = this.runtime;
    const delayMs = this.#dueAt - clock.now();
    this.#timer?.cancel();
    if (this.#isStopped || delayMs === Infinity) return;
    if (delayMs > 0) this.#timer = clock.after(delayMs, this.#start);
    else clock.nextTurn(this.#start);
  }

  readonly #start = (): void => {
    if (this.#isStopped || this.#running) return;
    this.#dueAt = Infinity;
    // Deferred, so that a wake from within the task finds it running.
    this.#running = Promise.resolve().then(() => this.#run());
  };

  async #run(): Promise<void> {
    const { clock, log, random } = this.runtime;
    const awaiting = this.#awaiting.splice(0);
    try {
      const waitMs = await this.task();
      this.#failures = 0;
      this.#dueAt = Math.min(this.#dueAt, clock.now() + waitMs);
    } catch (error) {
      // A statement that is under way at shutdown may lose its connection, and nothing waits for it.
      if (!this.#isStopped)
        log.warnSparingly(
          'durable',
          `Durable messages wait for their database: ${describeFailure(error)}`,
        );
      this.#dueAt = clock.now() + backoffMs(this.#failures++, AFTER_FAILURE, random);
    }
    this.#running = undefined;
    this.#schedule();
    for (const resolve of awaiting) resolve();
  }
}
