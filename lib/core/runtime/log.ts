import type { Clock } from './clock.js';

/** Where log lines go. Nest's `Logger` and `console` both fit. */
export interface LogSink {
  log(line: string): void;
  warn(line: string): void;
  error(line: string): void;
}

const QUIET_MS = 5_000;
const MAX_TOPICS = 64;

/** Escapes control characters, so that a name from the network cannot forge or recolour a line. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Zl}\p{Zp}\u202a-\u202e\u2066-\u2069]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

export function describeError(error: unknown): string {
  try {
    const message = (error as Partial<Error> | undefined)?.message;
    return typeof message === 'string' ? message : String(error);
  } catch {
    // Anything can be thrown, even an object whose getters throw.
    return 'an error that cannot be read';
  }
}

export class Log {
  readonly #sink: LogSink;
  readonly #clock: Clock;
  readonly #topics = new Map<string, { quietUntil: number; skipped: number }>();

  constructor(sink: LogSink, clock: Clock) {
    this.#sink = sink;
    this.#clock = clock;
  }

  info(line: string): void {
    this.#write('log', line);
  }

  warn(line: string): void {
    this.#write('warn', line);
  }

  error(line: string): void {
    this.#write('error', line);
  }

  /** Warns at most once in five seconds about `topic`, and says how many lines that skipped. */
  warnSparingly(topic: string, line: string): void {
    const now = this.#clock.now();
    if (this.#topics.size >= MAX_TOPICS && !this.#topics.has(topic)) {
      for (const [old, { quietUntil }] of this.#topics) {
        if (quietUntil <= now) this.#topics.delete(old);
      }
      if (this.#topics.size >= MAX_TOPICS) topic = '';
    }
    const last = this.#topics.get(topic);
    if (last && now < last.quietUntil) {
      last.skipped++;
      return;
    }
    this.#topics.set(topic, { quietUntil: now + QUIET_MS, skipped: 0 });
    this.warn(last?.skipped ? `${line} (${last.skipped} more like it since the last line)` : line);
  }

  /** Reports an error of the app's code that no caller can be given. `what` starts the sentence. */
  contained(what: string, error: unknown): void {
    this.warnSparingly(what, `${what} threw: ${describeError(error)}`);
  }

  /** Runs code of the app whose failure must not reach the code around it. */
  contain<T>(what: string, code: () => T): T | undefined {
    try {
      const result = code();
      if (result instanceof Promise) result.catch((error) => this.contained(what, error));
      return result;
    } catch (error) {
      return void this.contained(what, error);
    }
  }

  #write(level: keyof LogSink, line: string): void {
    try {
      this.#sink[level](printable(line));
    } catch {
      // The logger is the app's code too, and there is nowhere left to report its failure.
    }
  }
}
