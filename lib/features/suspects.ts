/** A durable message is parked when it has crashed its listener this often. */
export const MAX_CRASHES = 3;

/**
 * How long a replica gets no other durable message after one that has crashed a replica before. At its last
 * try that is long, so that a slow job is not parked for the crashes of messages that come after it.
 */
export function aloneMs(crashes: number): number {
  return crashes < MAX_CRASHES - 1 ? 1_000 : 60_000;
}
