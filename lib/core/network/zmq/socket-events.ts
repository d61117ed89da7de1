import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Event, Observer, Socket } from 'zeromq';

/** libzmq passes a socket's events through a pair of sockets, and each takes a descriptor. */
export const WATCH_DESCRIPTORS = 2;

const EVENTS_PER_TURN = 32;

/**
 * Sockets for which only the writing half of that pair could be made. Their next event would block
 * one of libzmq's threads for good, and closing is an event too. So they are never used or closed,
 * and this set keeps the garbage collector from closing them.
 */
const stranded = new Set<Socket>();

/**
 * Reads a socket's events, and resolves when libzmq has finished closing it. If this throws at once,
 * the socket must be neither used nor closed. Check first that `WATCH_DESCRIPTORS` are free: then it
 * throws only if another thread takes them in between.
 *
 * About 1,000 events can wait to be read. After that, the socket's I/O thread stops until the event
 * loop reads one, and so do the heartbeats of every connection on that thread.
 */
export function watch(socket: Socket, observe: (event: Event) => void): Promise<void> {
  try {
    return readEvents(socket, socket.events, observe);
  } catch (error) {
    stranded.add(socket);
    throw error;
  }
}

async function readEvents(
  socket: Socket,
  events: Observer,
  observe: (event: Event) => void,
): Promise<void> {
  let count = 0;
  try {
    for await (const event of events) {
      observe(event);
      // A listener that has no descriptor for a new connection reports that without pause. Reading
      // a waiting event needs only a promise, so this loop would shut out all timers and I/O.
      if (++count % EVENTS_PER_TURN === 0) await nextTurn();
    }
  } catch (error) {
    if (!socket.closed) throw error;
  }
}

/** Whether the other end dropped the handshake without a reason, as anything that listens might. */
export function isDroppedHandshake(event: Event): boolean {
  return event.type === 'handshake:error:other' && codeOf(event) !== 'EAGAIN';
}

/**
 * Explains a failed handshake, and returns `undefined` for any other event. To the side that dials,
 * a wrong secret looks like any dropped handshake, so that explanation says "probably".
 */
export function handshakeProblem(
  event: Event,
  hasSecret: boolean,
  expectsKey = false,
): string | undefined {
  if (!event.type.startsWith('handshake:error')) return undefined;
  const code = codeOf(event);
  if (code === 'ERR_ZMTP_MECHANISM_MISMATCH') {
    return hasSecret
      ? 'this side has a secret and the other side has none'
      : 'the other side needs a secret and this side has none';
  }
  if (code === 'ERR_ZMTP_CRYPTOGRAPHIC' || event.type === 'handshake:error:auth') {
    return 'the two sides have different secrets';
  }
  if (code === 'EAGAIN') return 'it did not answer the handshake';
  if (expectsKey)
    return 'the handshake failed: the other side lacks the key that was expected, or the secret is wrong';
  return hasSecret
    ? 'the handshake failed, probably because the secret is wrong or the other side has none'
    : 'the handshake failed: the other side needs a secret, or is not nestjs-kino';
}

function codeOf(event: Event): string | undefined {
  return 'error' in event ? (event.error as { code?: string }).code : undefined;
}
