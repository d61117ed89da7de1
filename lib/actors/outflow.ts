import type { Link } from '../link/link.js';
import { OVERHEAD_BYTES, STREAM_WINDOW, type Reply } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { quoted } from '../message/route.js';
import { Account } from '../router/outbox.js';
import type { Timer } from '../runtime/clock.js';
import { Queue } from '../runtime/queue.js';
import type { Inbox } from './inbox.js';
import type { Job } from './job.js';

/** How often a paused producer looks whether a full outbox has room again. */
const RECHECK_MS = 10;

/**
 * The producing end of a stream. It sends a window of values ahead of the reader. A producer that
 * cannot be paused fills a backlog, which counts against the outbox.
 */
export class Outflow {
  readonly #job: Job;
  readonly #inbox: Inbox;
  readonly #link: Link;
  readonly #route: string;
  readonly #backlog = new Queue<Reply>();
  readonly #account = new Account();
  #valuesAhead = 0;
  #bytesAhead = 0;
  #isOpen = true;
  #lastSize = 0;
  #recheck: Timer | undefined;

  /** Throws `OVERLOADED` if the node has too many streams. */
  constructor(job: Job, link: Link) {
    const { inbox } = job.delivery;
    const { route } = job.envelope;
    this.#job = job;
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

  /** Whether a producer that can be paused may go on. If not, its job is advanced when it may. */
  get hasRoom(): boolean {
    if (this.hasBacklog || !this.#isWindowOpen) return false;
    const { router, clock } = this.#inbox.post;
    const unread = router.peers.accountOf(this.#link);
    if (!unread?.bytes || router.outbox.hasRoom(unread, this.#lastSize)) return true;
    this.#recheck ??= clock.after(RECHECK_MS, () => {
      this.#recheck = undefined;
      this.#job.advance();
    });
    return false;
  }

  get hasBacklog(): boolean {
    return this.#backlog.length > 0;
  }

  /** Returns the outbox's refusal, if there is one. */
  push(reply: Reply): KinoError | undefined {
    const { outbox, peers } = this.#inbox.post.router;
    const bytes = reply.payload.size + OVERHEAD_BYTES;
    const goesNow = !this.hasBacklog && (this.#isWindowOpen || reply.isLast);
    const account = (goesNow && peers.accountOf(this.#link)) || this.#account;
    // A producer that can be paused is slowed instead, and so is never more than one value over.
    const isRefused =
      !this.#job.isPausable &&
      (reply.payload.size > 0 || !reply.isLast) &&
      !outbox.hasRoom(account, bytes);
    if (isRefused) return outbox.refusal(this.#route, account);
    if (goesNow) return void this.#send(reply);
    outbox.add(this.#account, bytes);
    this.#backlog.push(reply);
    return undefined;
  }

  pulled(values: number, bytes: number): void {
    const { outbox } = this.#inbox.post.router;
    this.#valuesAhead -= values;
    this.#bytesAhead -= bytes;
    while (this.hasBacklog && (this.#isWindowOpen || this.#backlog.peek()!.isLast)) {
      const reply = this.#backlog.shift()!;
      // It moves from one account of the outbox to another, so it needs no new room.
      outbox.remove(this.#account, reply.payload.size + OVERHEAD_BYTES);
      this.#send(reply);
    }
  }

  close(): void {
    if (this.#isOpen) this.#inbox.streams--;
    this.#isOpen = false;
    this.#recheck?.cancel();
    this.#inbox.post.router.outbox.remove(this.#account, this.#account.bytes);
  }

  get #isWindowOpen(): boolean {
    return this.#valuesAhead < STREAM_WINDOW.values && this.#bytesAhead < STREAM_WINDOW.bytes;
  }

  #send(reply: Reply): void {
    const { isLast, payload } = reply;
    this.#inbox.post.router.peers.reply(this.#link, reply);
    this.#lastSize = payload.size;
    this.#valuesAhead++;
    this.#bytesAhead += payload.size;
    if (isLast) this.close();
  }
}
