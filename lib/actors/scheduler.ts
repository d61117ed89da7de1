import type { Clock } from '../runtime/clock.js';
import { Queue } from '../runtime/queue.js';

export interface Task {
  start(): void;
}

/** Tasks that start in order: one sender's messages. */
export class Agenda {
  readonly tasks = new Queue<Task>();
  isScheduled = false;
}

const MAX_BATCH = 256;
/** After this much work in a row, I/O and timers get a turn. */
const SLICE_MS = 5;

/**
 * Starts tasks in batches, taking turns among agendas. Handlers that compute without awaiting thus
 * neither keep other senders waiting for a whole channel's worth, nor make the node look busy.
 */
export class Scheduler {
  readonly #clock: Clock;
  readonly #agendas = new Queue<Agenda>();
  /** Shrinks when batches take long. Their cost shows only afterwards: Nest awaits its guards. */
  #batch = 1;
  #isRunning = false;
  #batchStart = 0;
  #sliceStart = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(agenda: Agenda, task: Task, isUrgent = false): void {
    if (isUrgent) agenda.tasks.unshift(task);
    else agenda.tasks.push(task);
    if (!agenda.isScheduled) this.#agendas.push(agenda);
    agenda.isScheduled = true;
    if (this.#isRunning) return;
    this.#isRunning = true;
    // Not at once: a cancellation that is already in the socket must be read first.
    this.#clock.soon(this.#startSlice);
  }

  readonly #startSlice = (): void => {
    this.#runBatch((this.#sliceStart = this.#clock.now()));
  };

  #runBatch(now: number): void {
    this.#batchStart = now;
    let left = this.#batch;
    for (let agenda; left > 0 && (agenda = this.#agendas.shift()); left--) {
      const task = agenda.tasks.shift()!;
      if (agenda.tasks.length > 0) this.#agendas.push(agenda);
      else agenda.isScheduled = false;
      task.start();
    }
    // A batch that was not full says nothing about how long a full one would take.
    if (left > 0) this.#isRunning = false;
    else this.#clock.soon(this.#review);
  }

  readonly #review = (): void => {
    const now = this.#clock.now();
    const tookMs = now - this.#batchStart;
    const fitting = Math.floor((this.#batch * SLICE_MS) / Math.max(tookMs, 0.001));
    this.#batch = Math.max(1, Math.min(MAX_BATCH, this.#batch * 2, fitting));
    if (this.#agendas.length === 0) this.#isRunning = false;
    else if (now - this.#sliceStart < SLICE_MS) this.#runBatch(now);
    else this.#clock.nextTurn(this.#startSlice);
  };
}
