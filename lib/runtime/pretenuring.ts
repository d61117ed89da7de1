import { setFlagsFromString } from 'node:v8';

/** Well below the thousands of calls in flight that mislead V8. */
export const BURST_CALLS = 1_000;

let isStopped = false;

/**
 * When most objects from one line of code outlive a garbage collection, V8 makes all later ones from
 * that line in its old space. A burst of calls makes it decide so for the short-lived objects of RxJS
 * and of the app, and the process then stays at 60% of its rate. So at the first burst V8 is told to
 * make no more such decisions, as `node --no-allocation-site-pretenuring` does from the start.
 */
export function stopPretenuring(): void {
  if (!isStopped) setFlagsFromString('--no-allocation-site-pretenuring');
  isStopped = true;
}
