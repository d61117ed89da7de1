import type { Outcomes } from './programs/load.js';
import type { Stage } from './stage.js';

export const KiB = 1024;
export const MiB = 1024 * KiB;

/** One line of the table. Without a verdict it is there for comparison only. */
export interface Figure {
  readonly name: string;
  readonly measured: string;
  readonly required?: string;
  readonly passes?: boolean;
}

export type Row = (stage: Stage) => Promise<Figure[]>;

type Unit = (value: number) => string;

export const whole: Unit = (value) => Math.round(value).toLocaleString('en-US');
export const mib: Unit = (bytes) => `${(bytes / MiB).toFixed(1)} MiB`;
export const ms: Unit = (value) => `${whole(value)} ms`;

export const note = (name: string, measured: string): Figure => ({ name, measured });

export function atMost(name: string, value: number, limit: number, unit = whole): Figure {
  return { name, measured: unit(value), required: `<= ${unit(limit)}`, passes: value <= limit };
}

export function atLeast(name: string, value: number, limit: number, unit = whole): Figure {
  return { name, measured: unit(value), required: `>= ${unit(limit)}`, passes: value >= limit };
}

export function exactly(name: string, value: number, expected: number): Figure {
  return { name, measured: whole(value), required: whole(expected), passes: value === expected };
}

export function listed(outcomes: Outcomes): string {
  const parts = Object.entries(outcomes).map(([outcome, calls]) => `${whole(calls)} ${outcome}`);
  return parts.toSorted().join(', ') || 'none';
}

export function ended(name: string, outcomes: Outcomes, expected: Outcomes): Figure {
  const [measured, required] = [listed(outcomes), listed(expected)];
  return { name, measured, required, passes: measured === required };
}

/** Resolves to what `task` does, and the milliseconds that it took. */
export async function timed<T>(task: Promise<T>): Promise<[T, number]> {
  const start = performance.now();
  return [await task, performance.now() - start];
}

/** Prints lines of a table whose columns have these widths. */
export function rowPrinter(widths: readonly number[]): (...cells: string[]) => void {
  return (...cells) => {
    const padded = cells.map((cell, index) => cell.padEnd(widths[index] ?? 0));
    console.log(padded.join(' ').trimEnd());
  };
}
