import { ProtocolError } from './bytes.js';

interface Amount {
  readonly values: number;
  readonly bytes: number;
}

/** How far a stream's producer may run ahead of its reader. */
export const STREAM_WINDOW: Amount = { values: 128, bytes: 1024 * 1024 };

/**
 * Limits how far a writer of values runs ahead of their reader. Each end keeps one. The writer counts
 * what it has `sent`, and the reader gives credit back for what it has taken.
 */
export class CreditWindow {
  #valuesAhead = 0;
  #bytesAhead = 0;
  #valuesTaken = 0;
  #bytesTaken = 0;

  constructor(private readonly limit: Amount) {}

  get isOpen(): boolean {
    return this.#valuesAhead < this.limit.values && this.#bytesAhead < this.limit.bytes;
  }

  sent(bytes: number): void {
    this.#valuesAhead++;
    this.#bytesAhead += bytes;
  }

  credited(values: number, bytes: number): void {
    this.#valuesAhead -= values;
    this.#bytesAhead -= bytes;
  }

  /** Throws a `ProtocolError` if the writer had no credit for this value of `what`. */
  arrived(bytes: number, what: string): void {
    if (!this.isOpen) throw new ProtocolError(`${what} overran its window`);
    this.sent(bytes);
  }

  /** The reader has taken a value. Returns the credit to send back, half a window at a time. */
  took(size: number): Amount | undefined {
    const [values, bytes] = [++this.#valuesTaken, (this.#bytesTaken += size)];
    if (values < this.limit.values / 2 && bytes < this.limit.bytes / 2) return undefined;
    this.credited(values, bytes);
    this.#valuesTaken = this.#bytesTaken = 0;
    return { values, bytes };
  }
}
