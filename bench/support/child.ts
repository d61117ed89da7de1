import { fork, type ChildProcess } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Answer, Commands, Usage } from './obey.js';

/** A program that calls `obey`, in a process of its own, so that its memory is its own too. */
export class Child<Program extends Commands> {
  /** What it has written to standard output. */
  readonly lines: string[] = [];
  readonly #process: ChildProcess;
  readonly #exited: Promise<void>;
  readonly #waiting = new Map<number, (answer: Answer) => void>();
  #lastId = 0;

  constructor(
    private readonly program: URL,
    env: NodeJS.ProcessEnv = {},
  ) {
    const child = (this.#process = fork(program, {
      env: { ...process.env, ...env },
      execArgv: ['--expose-gc'],
      stdio: ['ignore', 'pipe', 'inherit', 'ipc'],
    }));
    createInterface(child.stdout!).on('line', (line) => this.lines.push(line));
    child.on('message', (answer: Answer) => this.#answer(answer));
    this.#exited = new Promise((resolve) => {
      child.on('close', (code, signal) => {
        const error = `its process ended with ${signal ?? code}`;
        for (const id of this.#waiting.keys()) this.#answer({ id, error });
        resolve();
      });
    });
  }

  /** Runs one of its commands. A row that fails may leave the promise alone. */
  run<Name extends keyof Program & string>(
    name: Name,
    ...args: Parameters<Program[Name]>
  ): Promise<Awaited<ReturnType<Program[Name]>>> {
    return this.#order(name, args);
  }

  /** With `collect`, it collects its garbage first. */
  usage({ collect = false } = {}): Promise<Usage> {
    return this.#order('usage', [collect]);
  }

  signal(signal: NodeJS.Signals): void {
    this.#process.kill(signal);
  }

  /** Sends the signal, and waits for the process to end. */
  stop(signal: NodeJS.Signals): Promise<void> {
    this.signal(signal);
    return this.#exited;
  }

  #order(name: string, args: unknown[]): Promise<never> {
    const id = ++this.#lastId;
    const result = new Promise<never>((resolve, reject) => {
      this.#waiting.set(id, ({ value, error }) => {
        if (error === undefined) resolve(value as never);
        else reject(new Error(`${this.program} could not ${name}: ${error}`));
      });
    });
    result.catch(() => {});
    this.#process.send({ id, name, args }, (error) => {
      if (error) this.#answer({ id, error: error.message });
    });
    return result;
  }

  #answer(answer: Answer): void {
    this.#waiting.get(answer.id)?.(answer);
    this.#waiting.delete(answer.id);
  }
}
