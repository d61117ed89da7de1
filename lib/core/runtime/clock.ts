import { performance } from 'node:perf_hooks';
import { isolated } from './async-context.js';

export interface Timer {
  cancel(): void;
}

/** Time and scheduling, handed in so that the same code runs in real and in virtual time. */
export interface Clock {
  /** Monotonic milliseconds since an arbitrary start. */
  now(): number;
  /** Runs `task` once `delayMs` has passed. */
  after(delayMs: number, task: () => void): Timer;
  /** Runs `task` when the promise reactions that are due have run, before any I/O. */
  soon(task: () => void): void;
  /** Runs `task` after I/O and timers have had a turn. */
  nextTurn(task: () => void): void;
}

const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;
const settled = Promise.resolve();

/** Each task runs in an async context of its own, not in that of whoever scheduled it. */
export const systemClock: Clock = {
  now: () => performance.now(),

  after(delayMs, task) {
    let timeout: NodeJS.Timeout;
    const wait = (leftMs: number): void => {
      timeout =
        leftMs > LONGEST_TIMEOUT_MS
          ? setTimeout(wait, LONGEST_TIMEOUT_MS, leftMs - LONGEST_TIMEOUT_MS)
          : setTimeout(isolated, Math.max(0, Math.ceil(leftMs)), task);
    };
    wait(delayMs);
    return { cancel: () => clearTimeout(timeout) };
  },

  // A tick queued from inside a microtask runs only when the microtask queue is empty.
  soon: (task) => void settled.then(() => process.nextTick(isolated, task)),

  nextTurn: (task) => void setImmediate(isolated, task),
};
