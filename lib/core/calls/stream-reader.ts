import { KinoError } from '../message/kino-error.js';
import { Queue } from '../runtime/queue.js';

/** What a stream's reader hears. `onTaken` is called when the consumer takes that value. */
export interface StreamSink<T> {
  next(value: T, onTaken?: () => void): void;
  complete(): void;
  error(error: unknown): void;
}

type Step<T> = IteratorResult<T, undefined>;
const DONE = { done: true, value: undefined } as const;

/**
 * The reading end of a stream. It opens at the first `next`. Its buffer is bounded by the stream's
 * window, since credit goes back only for values that have been taken.
 */
export class StreamReader<T> implements AsyncIterableIterator<T> {
  readonly #open: (sink: StreamSink<T>) => () => void;
  readonly #values = new Queue<{ value: T; onTaken: (() => void) | undefined }>();
  readonly #readers = new Queue<{ resolve(step: Step<T>): void; reject(error: unknown): void }>();
  #cancel: (() => void) | undefined;
  #end: { error: unknown } | 'done' | undefined;

  /** `open` starts the call, and returns the way to cancel it. */
  constructor(open: (sink: StreamSink<T>) => () => void) {
    this.#open = open;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<Step<T>> {
    return new Promise((resolve, reject) => {
      if (!this.#end) this.#cancel ??= this.#start();
      this.#readers.push({ resolve, reject });
      this.#serve();
    });
  }

  async return(): Promise<Step<T>> {
    this.#cancel?.();
    this.#end = 'done';
    while (this.#values.shift());
    this.#serve();
    return DONE;
  }

  #start(): () => void {
    const end = (how: { error: unknown } | 'done'): void => {
      this.#end ??= how;
      this.#serve();
    };
    return this.#open({
      next: (value, onTaken) => {
        if (!this.#end) this.#values.push({ value, onTaken });
        this.#serve();
      },
      complete: () => end('done'),
      error: (error) => {
        // A reader that has aborted wants no more, not even what has arrived.
        if (error instanceof KinoError && error.code === 'CANCELLED') while (this.#values.shift());
        end({ error });
        // The error may be the reader's own, in which case the producer is still at work.
        this.#cancel?.();
      },
    });
  }

  #serve(): void {
    while (this.#readers.length > 0 && (this.#values.length > 0 || this.#end)) {
      const reader = this.#readers.shift()!;
      const item = this.#values.shift();
      item?.onTaken?.();
      if (item) reader.resolve({ done: false, value: item.value });
      else if (this.#end === 'done') reader.resolve(DONE);
      else {
        reader.reject(this.#end!.error);
        this.#end = 'done';
      }
    }
  }
}
