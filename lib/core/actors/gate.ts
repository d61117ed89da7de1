import { Backlog } from '../runtime/backlog.js';
import { TaskQueue, type Scheduler, type Task } from './scheduler.js';

/** Something that a task may have to wait at. */
export interface Admitter {
  /** Starts the task when it has a slot. It must call `leave` when it is done. */
  enter(task: Task): void;
  leave(): void;
  /** Takes a task that is still waiting out of the queue. */
  withdraw(task: Task): void;
}

/** Lets a limited number of tasks run at a time, in the order that they came. */
export class Gate implements Admitter, Task {
  /** Bounded by the credit of the channels that feed it. Most gates of keys never have a task that waits. */
  #waiting: Backlog<Task> | undefined;
  #queue: TaskQueue | undefined;
  #running = 0;

  constructor(
    private readonly limit: number,
    private readonly scheduler: Scheduler,
  ) {}

  get isIdle(): boolean {
    return this.#running === 0 && !this.#waiting?.size;
  }

  enter(task: Task): void {
    if (this.#running < this.limit && !this.#waiting?.size) return this.#admit(task);
    (this.#waiting ??= new Backlog()).push(task);
    this.start();
  }

  leave(): void {
    this.#running--;
    // Through the scheduler, so that a long queue does not become a deep stack.
    if (this.#waiting?.size) this.scheduler.add((this.#queue ??= new TaskQueue()), this);
  }

  withdraw(task: Task): void {
    this.#waiting?.drop(task);
  }

  /** Starts the task that has waited longest, if there is room. */
  start(): void {
    if (this.#running < this.limit && this.#waiting?.size) this.#admit(this.#waiting.shift()!);
  }

  #admit(task: Task): void {
    this.#running++;
    task.start();
  }
}

/** A gate of one for each key that is in use. */
export class KeyGates {
  readonly #gates = new Map<string, Gate>();

  constructor(private readonly scheduler: Scheduler) {}

  get size(): number {
    return this.#gates.size;
  }

  of(key: string): Admitter {
    const use = (action: (gate: Gate) => void): void => {
      const gate = this.#gates.get(key) ?? new Gate(1, this.scheduler);
      this.#gates.set(key, gate);
      action(gate);
      if (gate.isIdle && this.#gates.get(key) === gate) this.#gates.delete(key);
    };
    return {
      enter: (task) => use((gate) => gate.enter(task)),
      leave: () => use((gate) => gate.leave()),
      withdraw: (task) => use((gate) => gate.withdraw(task)),
    };
  }
}
