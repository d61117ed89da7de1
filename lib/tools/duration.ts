import { InvalidArgumentError } from 'commander';

const UNIT_MS = { ms: 1, s: 1_000, m: 60_000, h: 3_600_000 };
const LONGEST_MS = 24 * UNIT_MS.h;

/** Milliseconds, from a bare number of them or a number with a unit. */
export function parseDuration(text: string): number {
  const [, amount, unit = 'ms'] = /^(\d*\.?\d+) ?(ms|s|m|h)?$/.exec(text.trim()) ?? [];
  const ms = Number(amount) * UNIT_MS[unit as keyof typeof UNIT_MS];
  if (ms >= 1 && ms <= LONGEST_MS) return ms;
  throw new InvalidArgumentError('Give a time from 1ms to 24h, such as 500ms, 5s or 2m.');
}
