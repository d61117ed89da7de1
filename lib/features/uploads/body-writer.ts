import { finished, PassThrough, Readable } from 'node:stream';
import { Call } from '../../core/calls/call.js';
import { CreditWindow } from '../../core/link/credit-window.js';
import { KinoError } from '../../core/message/kino-error.js';
import { quoted } from '../../core/message/route.js';
import type { Basics } from '../../core/monitoring/basics.js';
import { currentContext } from '../../core/runtime/async-context.js';
import type { Timer } from '../../core/runtime/clock.js';
import { describeError } from '../../core/runtime/log.js';
import { BODY_WINDOW, sendChunk } from './records.js';

/** A source that has been read would seem to be an empty body, and a whole one. */
const used = new WeakSet<object>();

/** Returns false if the source has been sent or read before. */
export function claim(source: AsyncIterable<unknown>): boolean {
  const isFresh = !used.has(source) && !(source as Partial<Readable>).readableEnded;
  used.add(source);
  return isFresh;
}

/** The calling end of an upload. It reads its source only as far as the handler has asked. */
export class BodyWriter {
  readonly #source: AsyncIterable<unknown>;
  /** The source is the caller's code, so it runs in the caller's async context. */
  readonly #context = currentContext();
  readonly #window = new CreditWindow(BODY_WINDOW);
  #iterator: AsyncIterator<unknown> | undefined;
  #state: 'waiting' | 'reading' | 'over' = 'waiting';
  /** When the handler last asked for more, or the source last gave some. */
  #activeAt: number;
  #timer: Timer | undefined;

  /** The call times out if nothing moves for `patienceMs` before its first response. */
  constructor(
    private readonly parts: Basics,
    private readonly call: Call,
    source: AsyncIterable<unknown>,
    patienceMs: number,
  ) {
    this.#activeAt = parts.clock.now();
    this.#source = source instanceof Readable ? this.#borrow(source) : source;
    if (patienceMs < Infinity) this.#watchPauses(patienceMs);
  }

  /** The handler has taken this much, and wants more. */
  wanted(values: number, bytes: number): void {
    this.#window.credited(values, bytes);
    this.#activeAt = this.parts.clock.now();
    if (this.#state !== 'waiting') return;
    this.#state = 'reading';
    this.#context.runInAsyncScope(() => this.#read()).catch((error) => this.#fail(error));
  }

  stop(): void {
    this.#timer?.cancel();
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

  #watchPauses(patienceMs: number): void {
    const { clock } = this.parts;
    const leftMs = (): number => this.#activeAt + patienceMs - clock.now();
    const check = (): void => {
      if (this.call.isOver || this.call.streamsOn) return;
      if (leftMs() > 0) this.#watchPauses(patienceMs);
      else this.call.expire(patienceMs);
    };
    // Credit that came in time, while this event loop was blocked, is read first.
    this.#timer = clock.after(leftMs(), () => clock.nextTurn(check));
  }

  async #read(): Promise<void> {
    const { id, target, link } = this.call.copy!;
    const { clock, codecs, limits } = this.parts;
    const maxBytes = Math.min(limits.maxMessageBytes, target!.node.maxMessageBytes);
    const iterator = (this.#iterator ??= this.#source[Symbol.asyncIterator]());
    while (this.#window.isOpen) {
      const { done, value } = await iterator.next();
      if (this.#state === 'over') return;
      this.#activeAt = clock.now();
      if (done) {
        this.#state = 'over';
        return sendChunk(link!, id, undefined);
      }
      const chunk = codecs.encode(value, {
        route: this.call.route,
        codec: 'msgpack',
        maxBytes,
        packs: link!.readsPacked,
      });
      this.#window.sent(chunk.size);
      sendChunk(link!, id, chunk);
    }
    this.#state = 'waiting';
  }

  #fail(cause: unknown): void {
    if (this.#state === 'over') return;
    const isRefusal =
      cause instanceof KinoError && ['TOO_LARGE', 'BAD_MESSAGE'].includes(cause.code);
    const message = `The body for ${quoted(this.call.route)} failed: ${describeError(cause)}`;
    this.call.giveUp(isRefusal ? cause.code : 'CANCELLED', message, cause);
  }
}
