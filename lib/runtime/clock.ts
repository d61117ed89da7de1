import { AsyncResource } from 'node:async_hooks';
import { performance } from 'node:perf_hooks';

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
const root = new AsyncResource('nestjs-kino');

/**
 * Runs `task` outside the caller's async context. Batches and sockets serve many callers, so they
 * must not inherit the `AsyncLocalStorage` of whichever one came first.
 */
export function detached<T>(task: () => T): T {
  return root.runInAsyncScope(task);
}

export const systemClock: Clock = {
  now: () => performance.now(),

  after(delayMs, task) {
    let timeout: NodeJS.Timeout;
    const wait = (leftMs: number): void => {
      timeout =
        leftMs > LONGEST_TIMEOUT_MS
          ? setTimeout(wait, LONGEST_TIMEOUT_MS, leftMs - LONGEST_TIMEOUT_MS)
          : setTimeout(detached, Math.max(0, Math.ceil(leftMs)), task);
    };
    wait(delayMs);
    return { cancel: () => clearTimeout(timeout) };
  },

  // A tick queued from inside a microtask runs only when the microtask queue is empty.
  soon: (task) => void settled.then(() => process.nextTick(detached, task)),

  nextTurn: (task) => void setImmediate(detached, task),
};
