import type { Clock, Timer } from './clock.js';

/** Where log lines go. Nest's `Logger` and `console` both fit. */
export interface LogSink {
  log(line: string): void;
  warn(line: string): void;
  error(line: string): void;
}

const QUIET_MS = 5_000;
const MAX_TOPICS = 64;

/** The warnings of one kind. `timer` is set while some are held back. */
interface Topic {
  quietUntil: number;
  heldBack: number;
  latest: string;
  timer?: Timer | undefined;
}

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
  readonly #topics = new Map<string, Topic>();
  #isClosed = false;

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

  /**
   * Warns at most once in five seconds about `topic`. When that time is up it writes the latest of the
   * lines that it has held back, with the number of the others.
   */
  warnSparingly(topic: string, line: string): void {
    const now = this.#clock.now();
    const state = this.#topicNamed(topic, now);
    state.latest = line;
    state.heldBack++;
    if (now >= state.quietUntil) this.#release(state);
    else if (!this.#isClosed)
      state.timer ??= this.#clock.after(state.quietUntil - now, () => this.#release(state));
  }

  /** Writes what it has held back. It sets no timer from now on, so that the process can end. */
  close(): void {
    this.#isClosed = true;
    for (const state of this.#topics.values()) if (state.heldBack > 0) this.#release(state);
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

  /** Beyond `MAX_TOPICS`, new topics share one. */
  #topicNamed(name: string, now: number): Topic {
    const topics = this.#topics;
    if (topics.size >= MAX_TOPICS && !topics.has(name)) {
      for (const [old, { quietUntil, timer }] of topics)
        if (quietUntil <= now && !timer) topics.delete(old);
      if (topics.size >= MAX_TOPICS) name = '';
    }
    if (!topics.has(name)) topics.set(name, { quietUntil: now, heldBack: 0, latest: '' });
    return topics.get(name)!;
  }

  #release(topic: Topic): void {
    const { latest, heldBack, timer } = topic;
    timer?.cancel();
    topic.timer = undefined;
    topic.heldBack = 0;
    topic.quietUntil = this.#clock.now() + QUIET_MS;
    this.warn(
      heldBack > 1 ? `${latest} (${heldBack - 1} more like it since the last line)` : latest,
    );
  }

  #write(level: keyof LogSink, line: string): void {
    try {
      this.#sink[level](printable(line));
    } catch {
      // The logger is the app's code too, and there is nowhere left to report its failure.
    }
  }
}
