import type { JobControl } from '../../core/actors/handler.js';
import { CreditWindow } from '../../core/link/credit-window.js';
import { KinoError } from '../../core/message/kino-error.js';
import type { Payload } from '../../core/message/payload.js';
import { quoted } from '../../core/message/route.js';
import type { Core } from '../../core/plugin.js';
import { Queue } from '../../core/runtime/queue.js';
import { BODY_WINDOW, wantChunks } from './records.js';

/** What a chunk takes up in the heap beside its bytes. */
const CHUNK_OVERHEAD_BYTES = 128;

/** The handler's end of an upload. It asks for nothing until it is read, and then keeps a window ahead. */
export class BodyReader implements AsyncIterable<unknown> {
  readonly #chunks = new Queue<Payload>();
  readonly #window = new CreditWindow(BODY_WINDOW);
  #end: KinoError | 'whole' | undefined;
  #isOpened = false;
  /** What the inbox counts for the chunks that wait here. */
  #chargedBytes = 0;
  #wake: (() => void) | undefined;

  constructor(
    private readonly core: Core,
    private readonly job: JobControl,
  ) {}

  /** Takes the next chunk, or without one, the word that the body is whole. */
  arrived(chunk: Payload | undefined): void {
    if (this.#end) return;
    if (!chunk) this.#end = 'whole';
    else {
      this.#window.arrived(chunk.size, 'a body');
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
    const { route } = this.job.envelope;
    if (this.#isOpened) {
      throw new KinoError('BAD_MESSAGE', `The body of ${quoted(route)} can be read only once.`);
    }
    this.#isOpened = true;
    if (!this.#end) this.#want(0, 0);
    for (;;) {
      const chunk = this.#chunks.shift();
      if (chunk) {
        this.#took(chunk);
        yield this.core.codecs.decode(chunk, route);
      } else if (this.#end === 'whole') return;
      else if (this.#end) throw this.#end;
      else await new Promise<void>((resolve) => (this.#wake = resolve));
    }
  }

  #charge(bytes: number): void {
    this.#chargedBytes += bytes;
    this.core.inbox.charge(bytes);
  }

  #took({ size }: Payload): void {
    this.#charge(-Math.min(this.#chargedBytes, size + CHUNK_OVERHEAD_BYTES));
    const credit = this.#window.took(size);
    if (credit && !this.#end) this.#want(credit.values, credit.bytes);
  }

  #want(values: number, bytes: number): void {
    wantChunks(this.job.link, this.job.envelope.replyTo!.id, values, bytes);
  }
}
