import { Worker } from 'node:worker_threads';
import type { Timer } from '../../core/runtime/clock.js';
import { describeError } from '../../core/runtime/log.js';
import type { Runtime } from '../../core/runtime/runtime.js';
import { backoffMs } from '../../core/runtime/wait.js';
import type { Note, ThreadData } from './notes.js';

const SLOW_START_MS = 10_000;
const RESTART = { firstMs: 100, maxMs: 10_000 };

/** What a worker starts with: the path of a file, or source text. */
export type ThreadEntry = { readonly path: string } | { readonly script: string };

export interface ThreadParts {
  readonly entry: ThreadEntry;
  readonly data: ThreadData;
  readonly runtime: Runtime;
  started(): void;
  heard(note: Note): void;
  ended(hadStarted: boolean): void;
}

/** One place in a pool, and whichever worker fills it: one that dies is replaced. */
export class Thread {
  #worker: Worker | undefined;
  #exited: Promise<unknown> | undefined;
  #failures = 0;
  #restart: Timer | undefined;
  #isClosed = false;

  constructor(private readonly parts: ThreadParts) {}

  /** Resolves when the worker has bootstrapped. A first one that cannot is not replaced. */
  start(): Promise<void> {
    const { entry, data, runtime, started, heard, ended } = this.parts;
    // The app's files may read the command line as they load, and must come to the same result here.
    const options = { workerData: data, argv: process.argv.slice(2) };
    const worker = (this.#worker =
      'path' in entry
        ? new Worker(entry.path, options)
        : new Worker(entry.script, { ...options, eval: true }));
    let cause: unknown;
    let readySince: number | undefined;
    this.#exited = new Promise((resolve) => worker.once('exit', resolve));
    const reminder = runtime.clock.after(SLOW_START_MS, () =>
      runtime.log.warn(
        `A worker for ${data.module} is still starting. Does one of its hooks hang?`,
      ),
    );
    started();
    return new Promise((resolve, reject) => {
      worker.on('error', (error) => (cause = error));
      worker.on('message', (note: Note) => {
        heard(note);
        if (note.kind !== 'routes') return;
        reminder.cancel();
        readySince ??= runtime.clock.now();
        resolve();
      });
      worker.once('exit', (code) => {
        this.#worker = undefined;
        reminder.cancel();
        ended(readySince !== undefined);
        const reason = cause === undefined ? `it exited with code ${code}` : describeError(cause);
        if (readySince === undefined) {
          reject(new Error(`A worker for ${data.module} could not start: ${reason}`, { cause }));
        } else {
          if (runtime.clock.now() - readySince > RESTART.maxMs) this.#failures = 0;
          this.#restartLater(`A worker for ${data.module} died: ${reason}`);
        }
      });
    });
  }

  /** Returns false if the place is empty at the moment. */
  tell(note: Note): boolean {
    const ports = 'port' in note ? [note.port] : [];
    if (this.#worker) this.#worker.postMessage(note, ports);
    else ports[0]?.close();
    return this.#worker !== undefined;
  }

  /** Lets the worker's app shut down, and ends it by force if that takes longer than `withinMs`. */
  async close(withinMs: number): Promise<void> {
    this.#isClosed = true;
    this.#restart?.cancel();
    this.tell({ kind: 'close' });
    const force = this.parts.runtime.clock.after(withinMs, () => void this.#worker?.terminate());
    await this.#exited;
    force.cancel();
  }

  #restartLater(why: string): void {
    if (this.#isClosed) return;
    const { clock, log, random } = this.parts.runtime;
    const waitMs = Math.round(backoffMs(this.#failures++, RESTART, random));
    log.error(`${why}. Restarting it in ${waitMs} ms.`);
    this.#restart = clock.after(waitMs, () => {
      this.start().catch((error) => this.#restartLater(describeError(error)));
    });
  }
}
