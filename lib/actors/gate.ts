import { Queue } from '../runtime/queue.js';
import { Agenda, type Scheduler, type Task } from './scheduler.js';

/** Lets a limited number of tasks run at a time, in the order that they came. */
export class Gate implements Task {
  readonly #limit: number;
  readonly #scheduler: Scheduler;
  /** Bounded by the credit of the channels that feed it. */
  readonly #waiting = new Queue<Task>();
  readonly #agenda = new Agenda();
  #running = 0;

  constructor(limit: number, scheduler: Scheduler) {
    this.#limit = limit;
    this.#scheduler = scheduler;
  }

  /** The task must call `leave` when it is done. */
  enter(task: Task): void {
    this.#waiting.push(task);
    this.start();
  }

  leave(): void {
    this.#running--;
    // Through the scheduler, so the next task is not on this one's stack or in its async context.
    if (this.#waiting.length > 0) this.#scheduler.add(this.#agenda, this);
  }

  /** Starts the task that has waited longest, if there is room. */
  start(): void {
    if (this.#running >= this.#limit || this.#waiting.length === 0) return;
    this.#running++;
    this.#waiting.shift()!.start();
  }
}
