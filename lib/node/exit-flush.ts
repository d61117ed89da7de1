import type { Envelope } from '../core/message/envelope.js';
import { KinoError } from '../core/message/kino-error.js';
import { quoted, routeName } from '../core/message/route.js';
import type { Core } from '../core/plugin.js';

/** Sends what is buffered. Returns the bytes not yet acknowledged, or `undefined` if nothing is owed. */
type Flush = () => number | undefined;

const WAIT = { leastMs: 50, mostMs: 1_000, bytesPerMs: 20_000 };

const flushes = new Set<Flush>();

/**
 * Has `flush` run if the process exits without closing its node, as a script does that calls
 * `process.exit()` right after `await emit(...)`. Returns a function that undoes this.
 */
export function flushAtExit(flush: Flush): () => void {
  if (flushes.size === 0) process.on('exit', flushAll);
  flushes.add(flush);
  return () => {
    if (flushes.delete(flush) && flushes.size === 0) process.off('exit', flushAll);
  };
}

/**
 * ZeroMQ writes from a thread of its own, which an exit would cut short. It has no way to say that it
 * is done, and no acknowledgement can be read any more, so the exit waits longer for more bytes.
 */
function flushAll(): void {
  const owed = Array.from(flushes, (flush) => flush()).filter((bytes) => bytes !== undefined);
  if (owed.length === 0) return;
  const bytes = owed.reduce((sum, each) => sum + each);
  const waitMs = Math.min(WAIT.mostMs, WAIT.leastMs + bytes / WAIT.bytesPerMs);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, waitMs);
}

/** A message that has not left its node, and the service that it is meant for, if it names one. */
export interface Unsent {
  readonly envelope: Envelope;
  readonly service: string | undefined;
}

/** The messages that an exit would lose now, but for those whose caller is lost with them. */
export function takeUnsent({ nodeId: id, service: own, router }: Core): Unsent[] {
  for (const link of router.peers.links()) link.sender.recall();
  return router.waiting
    .copies(0)
    .filter(({ envelope }) => !envelope.replyTo || envelope.hops > 0)
    .map(({ envelope, service }) => {
      const origin = envelope.origin ?? { id, service: own, serial: envelope.serial };
      return { envelope: { ...envelope, origin }, service };
    });
}

/**
 * Makes each message a dead letter. `who` has exited, as the subject of a sentence. The lines of dead
 * letters are rate-limited, so one more line gives the count for each destination.
 */
export function reportUnsent(
  { nodeId, deadLetters, log }: Core,
  who: string,
  unsent: readonly Unsent[],
): void {
  const counts = new Map<string, number>();
  for (const { envelope, service } of unsent) {
    const what = quoted(envelope.route) + (service ? ` for "${service}"` : '');
    const facts = { route: routeName(envelope.route), node: nodeId };
    const error = new KinoError('CLOSED', `${who} exited before it had sent ${what}.`, facts);
    deadLetters.report(error, envelope, service);
    counts.set(what, (counts.get(what) ?? 0) + 1);
  }
  if (counts.size === 0) return;
  const list = Array.from(counts, ([what, count]) => `${count} of ${what}`).join(', ');
  log.error(`${who} exited with messages unsent: ${list}. Await close() before you exit.`);
}
