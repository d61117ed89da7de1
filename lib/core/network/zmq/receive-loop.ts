import { once } from 'node:events';
import { MessageChannel } from 'node:worker_threads';
import type * as zeromq from 'zeromq';

/*
 * While a thousand sockets are ready, as in a loaded HTTP server, libuv polls them up to 48 times
 * before it runs a timer or an immediate, which can take seconds. So this loop never waits for either.
 */

/** After reading for this long without a pause, the loop lets other work in. */
const SLICE_MS = 5;
/** zeromq.js waits for an immediate after 512 reads without a pause, unless it is told never to wait. */
const MAX_RUN = 256;

/** Calls `receive` with each message until the socket is closed. */
export async function receiveAll(
  socket: zeromq.Socket & zeromq.Readable,
  receive: (parts: Buffer[]) => void,
): Promise<void> {
  let run = 0;
  let sliceEnd = 0;
  let isDraining = false;
  const endRun = (): void => void (run = 0);
  while (!socket.closed) {
    let parts: Buffer[];
    try {
      parts = await socket.receive();
    } catch (error) {
      // Closing rejects the pending receive, with EAGAIN or ENOTSOCK.
      if (socket.closed) return;
      if (!isDraining || Object(error).code !== 'EAGAIN') throw error;
      isDraining = false;
      socket.receiveTimeout = -1;
      continue;
    }
    receive(parts);
    const now = performance.now();
    if (run++ === 0) {
      sliceEnd = Math.max(sliceEnd, now + SLICE_MS);
      // A tick runs only once no promise is due, which means that the loop has paused.
      process.nextTick(endRun);
    }
    if (!isDraining && !socket.closed && (run >= MAX_RUN || now > sliceEnd)) {
      isDraining = true;
      socket.receiveTimeout = 0;
    }
    if (now <= sliceEnd) continue;
    await nextPoll();
    // The socket gets as much time as the other work took, or a busy process would never catch up.
    sliceEnd = 2 * performance.now() - now;
  }
}

/** Resolves when the event loop has polled for I/O again. A port that is reused would not wait for that. */
async function nextPoll(): Promise<void> {
  const { port1, port2 } = new MessageChannel();
  port2.postMessage(undefined);
  await once(port1, 'message');
  port1.close();
}
