import type { MsgpackWriter } from './msgpack-writer.js';
import { badMessage, Payload } from './payload.js';

const MOST = { values: 128, bytes: 16 * 1024 };

/**
 * Values of a stream that share one reply: a packed payload with one value after another. An Observable often
 * emits many values at once, and a reply costs more than a small value does.
 */
export class Batch {
  length = 0;

  /** `prepare` gives what is to be written for a value. */
  constructor(
    private readonly writer: MsgpackWriter,
    private readonly codec: string,
    readonly route: string,
    private readonly prepare: (value: unknown) => unknown,
  ) {}

  get isFull(): boolean {
    return this.length >= MOST.values || this.writer.leastSize >= MOST.bytes;
  }

  /** Encodes a value. If it throws, the batch still has the earlier ones. */
  add(value: unknown): void {
    try {
      this.writer.append(this.prepare(value));
    } catch (cause) {
      throw badMessage('encode', this.route, cause);
    }
    this.length++;
  }

  end(): Payload {
    try {
      const { body, size } = this.writer.packing;
      return new Payload({ codec: this.codec, body, size, isPacket: false });
    } catch (cause) {
      throw badMessage('encode', this.route, cause);
    } finally {
      this.writer.release();
    }
  }
}
