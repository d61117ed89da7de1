import { performance } from 'node:perf_hooks';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type * as zeromq from 'zeromq';
import type { Log } from '../../runtime/log.js';
import type { CurveKeys } from './curve-keys.js';

export interface Zmq {
  readonly library: typeof zeromq;
  readonly context: zeromq.Context;
}

export interface SocketSettings {
  readonly zmq: Zmq;
  /** The keys of each secret, the current one first. */
  readonly keyring: readonly CurveKeys[];
  readonly timeoutMs: number;
  readonly log: Log;
}

/** The one-byte message that ends a connection. No frame starts with a zero. */
export const HANG_UP = Buffer.of(0);

/** libzmq counts only whole parts as signs of life, so one huge part would look like silence. */
const PART_BYTES = 256 * 1024;
const CURVE_HEADROOM_BYTES = 64;
const LINGER_MS = 500;
const SLICE_MS = 5;

let loading: Promise<Zmq> | undefined;

/**
 * Loads the addon on first use, so that a network of one never does. A context cannot be closed,
 * so the process has one; it is private, so that its ZAP handler judges no socket of the app's.
 */
export function loadZmq(): Promise<Zmq> {
  return (loading ??= import('zeromq').then((library) => ({
    library,
    context: new library.Context({ maxSockets: 65_535, blocky: false }),
  })));
}

export function socketOptions({ context }: Zmq, timeoutMs: number) {
  return {
    context,
    linger: LINGER_MS,
    // With no timeout a send completes inside the call, so sends need no queue of their own.
    sendTimeout: 0,
    // Credit bounds the queues. A high-water mark that is reached kills a connection that has
    // heartbeats, or aborts the process (libzmq #3937).
    sendHighWaterMark: 0,
    receiveHighWaterMark: 0,
    maxMessageSize: PART_BYTES + CURVE_HEADROOM_BYTES,
    // libzmq's own thread answers heartbeats, so they tell a dead process from a busy one.
    heartbeatInterval: Math.ceil(timeoutMs * 0.2),
    heartbeatTimeout: Math.ceil(timeoutMs * 0.7),
    handshakeInterval: Math.ceil(timeoutMs),
  };
}

export function toParts(frame: Buffer): Buffer[] {
  if (frame.length <= PART_BYTES) return [frame];
  return Array.from({ length: Math.ceil(frame.length / PART_BYTES) }, (_, index) =>
    frame.subarray(index * PART_BYTES, (index + 1) * PART_BYTES),
  );
}

export function fromParts(parts: Buffer[]): Buffer {
  return parts.length === 1 ? parts[0]! : Buffer.concat(parts);
}

export function isHangUp(frame: Buffer): boolean {
  return frame[0] === HANG_UP[0];
}

/**
 * Calls `receive` with each message until the socket is closed. While messages are waiting, the
 * loop runs on promises alone, so it lets timers and other sockets in every few milliseconds.
 */
export async function receiveAll(
  socket: zeromq.Socket & zeromq.Readable,
  receive: (parts: Buffer[]) => void,
): Promise<void> {
  let sliceEnd = 0;
  while (!socket.closed) {
    let parts: Buffer[];
    try {
      parts = await socket.receive();
    } catch (error) {
      // Closing rejects the pending receive, with EAGAIN or ENOTSOCK.
      if (socket.closed) return;
      throw error;
    }
    receive(parts);
    const now = performance.now();
    if (now > sliceEnd + SLICE_MS) sliceEnd = now + SLICE_MS;
    else if (now > sliceEnd) await nextTurn();
  }
}

/** Reads a socket's events until it closes. Left unread, they would freeze the whole context. */
export async function watch(
  socket: zeromq.Socket,
  observe: (event: zeromq.Event) => void,
): Promise<void> {
  try {
    for await (const event of socket.events) observe(event);
  } catch (error) {
    if (!socket.closed) throw error;
  }
}

/** What a failed handshake says about the secret. A wrong one looks like any dropped handshake. */
export function handshakeProblem(event: zeromq.Event, hasSecret: boolean): string | undefined {
  if (!event.type.startsWith('handshake:error')) return undefined;
  const code = 'error' in event ? (event.error as { code?: string }).code : undefined;
  if (code === 'ERR_ZMTP_MECHANISM_MISMATCH') {
    return hasSecret
      ? 'this side has a secret and the other side has none'
      : 'the other side needs a secret and this side has none';
  }
  if (code === 'ERR_ZMTP_CRYPTOGRAPHIC' || event.type === 'handshake:error:auth') {
    return 'the two sides have different secrets';
  }
  if (code === 'EAGAIN') return 'it did not answer the handshake';
  return hasSecret
    ? 'the handshake failed, probably because the secret is wrong or the other side has none'
    : 'the handshake failed: the other side needs a secret, or is not nestjs-kino';
}
