import type { MessagePort } from 'node:worker_threads';
import type { CallMeter } from '../../core/monitoring/call-meter.js';
import type { Note } from './notes.js';

/**
 * Has the app's node count the failures that only this thread sees, such as a call that finds no route.
 * A request that leaves the thread is counted by the relay that passes it on, so it is left out here.
 */
export function countThroughPool(meter: CallMeter, pool: MessagePort): void {
  meter.redirect = (ending, isSentRequest) => {
    if (!isSentRequest) pool.postMessage({ kind: 'failed', ending } satisfies Note);
  };
  pool.on('message', (note: Note) => {
    if (note.kind === 'count') meter.countUntil(meter.clock.now() + note.forMs);
  });
}
