import { printable } from '../../core/runtime/log.js';
import { toJsonText } from '../messages/json-output.js';

export interface OutputFlags {
  json?: boolean;
}

/** Every line that a command prints passes through here, so no name can drive the terminal. */
export function textOf(lines: readonly string[]): string {
  return lines.map((line) => `${printable(line)}\n`).join('');
}

/** Resolves when the reader has made room for the lines. */
export function print(lines: readonly string[]): Promise<void> {
  return new Promise((resolve) => process.stdout.write(textOf(lines), () => resolve()));
}

/** One line. The escapes of `printable` are JSON's own, so the value stays the same. */
export function printJson(value: unknown): Promise<void> {
  return print([toJsonText(value)]);
}

export function remark(line: string): void {
  process.stderr.write(textOf([line]));
}

/** A reader that has had enough, as `head` has, is no failure. */
export function endQuietlyOnClosedPipe(): void {
  process.stderr.on('error', () => {});
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code === 'EPIPE' || error.code === 'ECONNRESET') process.exit();
    remark(`kino: Cannot write the output: ${error.message}`);
    process.exit(1);
  });
}

/** Columns of numbers are set flush right. */
export function table(header: string[], rows: (string | number)[][]): string[] {
  const cells = [header, ...rows].map((row) => row.map((cell) => printable(String(cell))));
  const columns = header.map((_, index) => ({
    width: cells.reduce((widest, row) => Math.max(widest, row[index]!.length), 0),
    isNumeric: cells.slice(1).every((row) => /^(?:[\d.]+(?: m?s)?|-)$/.test(row[index]!)),
  }));
  return cells.map((row) =>
    columns
      .map(({ width, isNumeric }, index) => row[index]![isNumeric ? 'padStart' : 'padEnd'](width))
      .join('  ')
      .trimEnd(),
  );
}

export function formatMs(ms: number | undefined): string {
  if (ms === undefined) return '-';
  return ms >= 1000 ? `${(ms / 1000).toFixed(2)} s` : `${ms.toFixed(ms < 1 ? 2 : 1)} ms`;
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}
