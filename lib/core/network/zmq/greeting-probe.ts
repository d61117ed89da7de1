import { connect } from 'node:net';
import { describeError } from '../../runtime/log.js';
import type { Address } from '../address.js';
import { REFUSED } from '../network.js';

/** The first bytes that each end of a ZeroMQ connection sends, with or without a secret. */
const SIGNATURE = Buffer.of(0xff, 0, 0, 0, 0, 0, 0, 0, 1, 0x7f);

const HANGS_UP = 'it accepts connections and closes them, as a proxy does with nothing behind it';

/**
 * Finds out whether ZeroMQ listens at an address. A listener that has another secret drops the
 * handshake, and so does a proxy with nothing behind it, and libzmq reports both alike. Only the
 * listener sends its signature first.
 *
 * `done` gets `undefined` for ZeroMQ, and else what is there. The returned function stops the probe.
 */
export function probeGreeting(
  address: Address,
  timeoutMs: number,
  done: (problem: string | undefined) => void,
): () => void {
  const socket = connect({ ...address, timeout: timeoutMs });
  let isOver = false;
  const stop = (): void => {
    isOver = true;
    socket.destroy();
  };
  const end = (problem: string | undefined): void => {
    if (isOver) return;
    stop();
    done(problem);
  };
  socket
    .on('data', (bytes: Buffer) =>
      end(bytes[0] === SIGNATURE[0] ? undefined : 'what answers there is not nestjs-kino'),
    )
    .on('timeout', () => end('it did not answer the handshake'))
    .on('error', (error) => end(problemOf(error)))
    .on('close', () => end(HANGS_UP))
    .write(SIGNATURE);
  return stop;
}

function problemOf(error: NodeJS.ErrnoException): string {
  if (error.code === 'ECONNREFUSED') return REFUSED;
  return error.code === 'ECONNRESET' || error.code === 'EPIPE' ? HANGS_UP : describeError(error);
}
