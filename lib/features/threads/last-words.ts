import { MessageChannel, receiveMessageOnPort, type MessagePort } from 'node:worker_threads';
import type { Core } from '../../core/plugin.js';
import { reportUnsent, takeUnsent, type Unsent } from '../../node/exit-flush.js';
import { restoreEnvelope, type Note } from './notes.js';
import type { Thread } from './thread.js';

/*
 * A thread keeps its own events for a service that is away. When the thread or the whole process exits,
 * the app's node reports them, since nothing that a thread logs at that point is ever printed.
 */

/** How long an exit waits for threads that are busy. */
const PATIENCE_MS = 500;

/** In a thread: tells the pool what is unsent, when the thread dies or the pool asks. */
export function tellUnsentAtExit(core: Core, pool: MessagePort): void {
  process.on('exit', () =>
    pool.postMessage({ kind: 'unsent', messages: takeUnsent(core) } satisfies Note),
  );
  pool.on('message', (note: Note) => {
    if (note.kind !== 'exit') return;
    note.port.postMessage(takeUnsent(core));
    Atomics.store(note.done, 0, 1);
    Atomics.notify(note.done, 0);
  });
}

/** In the pool, as the process exits. The event loop no longer turns, so this blocks for the answers. */
export function reportThreadsAtExit(app: Core, threads: readonly Thread[]): void {
  const deadline = performance.now() + PATIENCE_MS;
  const questions = threads.flatMap((thread) => {
    const { port1, port2 } = new MessageChannel();
    const done = new Int32Array(new SharedArrayBuffer(4));
    return thread.tell({ kind: 'exit', port: port2, done }) ? [{ answers: port1, done }] : [];
  });
  app.monitor.isExiting = true;
  for (const { answers, done } of questions) {
    Atomics.wait(done, 0, 0, deadline - performance.now());
    const answer = receiveMessageOnPort(answers);
    if (answer) reportUnsentOfThread(app, answer.message as Unsent[]);
    else app.log.error('A worker was too busy at exit to say whether it had messages unsent.');
  }
}

export function reportUnsentOfThread(app: Core, posted: readonly Unsent[]): void {
  const unsent = posted.map((each) => ({ ...each, envelope: restoreEnvelope(each.envelope) }));
  reportUnsent(app, 'A worker', unsent);
}
