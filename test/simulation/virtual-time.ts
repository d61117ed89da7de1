import { setImmediate } from 'node:timers/promises';
import type { Clock } from '../../lib/core/runtime/clock.js';

interface Event {
  readonly at: number;
  readonly order: number;
  task: (() => void) | undefined;
}

const isBefore = (a: Event, b: Event) => a.at < b.at || (a.at === b.at && a.order < b.order);

/** A clock that jumps from one event to the next. Only real promises run in between. */
export class VirtualTime implements Clock {
  #now = 0;
  #order = 0;
  /** A binary heap. */
  readonly #events: Event[] = [];
  readonly #soon: (() => void)[] = [];

  now() {
    return this.#now;
  }

  get pendingTimers() {
    return this.#events.filter(({ task }) => task).length;
  }

  after(delayMs: number, task: () => void) {
    const events = this.#events;
    const event: Event = { at: this.#now + Math.max(0, delayMs), order: this.#order++, task };
    let index = events.length;
    for (
      let parent;
      index > 0 && isBefore(event, events[(parent = (index - 1) >> 1)]);
      index = parent
    ) {
      events[index] = events[parent];
    }
    events[index] = event;
    return { cancel: () => void (event.task = undefined) };
  }

  soon(task: () => void) {
    this.#soon.push(task);
  }

  nextTurn(task: () => void) {
    this.after(0.01, task);
  }

  /** Runs for `durationMs`, or until `isDone`. Returns whether it is done. */
  async run(durationMs: number, isDone = () => false) {
    const end = this.#now + durationMs;
    for (;;) {
      do {
        await new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
        for (const task of this.#soon.splice(0)) task();
      } while (this.#soon.length > 0);
      if (isDone()) break;
      const event = this.#takeUntil(end);
      this.#now = event?.at ?? end;
      if (!event) break;
      event.task!();
    }
    // Lets the test runner's own timers and messages through.
    await setImmediate();
    return isDone();
  }

  /** For code that uses neither promises nor `soon`. */
  runSync(durationMs: number) {
    const end = this.#now + durationMs;
    for (let event; (event = this.#takeUntil(end)); event.task!()) this.#now = event.at;
    this.#now = end;
  }

  /** Runs until `promise` has settled. */
  async settle<T>(promise: Promise<T>, withinMs = 120_000) {
    let isSettled = false;
    const note = () => (isSettled = true);
    promise.then(note, note);
    if (await this.run(withinMs, () => isSettled)) return promise;
    throw new Error(`Still pending after ${withinMs} ms of virtual time.`);
  }

  #takeUntil(end: number) {
    const events = this.#events;
    while (events.length > 0 && events[0].at <= end) {
      const first = events[0];
      const last = events.pop()!;
      let index = 0;
      for (let child = 1; child < events.length; index = child, child = 2 * child + 1) {
        if (child + 1 < events.length && isBefore(events[child + 1], events[child])) child++;
        if (!isBefore(events[child], last)) break;
        events[index] = events[child];
      }
      if (events.length > 0) events[index] = last;
      if (first.task) return first;
    }
    return undefined;
  }
}
