import { KinoError } from '../../core/message/kino-error.js';

/** A body up to this size is never refused. The limit on connections bounds those. */
const SMALL_BYTES = 16 * 1024;
const LEAST_BYTES = 64 * 1024 * 1024;

/** Bounds what the sidecar holds of bodies that its clients are slow to send or to read. */
export class Budget {
  readonly #maxBytes: number;
  #bytes = 0;

  constructor(maxMessageBytes: number) {
    this.#maxBytes = Math.max(LEAST_BYTES, 4 * maxMessageBytes);
  }

  /** Takes room for `bytes` more of a body that then has `bodyBytes`. Throws `OVERLOADED` if there is none. */
  take(bytes: number, bodyBytes: number, mayHaveRun: boolean): void {
    if (bodyBytes > SMALL_BYTES && this.#bytes + bytes > this.#maxBytes) {
      const message = `The sidecar holds ${this.#bytes} bytes of bodies that the app is still sending or reading.`;
      throw new KinoError('OVERLOADED', message, { mayHaveRun });
    }
    this.#bytes += bytes;
  }

  give(bytes: number): void {
    this.#bytes -= bytes;
  }
}
