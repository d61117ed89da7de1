import cluster from 'node:cluster';

const closers = new Set<() => void>();

/**
 * Has `close` run when this process is a worker of `node:cluster` and is disconnected. Node closes
 * a worker's own servers then, so that it can exit, but knows nothing of ZeroMQ's sockets. It waits
 * for open HTTP requests first, so those can still make calls. Returns a function that undoes this.
 */
export function closeAtDisconnect(close: () => void): () => void {
  const { worker } = cluster;
  if (!worker) return () => {};
  if (closers.size === 0) worker.on('disconnect', closeAll);
  closers.add(close);
  return () => {
    if (closers.delete(close) && closers.size === 0) worker.off('disconnect', closeAll);
  };
}

function closeAll(): void {
  for (const close of closers) close();
}
