import { Queue } from '../runtime/queue.js';
import { TaskQueue, type Scheduler, type Task } from './scheduler.js';

/** Lets a limited number of tasks run at a time, in the order that they came. */
export class Gate implements Task {
  readonly #limit: number;
  readonly #scheduler: Scheduler;
  /** Bounded by the credit of the channels that feed it. */
  readonly #waiting = new Queue<Task>();
  readonly #queue = new TaskQueue();
  #running = 0;

  constructor(limit: number, scheduler: Scheduler) {
    this.#limit = limit;
    this.#scheduler = scheduler;
  }

  get isIdle(): boolean {
    return this.#running === 0 && this.#waiting.length === 0;
  }

  /** The task must call `leave` when it is done. */
  enter(task: Task): void {
    this.#waiting.push(task);
    this.start();
  }

  leave(): void {
    this.#running--;
    // Through the scheduler, so that a long queue does not become a deep stack.
    if (this.#waiting.length > 0) this.#scheduler.add(this.#queue, this);
  }

  /** Starts the task that has waited longest, if there is room. */
  start(): void {
    if (this.#running >= this.#limit || this.#waiting.length === 0) return;
    this.#running++;
    this.#waiting.shift()!.start();
  }
}

/** A gate of one for each key that is in use. */
export class KeyGates {
  readonly #gates = new Map<string, Gate>();

  constructor(private readonly scheduler: Scheduler) {}

  get size(): number {
    return this.#gates.size;
  }

  enter(key: string, task: Task): void {
    let gate = this.#gates.get(key);
    if (!gate) this.#gates.set(key, (gate = new Gate(1, this.scheduler)));
    gate.enter(task);
  }

  leave(key: string): void {
    const gate = this.#gates.get(key)!;
    gate.leave();
    if (gate.isIdle) this.#gates.delete(key);
  }
}
