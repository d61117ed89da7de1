import { equal } from 'node:assert/strict';
import { setTimeout } from 'node:timers/promises';
import type { ClientKino } from 'nestjs-kino';
import { lastValueFrom } from 'rxjs';

const BELOW = 100_000;
const PRIMES = 9_592;
/** Enough that no thread is idle while its next job is on the way. */
export const CALLERS = 8;
const PING_EVERY_MS = 10;

export interface Round {
  readonly jobsPerSecond: number;
  /** From when each ping was due, so that a wait for the main thread's event loop counts. */
  readonly pingsMs: number[];
}

/** Keeps the app's CPU-bound handler busy for `durationMs`, and pings its main thread meanwhile. */
export async function runRound(client: ClientKino, durationMs: number): Promise<Round> {
  const start = performance.now();
  const end = start + durationMs;
  const pingsMs: number[] = [];
  let jobs = 0;

  async function work(): Promise<void> {
    for (; performance.now() < end; jobs++) {
      equal(await lastValueFrom(client.send('primes', BELOW)), PRIMES);
    }
  }

  async function ping(): Promise<void> {
    while (performance.now() < end) {
      const due = performance.now() + PING_EVERY_MS;
      await setTimeout(PING_EVERY_MS);
      // A timer may also fire a little early.
      const since = Math.min(due, performance.now());
      await lastValueFrom(client.send('ping', {}));
      pingsMs.push(performance.now() - since);
    }
  }

  const pinging = ping();
  await Promise.all(Array.from({ length: CALLERS }, work));
  const seconds = (performance.now() - start) / 1000;
  await pinging;
  return { jobsPerSecond: jobs / seconds, pingsMs };
}
