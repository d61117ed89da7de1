import { isMainThread } from 'node:worker_threads';
import type * as zeromq from 'zeromq';
import type { Log } from '../../runtime/log.js';
import type { Credential } from '../credential.js';
import type { CurveKeys } from './curve-keys.js';
import { requireDescriptors } from './descriptors.js';

export interface Zmq {
  readonly library: typeof zeromq;
  readonly context: zeromq.Context;
}

export interface SocketSettings {
  readonly zmq: Zmq;
  /** The keys of each secret, the current one first. */
  readonly keyring: readonly CurveKeys[];
  readonly credential: Credential | undefined;
  readonly keepsSharedKey: boolean;
  readonly timeoutMs: number;
  readonly log: Log;
  readonly reportsHandshakes: boolean;
}

/** The one-byte message that ends a connection. No frame starts with a zero. */
export const HANG_UP = Buffer.of(0);

/**
 * A large frame is sent in parts of this size. libzmq counts only a whole part as a sign of life, so
 * on a slow network one huge part would look like silence, and the connection would be dropped.
 */
const PART_BYTES = 256 * 1024;
const CURVE_HEADROOM_BYTES = 64;
const LINGER_MS = 500;

/** Enough to load the addon and start its threads, with some to spare. */
const START_DESCRIPTORS = 16;

/**
 * The context's two I/O threads, as values of a socket's `affinity`. A listener whose events are
 * read can stop its thread (see `watch`), so it is kept away from all other sockets.
 */
export const IO_THREAD = { shared: 0b01, watchedListeners: 0b10 };

let loading: Promise<Zmq> | undefined;

/**
 * Loads the addon on first use, so that an app without a rendezvous never does. A context cannot be
 * closed, so all nodes of the process share one. It is not zeromq's default context, because the
 * check of keys in zap.ts would then also apply to sockets that the app opens itself.
 */
export function loadZmq(): Promise<Zmq> {
  return (loading ??= load().catch((error) => {
    loading = undefined;
    throw error;
  }));
}

async function load(): Promise<Zmq> {
  // The addon aborts the process if a thread is terminated while it waits for a message, or during
  // any call into it (zeromq.js #411). A thread gets no notice of that, so it cannot close first.
  if (!isMainThread) {
    throw new Error(
      'A client or server with "rendezvous" cannot run in a worker thread, because zeromq aborts ' +
        'the whole process when such a thread ends. In a module of KinoModule.forWorkers, inject ' +
        "ClientKino, which sends through the app's node. Otherwise use the main thread or a child " +
        "process (in Vitest, pool: 'forks').",
    );
  }
  requireDescriptors(START_DESCRIPTORS);
  const library = await import('zeromq');
  requireDescriptors(START_DESCRIPTORS);
  const context = new library.Context({ maxSockets: 65_535, ioThreads: 2, blocky: false });
  // The first socket starts libzmq's threads, which abort the process if descriptors are short.
  new library.Dealer({ context }).close();
  return { library, context };
}

export function socketOptions({ context }: Zmq, timeoutMs: number) {
  return {
    context,
    affinity: IO_THREAD.shared,
    linger: LINGER_MS,
    // With no timeout a send completes inside the call, so sends need no queue of their own.
    sendTimeout: 0,
    // The queues have no limit here, since the link's flow control bounds them. With heartbeats on,
    // a full queue would drop a healthy connection, or abort the process (libzmq #3937).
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
