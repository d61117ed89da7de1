import { vi } from 'vitest';

/** Resolves once `condition` returns something truthy. */
export function until<T>(condition: () => T | Promise<T>, timeout = 15_000) {
  return vi.waitUntil(condition, { timeout, interval: 5 });
}

/** A promise that a test resolves by hand, to keep a handler running. */
export function latch() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}

/** What a promise rejects with. Fails the test if it resolves. */
export function failureOf(promise: Promise<unknown>): Promise<any> {
  return promise.then(
    (value) => Promise.reject(new Error(`Expected a failure, but got ${JSON.stringify(value)}`)),
    (error) => error,
  );
}
