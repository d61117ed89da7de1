import { Account } from '../link/outbox.js';
import type { SendOptions, DeliveryOptions } from '../message/call-options.js';
import {
  Envelope,
  OVERHEAD_BYTES,
  sizeOf,
  type Distribution,
  type Message,
} from '../message/envelope.js';
import { amend, KinoError } from '../message/kino-error.js';
import { quoted, routeName } from '../message/route.js';
import type { SendingParts } from '../router/publisher.js';
import type { Timer } from '../runtime/clock.js';

export interface ScheduleOptions extends DeliveryOptions, Pick<SendOptions, 'parent'> {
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

/** The seam for keeping a record of a node's timers that outlasts the node. */
export interface ScheduleObserver {
  added(scheduled: Scheduled): void;
  removed(serial: number): void;
}

/** Messages that wait for their time. They count against the outbox meanwhile. */
export class Schedules {
  observer: ScheduleObserver | undefined;
  readonly #account = new Account();
  readonly #waiting = new Map<ScheduleHandle, Scheduled>();

  constructor(private readonly parts: SendingParts) {}

  get size(): number {
    return this.#waiting.size;
  }

  /** Encodes the message now, so later changes to it do not count. Throws a `KinoError`. */
  add(
    message: Message,
    { everyMs, delayMs = everyMs!, distribution = 'unicast' }: ScheduleOptions,
  ): ScheduleHandle {
    const { nodeId, clock, router, encoder, publisher, signals, counters } = this.parts;
    // A timer must not keep its parent's job in memory.
    const { signal, parent: _, ...options } = message.options;
    const template = encoder.encode(message, Infinity);
    const bytes = sizeOf(template) + OVERHEAD_BYTES;
    const facts = { route: routeName(template.route), node: nodeId };
    if (router.closure) throw new KinoError('CLOSED', `${nodeId} has shut down.`, facts);
    if (!router.outbox.hasRoom(this.#account, bytes))
      throw amend(router.outbox.refusal(template.route, this.#account), facts);

    let due = clock.now() + delayMs;
    let timer: Timer | undefined;
    let isUnfinished = false;
    const cancel = (): void => {
      if (!this.#waiting.delete(handle)) return;
      this.observer?.removed(template.serial);
      timer?.cancel();
      unwatch?.();
      router.outbox.remove(this.#account, bytes);
    };
    const fire = (): void => {
      // If a blocked event loop has missed several periods, the message is still sent only once.
      if (everyMs) wait((due += everyMs * Math.max(1, Math.ceil((clock.now() - due) / everyMs))));
      else cancel();
      if (isUnfinished) return void counters.skippedTicks++;
      isUnfinished = true;
      publisher.publish({
        envelope: new Envelope({
          ...template,
          serial: encoder.nextSerial(),
          deadline: encoder.deadlineIn(options.timeoutMs),
        }),
        distribution,
        options,
        observer: { finished: () => (isUnfinished = false) },
      });
    };
    // Node's timers may fire a fraction of a millisecond early.
    const wait = (until: number): void => {
      timer = clock.after(until - clock.now(), () => (clock.now() < until ? wait(until) : fire()));
    };
    const handle = { cancel };
    const unwatch = signal && signals.watch(signal, cancel);
    const scheduled = { envelope: template, service: options.to };
    this.#waiting.set(handle, scheduled);
    this.observer?.added(scheduled);
    router.outbox.add(this.#account, bytes);
    if (signal?.aborted) cancel();
    else wait(due);
    return handle;
  }

  /** Nothing is stored, so what still waits at shutdown becomes a dead letter. */
  abandon(): void {
    const { nodeId: node, deadLetters } = this.parts;
    for (const [handle, { envelope, service }] of this.#waiting) {
      handle.cancel();
      const message = `${node} shut down while ${quoted(envelope.route)} was scheduled.`;
      deadLetters.report(
        new KinoError('CLOSED', message, { route: routeName(envelope.route), node }),
        envelope,
        service,
      );
    }
  }
}
