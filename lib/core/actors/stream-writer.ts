import { CreditWindow, STREAM_WINDOW } from '../link/credit-window.js';
import type { Link } from '../link/link.js';
import { Account } from '../link/outbox.js';
import { OVERHEAD_BYTES, type Reply } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { quoted } from '../message/route.js';
import type { SendingParts } from '../router/publisher.js';
import type { Timer } from '../runtime/clock.js';
import { Queue } from '../runtime/queue.js';

/** How often a paused producer looks whether a full outbox has room again. */
const RECHECK_MS = 10;

export interface StreamParts extends SendingParts {
  /** How many streams the node produces. */
  readonly streams: { open: number };
}

/**
 * The producing end of a stream. It sends a window of values ahead of the reader. A producer that
 * cannot be paused fills a backlog, which counts against the outbox.
 */
export class StreamWriter {
  readonly #backlog = new Queue<Reply>();
  readonly #account = new Account();
  readonly #window = new CreditWindow(STREAM_WINDOW);
  #isOpen = true;
  #lastSize = 0;
  #recheck: Timer | undefined;

  /** Throws `OVERLOADED` if the node has too many streams. `onRoom` is called when there may be room. */
  constructor(
    private readonly parts: StreamParts,
    private readonly link: Link,
    private readonly route: string,
    private readonly isPaced: boolean,
    private readonly onRoom: () => void,
  ) {
    const { streams, counters, limits } = parts;
    if (streams.open >= limits.maxStreams) {
      counters.overloaded++;
      const message = `Cannot stream ${quoted(route)}: maxStreams (${limits.maxStreams}) are open already.`;
      throw new KinoError('OVERLOADED', message);
    }
    streams.open++;
  }

  /** Whether a paced producer may go on. */
  get hasRoom(): boolean {
    if (this.hasBacklog || !this.#window.isOpen) return false;
    const { clock, router } = this.parts;
    const unread = this.link.unreadReplies;
    if (unread.bytes === 0 || router.outbox.hasRoom(unread, this.#lastSize)) return true;
    this.#recheck ??= clock.after(RECHECK_MS, () => {
      this.#recheck = undefined;
      this.onRoom();
    });
    return false;
  }

  get hasBacklog(): boolean {
    return this.#backlog.length > 0;
  }

  /** Throws the outbox's refusal, if there is one. */
  write(reply: Reply): void {
    const { outbox } = this.parts.router;
    const bytes = reply.payload.size + OVERHEAD_BYTES;
    const goesNow = !this.hasBacklog && (this.#window.isOpen || reply.isLast);
    const account = goesNow ? this.link.unreadReplies : this.#account;
    // A paced producer is paused and not refused, so it exceeds the outbox's limit by one value at
    // most.
    const needsRoom = !this.isPaced && (reply.payload.size > 0 || !reply.isLast);
    if (needsRoom && !outbox.hasRoom(account, bytes)) throw outbox.refusal(this.route, account);
    if (goesNow) return this.#send(reply);
    outbox.add(this.#account, bytes);
    this.#backlog.push(reply);
  }

  /** The reader has taken this much. */
  pulled(values: number, bytes: number): void {
    this.#window.credited(values, bytes);
    while (this.hasBacklog && (this.#window.isOpen || this.#backlog.peek()!.isLast)) {
      const reply = this.#backlog.shift()!;
      // It moves from one account of the outbox to another, so it needs no new room.
      this.parts.router.outbox.remove(this.#account, reply.payload.size + OVERHEAD_BYTES);
      this.#send(reply);
    }
  }

  close(): void {
    if (this.#isOpen) this.parts.streams.open--;
    this.#isOpen = false;
    this.#recheck?.cancel();
    this.parts.router.outbox.remove(this.#account, this.#account.bytes);
  }

  #send(reply: Reply): void {
    const { isLast, payload } = reply;
    this.link.reply(reply);
    this.#lastSize = payload.size;
    this.#window.sent(payload.size);
    if (isLast) this.close();
  }
}
