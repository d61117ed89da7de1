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
