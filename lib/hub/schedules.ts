import type { DeliveryOptions } from '../message/call-options.js';
import { Envelope, OVERHEAD_BYTES, sizeOf, type Distribution } from '../message/envelope.js';
import { amend, KinoError } from '../message/kino-error.js';
import { quoted, routeName } from '../message/route.js';
import { Account } from '../router/outbox.js';
import type { Draft, Post } from '../router/post.js';
import type { Timer } from '../runtime/clock.js';

export interface ScheduleOptions extends DeliveryOptions {
  /** When it is first sent. Default: `everyMs`. */
  delayMs?: number;
  /** Sends it again at this rate. A turn is skipped while the last message is unfinished. */
  everyMs?: number;
  /** To one handler (the default), as an event, or as a broadcast. */
  distribution?: Distribution;
}

/** A message that is scheduled. */
export interface ScheduleHandle {
  /** Sends it no more. One that has been sent is not called back. */
  cancel(): void;
}

/** A message that waits for its time, and the service that it is meant for, if it names one. */
export interface Scheduled {
  readonly envelope: Envelope;
  readonly service: string | undefined;
}

export interface ScheduleWatcher {
  added(scheduled: Scheduled): void;
  removed(serial: number): void;
}

/** Messages that wait for their time. They count against the outbox meanwhile. */
export class Schedules {
  /** Set by a worker thread, whose pool must report its timers if it dies. */
  watcher: ScheduleWatcher | undefined;
  readonly #post: Post;
  readonly #account = new Account();
  readonly #waiting = new Map<ScheduleHandle, Scheduled>();

  constructor(post: Post) {
    this.#post = post;
  }

  get size(): number {
    return this.#waiting.size;
  }

  /** Encodes the message now, so later changes to it do not count. Throws a `KinoError`. */
  add(
    draft: Draft,
    { everyMs, delayMs = everyMs!, distribution = 'unicast' }: ScheduleOptions,
  ): ScheduleHandle {
    const post = this.#post;
    const { clock, router } = post;
    const { signal, ...options } = draft.options;
    const template = post.seal(draft, Infinity);
    const bytes = sizeOf(template) + OVERHEAD_BYTES;
    const facts = { route: routeName(template.route), node: post.id };
    if (post.isClosed) throw new KinoError('CLOSED', `${post.id} has shut down.`, facts);
    if (!router.outbox.hasRoom(this.#account, bytes))
      throw amend(router.outbox.refusal(template.route, this.#account), facts);

    let due = clock.now() + delayMs;
    let timer: Timer | undefined;
    let isUnfinished = false;
    const cancel = (): void => {
      if (!this.#waiting.delete(handle)) return;
      this.watcher?.removed(template.serial);
      timer?.cancel();
      unwatch?.();
      router.outbox.remove(this.#account, bytes);
    };
    const fire = (): void => {
      // Turns that a blocked event loop has missed are not made up for.
      if (everyMs) wait((due += everyMs * Math.max(1, Math.ceil((clock.now() - due) / everyMs))));
      else cancel();
      if (isUnfinished) return void post.monitor.counters.skippedTicks++;
      isUnfinished = true;
      post.mail({
        envelope: new Envelope({
          ...template,
          serial: post.nextSerial(),
          deadline: post.deadlineIn(options.timeoutMs),
        }),
        distribution,
        options,
        sender: {
          sent: () => {},
          failed: (error, envelope, service) => post.deadLetter(error, envelope, service),
          finished: () => (isUnfinished = false),
        },
      });
    };
    // Node's timers may fire a fraction of a millisecond early.
    const wait = (until: number): void => {
      timer = clock.after(until - clock.now(), () => (clock.now() < until ? wait(until) : fire()));
    };
    const handle = { cancel };
    const unwatch = signal && post.signals.watch(signal, cancel);
    const scheduled = { envelope: template, service: options.to };
    this.#waiting.set(handle, scheduled);
    this.watcher?.added(scheduled);
    router.outbox.add(this.#account, bytes);
    if (signal?.aborted) cancel();
    else wait(due);
    return handle;
  }

  /** Nothing is stored, so what still waits at shutdown becomes a dead letter. */
  abandon(): void {
    const { id: node } = this.#post;
    for (const [handle, { envelope, service }] of this.#waiting) {
      handle.cancel();
      const message = `${node} shut down while ${quoted(envelope.route)} was scheduled.`;
      this.#post.deadLetter(
        new KinoError('CLOSED', message, { route: routeName(envelope.route), node }),
        envelope,
        service,
      );
    }
  }
}
