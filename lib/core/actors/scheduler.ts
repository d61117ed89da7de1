import type { Clock } from '../runtime/clock.js';
import { describeError, type Log } from '../runtime/log.js';
import { Queue } from '../runtime/queue.js';

export interface Task {
  start(): void;
}

/** Tasks that start in order: one sender's messages. */
export class TaskQueue {
  readonly tasks = new Queue<Task>();
  isScheduled = false;
}

const MAX_BATCH = 256;
/** After this much work in a row, I/O and timers get a turn. */
const SLICE_MS = 5;

/**
 * Starts tasks in batches, taking turns among queues. Handlers that compute without awaiting thus
 * neither keep other senders waiting for a whole channel's worth, nor make the node look busy.
 */
export class Scheduler {
  readonly #clock: Clock;
  readonly #log: Log;
  readonly #queues = new Queue<TaskQueue>();
  /**
   * How many tasks start at once. It shrinks when batches take long. Nest runs handlers in promises,
   * so the time of a batch is known only after those have run.
   */
  #batch = 1;
  #isRunning = false;
  #batchStart = 0;
  #sliceStart = 0;

  constructor(clock: Clock, log: Log) {
    this.#log = log;
    this.#clock = clock;
  }

  add(queue: TaskQueue, task: Task, isUrgent = false): void {
    if (isUrgent) queue.tasks.unshift(task);
    else queue.tasks.push(task);
    if (!queue.isScheduled) this.#queues.push(queue);
    queue.isScheduled = true;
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
    for (let queue; left > 0 && (queue = this.#queues.shift()); left--) {
      const task = queue.tasks.shift()!;
      if (queue.tasks.length > 0) this.#queues.push(queue);
      else queue.isScheduled = false;
      try {
        task.start();
      } catch (error) {
        // Jobs contain what their handlers throw, so this is a fault in this package.
        this.#log.error(`A message could not be started: ${describeError(error)}`);
      }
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
    if (this.#queues.length === 0) this.#isRunning = false;
    else if (now - this.#sliceStart < SLICE_MS) this.#runBatch(now);
    else this.#clock.nextTurn(this.#startSlice);
  };
}
