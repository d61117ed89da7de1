import { finished, PassThrough, Readable } from 'node:stream';
import type { Link } from '../../core/link/link.js';
import { BODY_WINDOW } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import type { Codecs } from '../../core/message/payload.js';
import { quoted } from '../../core/message/route.js';
import type { RoutedCopy } from '../../core/router/routed-copy.js';
import { currentContext } from '../../core/runtime/async-context.js';
import type { Clock } from '../../core/runtime/clock.js';
import { describeError } from '../../core/runtime/log.js';

/** A source that has been read would seem to be an empty body, and a whole one. */
const used = new WeakSet<object>();

export interface BodyWriterParts {
  readonly clock: Clock;
  readonly codecs: Codecs;
  readonly limits: { readonly maxMessageBytes: number };
}

/** The calling end of an upload. It reads its source only as far as the handler has asked. */
export class BodyWriter {
  /** When the handler last asked for more, or the source last gave some. */
  activeAt: number;
  readonly #source: AsyncIterable<unknown>;
  /** The source is the caller's code, so it runs in the caller's async context. */
  readonly #context = currentContext();
  #iterator: AsyncIterator<unknown> | undefined;
  #valuesAhead = 0;
  #bytesAhead = 0;
  #state: 'waiting' | 'reading' | 'over' = 'waiting';

  /** Throws a `KinoError` if the source has been sent before. `onFailure` must call `stop`. */
  constructor(
    private readonly parts: BodyWriterParts,
    private readonly route: string,
    source: AsyncIterable<unknown>,
    private readonly onFailure: (error: KinoError) => void,
  ) {
    if (used.has(source) || (source as Partial<Readable>).readableEnded) {
      throw new KinoError('BAD_MESSAGE', `The body for ${quoted(route)} has been read already.`);
    }
    used.add(source);
    this.activeAt = parts.clock.now();
    this.#source = source instanceof Readable ? this.#borrow(source) : source;
  }

  /** The handler of `copy` has taken this much, and wants more. */
  wanted(copy: RoutedCopy, link: Link, values: number, bytes: number): void {
    this.#valuesAhead -= values;
    this.#bytesAhead -= bytes;
    this.activeAt = this.parts.clock.now();
    if (this.#state !== 'waiting') return;
    this.#state = 'reading';
    this.#context.runInAsyncScope(() => this.#read(copy, link)).catch((error) => this.#fail(error));
  }

  stop(): void {
    if (this.#state === 'over') return;
    this.#state = 'over';
    if (this.#source instanceof Readable) return void this.#source.destroy();
    const close = async (): Promise<unknown> =>
      (this.#iterator ?? this.#source[Symbol.asyncIterator]()).return?.();
    // The call is over, so nobody is left to hear of an error.
    this.#context.runInAsyncScope(close).catch(() => {});
  }

  /**
   * Reads `source` through a stream that can be destroyed in its place. The request of an HTTP server
   * must survive that: its rest is read and dropped, as Node does with a body that nobody reads, so
   * that the client gets its response and the connection can be used again.
   */
  #borrow(source: Readable): Readable {
    const copy = new PassThrough({ objectMode: true, highWaterMark: 1 });
    const isServersRequest = 'httpVersion' in source && Boolean(Reflect.get(source, 'method'));
    finished(source, { writable: false }, (error) => error && this.#fail(error));
    return source.pipe(copy).once('close', () => {
      source.unpipe(copy);
      if (isServersRequest) source.resume();
      else if (!source.readableEnded) source.destroy();
    });
  }

  async #read({ id, target }: RoutedCopy, link: Link): Promise<void> {
    const { clock, codecs, limits } = this.parts;
    const maxBytes = Math.min(limits.maxMessageBytes, target!.node.maxMessageBytes);
    const iterator = (this.#iterator ??= this.#source[Symbol.asyncIterator]());
    while (this.#valuesAhead < BODY_WINDOW.values && this.#bytesAhead < BODY_WINDOW.bytes) {
      const { done, value } = await iterator.next();
      if (this.#state === 'over') return;
      this.activeAt = clock.now();
      if (done) {
        this.#state = 'over';
        return link.sendChunk(id, undefined);
      }
      const chunk = codecs.encode(value, { route: this.route, codec: 'msgpack', maxBytes });
      this.#valuesAhead++;
      this.#bytesAhead += chunk.size;
      link.sendChunk(id, chunk);
    }
    this.#state = 'waiting';
  }

  #fail(cause: unknown): void {
    if (this.#state === 'over') return;
    const isRefusal =
      cause instanceof KinoError && ['TOO_LARGE', 'BAD_MESSAGE'].includes(cause.code);
    const message = `The body for ${quoted(this.route)} failed: ${describeError(cause)}`;
    this.onFailure(new KinoError(isRefusal ? cause.code : 'CANCELLED', message, { cause }));
  }
}
