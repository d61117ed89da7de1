import type { Link } from '../link/link.js';
import { OVERHEAD_BYTES, STREAM_WINDOW, type Reply } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { quoted } from '../message/route.js';
import { Account } from '../router/outbox.js';
import { Queue } from '../runtime/queue.js';
import type { Inbox } from './inbox.js';

/**
 * The producing end of a stream. It sends a window of values ahead of the reader. A producer that
 * cannot be paused fills a backlog, which counts against the outbox.
 */
export class Outflow {
  readonly #inbox: Inbox;
  readonly #link: Link;
  readonly #route: string;
  readonly #backlog = new Queue<Reply>();
  readonly #account = new Account();
  #valuesAhead = 0;
  #bytesAhead = 0;
  #isOpen = true;

  /** Throws `OVERLOADED` if the node has too many streams. */
  constructor(inbox: Inbox, link: Link, route: string) {
    const { maxStreams } = inbox.limits;
    if (inbox.streams >= maxStreams) {
      inbox.post.monitor.counters.overloaded++;
      const message = `Cannot stream ${quoted(route)}: maxStreams (${maxStreams}) are open already.`;
      throw new KinoError('OVERLOADED', message);
    }
    inbox.streams++;
    this.#inbox = inbox;
    this.#link = link;
    this.#route = route;
  }

  get hasRoom(): boolean {
    return !this.hasBacklog && this.#isWindowOpen;
  }

  get hasBacklog(): boolean {
    return this.#backlog.length > 0;
  }

  /** Returns the outbox's refusal, if there is one. */
  push(reply: Reply): KinoError | undefined {
    const { outbox } = this.#inbox.post.router;
    if (!this.hasBacklog && (this.#isWindowOpen || reply.isLast)) {
      const refusal = this.#inbox.post.reply(this.#link, reply, this.#route);
      if (!refusal) this.#sent(reply);
      return refusal;
    }
    const bytes = reply.payload.size + OVERHEAD_BYTES;
    if (!outbox.hasRoom(this.#account, bytes)) return outbox.refusal(this.#route, this.#account);
    outbox.add(this.#account, bytes);
    this.#backlog.push(reply);
    return undefined;
  }

  pulled(values: number, bytes: number): void {
    const { outbox, peers } = this.#inbox.post.router;
    this.#valuesAhead -= values;
    this.#bytesAhead -= bytes;
    while (this.hasBacklog && (this.#isWindowOpen || this.#backlog.peek()!.isLast)) {
      const reply = this.#backlog.shift()!;
      // It moves from one account of the outbox to another, so it needs no new room.
      outbox.remove(this.#account, reply.payload.size + OVERHEAD_BYTES);
      peers.reply(this.#link, reply);
      this.#sent(reply);
    }
  }

  close(): void {
    if (this.#isOpen) this.#inbox.streams--;
    this.#isOpen = false;
    this.#inbox.post.router.outbox.remove(this.#account, this.#account.bytes);
  }

  get #isWindowOpen(): boolean {
    return this.#valuesAhead < STREAM_WINDOW.values && this.#bytesAhead < STREAM_WINDOW.bytes;
  }

  #sent({ isLast, payload }: Reply): void {
    this.#valuesAhead++;
    this.#bytesAhead += payload.size;
    if (isLast) this.close();
  }
}
