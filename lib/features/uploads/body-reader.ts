import { ProtocolError } from '../../core/link/bytes.js';
import type { Link } from '../../core/link/link.js';
import { BODY_WINDOW, type Envelope } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import type { Codecs, Payload } from '../../core/message/payload.js';
import { quoted } from '../../core/message/route.js';
import { Queue } from '../../core/runtime/queue.js';

/** What a chunk takes up in the heap beside its bytes. */
const CHUNK_OVERHEAD_BYTES = 128;

/** The handler's end of an upload. It asks for nothing until it is read, and then keeps a window ahead. */
export class BodyReader implements AsyncIterable<unknown> {
  readonly #chunks = new Queue<Payload>();
  /** What has come since credit last went back for it, and how much of that has been taken. */
  readonly #ahead = { values: 0, bytes: 0 };
  readonly #taken = { values: 0, bytes: 0 };
  #end: KinoError | 'whole' | undefined;
  #isOpened = false;
  /** What the inbox counts for the chunks that wait here. */
  #chargedBytes = 0;
  #wake: (() => void) | undefined;

  constructor(
    private readonly codecs: Codecs,
    private readonly link: Link,
    private readonly envelope: Envelope,
    private readonly inbox: { charge(bytes: number): void },
  ) {}

  /** Takes the next chunk, or without one, the word that the body is whole. */
  arrived(chunk: Payload | undefined): void {
    const ahead = this.#ahead;
    if (this.#end) return;
    if (!chunk) this.#end = 'whole';
    else if (ahead.values >= BODY_WINDOW.values || ahead.bytes >= BODY_WINDOW.bytes) {
      throw new ProtocolError('a body overran its window');
    } else {
      ahead.values++;
      ahead.bytes += chunk.size;
      this.#chunks.push(chunk);
      this.#charge(chunk.size + CHUNK_OVERHEAD_BYTES);
    }
    this.#wake?.();
  }

  /** The rest will not come. The reader gets `error`, so that a cut body never looks whole. */
  cut(error: KinoError): void {
    this.#charge(-this.#chargedBytes);
    if (this.#end) return;
    this.#end = error;
    while (this.#chunks.shift());
    this.#wake?.();
  }

  async *[Symbol.asyncIterator](): AsyncIterator<unknown> {
    const { route, replyTo } = this.envelope;
    if (this.#isOpened) {
      throw new KinoError('BAD_MESSAGE', `The body of ${quoted(route)} can be read only once.`);
    }
    this.#isOpened = true;
    if (!this.#end) this.link.wantChunks(replyTo!.id, 0, 0);
    for (;;) {
      const chunk = this.#chunks.shift();
      if (chunk) {
        this.#took(chunk);
        yield this.codecs.decode(chunk, route);
      } else if (this.#end === 'whole') return;
      else if (this.#end) throw this.#end;
      else await new Promise<void>((resolve) => (this.#wake = resolve));
    }
  }

  #charge(bytes: number): void {
    this.#chargedBytes += bytes;
    this.inbox.charge(bytes);
  }

  /** Credit goes back half a window at a time. */
  #took({ size }: Payload): void {
    const [ahead, taken] = [this.#ahead, this.#taken];
    this.#charge(-Math.min(this.#chargedBytes, size + CHUNK_OVERHEAD_BYTES));
    taken.values++;
    taken.bytes += size;
    const isDue = taken.values >= BODY_WINDOW.values / 2 || taken.bytes >= BODY_WINDOW.bytes / 2;
    if (!isDue || this.#end) return;
    this.link.wantChunks(this.envelope.replyTo!.id, taken.values, taken.bytes);
    ahead.values -= taken.values;
    ahead.bytes -= taken.bytes;
    taken.values = taken.bytes = 0;
  }
}
