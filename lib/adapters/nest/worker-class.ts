/*
 * How a worker thread gets hold of a module that `forWorkers` was given as a class.
 *
 * A class cannot be copied to a thread, and in a bundle it has no file of its own. So the thread loads
 * the file that called `forWorkers`, and comes to the same call. There the call throws, which stops
 * the rest of the file from running: in a bundle, that is `main.ts` starting the app a second time.
 * What it throws carries a function that runs the module, and the thread's script calls that.
 */
import { isAbsolute } from 'node:path';
import { pathToFileURL } from 'node:url';
import { workerData } from 'node:worker_threads';
import type { CallSite } from '../../core/runtime/call-site.js';
import type { ThreadData, WorkersCall } from '../../features/threads/notes.js';

const RULE =
  'With a class, KinoModule.forWorkers must be called while its file loads, as in a @Module() decorator.';

/** What a thread starts with. It is text, since a bundle has no other file that could be run. */
export const CLASS_THREAD_SCRIPT = `
  const { file } = process.getBuiltinModule('node:worker_threads').workerData.workersCall;
  import(file)
    .then(
      () => Promise.reject(new Error(${JSON.stringify(RULE)})),
      (thrown) => (thrown?.runThread ? thrown.runThread() : Promise.reject(thrown)),
    )
    .catch((error) => process.nextTick(() => { throw error; }));
`;

/** How many calls each place has made, since one in a loop may have another module each time. */
const callCounts = new Map<string, number>();

/** Identifies a call of `forWorkers`. The same call gives the same result in every thread. */
export function workersCallAt(site: CallSite | undefined): WorkersCall {
  if (!site || !(site.file.startsWith('file:') || isAbsolute(site.file))) {
    throw new Error(
      "KinoModule.forWorkers cannot tell which file called it. Give it the URL of the module's file in place of the class.",
    );
  }
  const file = isAbsolute(site.file) ? pathToFileURL(site.file).href : site.file;
  const place = `${file}:${site.position}`;
  const count = (callCounts.get(place) ?? 0) + 1;
  callCounts.set(place, count);
  return { file, id: `${place}#${count}` };
}

/** Throws `runThread` to the thread's script, if this is a thread that was started for `call`. */
export function takeOverThread(call: WorkersCall, runThread: () => Promise<void>): void {
  if ((workerData as Partial<ThreadData> | null)?.workersCall?.id !== call.id) return;
  // The message is seen only if this misses the script, as when it is thrown in an async function.
  throw Object.assign(new Error(RULE), { runThread });
}
