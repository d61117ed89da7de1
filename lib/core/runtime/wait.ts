import type { Clock } from './clock.js';

const POLL_MS = 5;

/**
 * Resolves to whether `condition` came true within `timeoutMs`. It polls, which keeps bookkeeping
 * off the message path, so it is for start-up and shutdown only.
 */
export async function waitFor(
  clock: Clock,
  timeoutMs: number,
  condition: () => boolean,
): Promise<boolean> {
  const deadline = clock.now() + timeoutMs;
  while (!condition()) {
    if (clock.now() >= deadline) return false;
    await new Promise<void>((resolve) => clock.after(POLL_MS, resolve));
  }
  return true;
}

/** Delays that double from `firstMs` to `maxMs`, jittered so that retries spread out. */
export function backoffMs(
  failures: number,
  { firstMs, maxMs }: { firstMs: number; maxMs: number },
  random: () => number,
): number {
  return Math.min(maxMs, firstMs * 2 ** failures) * (0.5 + random() / 2);
}
