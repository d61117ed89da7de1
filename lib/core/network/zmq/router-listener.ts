import { isIPv6 } from 'node:net';
import type { Event, Router } from 'zeromq';
import type { Log } from '../../runtime/log.js';
import { formatAddress, type Address } from '../address.js';
import type { Accept, ConnectionListener, Listener } from '../network.js';
import { hasDescriptors, requireDescriptors } from './descriptors.js';
import { readProof } from './proof.js';
import { receiveAll } from './receive-loop.js';
import { handshakeProblem, watch } from './socket-events.js';
import {
  fromParts,
  IO_THREAD,
  HANG_UP,
  isHangUp,
  socketOptions,
  toParts,
  type Zmq,
} from './sockets.js';
import { admitOnly } from './zap.js';
import { setDisconnectMessage } from './zmq-internals.js';

/** What one ROUTER listens with, and whom it admits. Keys for CURVE are in Z85. */
export interface RouterKeys {
  readonly secretKey: string;
  readonly clientKeys: readonly string[];
  /** The public key of the credential that `secretKey` is from. Only then can a dialler prove its own. */
  readonly ownKey?: string;
}

interface RouterSettings {
  readonly zmq: Zmq;
  readonly keys: RouterKeys | undefined;
  readonly timeoutMs: number;
  /** Where refused connections are reported. */
  readonly log: Log;
  /** Whether failed handshakes are reported too. See `HostSettings`. */
  readonly reportsHandshakes: boolean;
}

/** A listener takes up to four. The rest allow for those that other threads open meanwhile. */
const LISTEN_DESCRIPTORS = 8;

/** Binds a ROUTER to an IP address, and presents each peer of it as a connection. */
export async function listenOnRouter(
  settings: RouterSettings,
  address: Address,
  accept: Accept,
): Promise<Listener> {
  const { zmq, keys, log, reportsHandshakes } = settings;
  const refused = (problem: string): void =>
    log.warnSparingly('handshake', `Refused a connection: ${problem}.`);
  const admission =
    keys &&
    (await admitOnly(zmq, keys.clientKeys, () => refused('the two sides have different secrets')));
  const observe = (event: Event): void => {
    // A port probe ends with the first of these, and the admission above reports the second.
    if (event.type === 'handshake:error:other' || event.type === 'handshake:error:auth') return;
    const problem = handshakeProblem(event, keys !== undefined);
    if (problem) refused(problem);
  };

  let socket: Router;
  let watching: Promise<void> | undefined;
  try {
    requireDescriptors(LISTEN_DESCRIPTORS);
    socket = createRouter(settings, address, admission?.domain);
    if (reportsHandshakes) watching = watch(socket, observe);
  } catch (error) {
    await admission?.end();
    throw error;
  }
  const close = async (): Promise<void> => {
    // Only a socket's last event says that libzmq has sent what was queued and let go of the port.
    if (!socket.closed && hasDescriptors(LISTEN_DESCRIPTORS)) watching ??= watch(socket, () => {});
    socket.close();
    await watching;
    await admission?.end();
  };

  try {
    await socket.bind(`tcp://${formatAddress(address)}`);
  } catch (error) {
    await close();
    throw error;
  }
  const peers = new RouterPeers(socket, accept, keys?.ownKey);
  void receiveAll(socket, (parts) => peers.receive(parts));
  const port = Number(socket.lastEndpoint!.split(':').at(-1));
  return { address: { host: address.host, port }, close };
}

function createRouter(
  { zmq, keys, timeoutMs, reportsHandshakes }: RouterSettings,
  address: Address,
  zapDomain: string | undefined,
): Router {
  const socket = new zmq.library.Router({
    ...socketOptions(zmq, timeoutMs),
    ...(reportsHandshakes && { affinity: IO_THREAD.watchedListeners }),
    ipv6: isIPv6(address.host),
    mandatory: true,
    backlog: 4096,
    ...(keys && {
      curveServer: true,
      curveSecretKey: keys.secretKey,
      zapDomain,
      zapEnforceDomain: true,
    }),
  });
  // If libzmq was built without its draft options, a lost peer is noticed at the next send to it.
  if (zmq.library.capability.draft) setDisconnectMessage(socket, HANG_UP);
  return socket;
}

class RouterPeers {
  readonly #socket: Router;
  readonly #accept: Accept;
  /**
   * By routing id. A ROUTER cannot drop a connection, so one that this side closed stays, without a
   * listener, until its other end has hung up too.
   */
  readonly #peers = new Map<string, ConnectionListener | null>();

  constructor(
    socket: Router,
    accept: Accept,
    private readonly ownKey: string | undefined,
  ) {
    this.#socket = socket;
    this.#accept = accept;
  }

  receive(parts: Buffer[]): void {
    const routingId = parts.shift()!;
    const key = routingId.toString('latin1');
    const frame = fromParts(parts);
    if (isHangUp(frame)) return this.#end(key);
    if (this.#peers.has(key)) return this.#peers.get(key)?.frame(frame);
    const first = this.ownKey ? readProof(frame, this.ownKey, routingId) : undefined;
    this.#open(key, Buffer.from(routingId), first?.peerKey);
    this.#peers.get(key)?.frame(first?.frame ?? frame);
  }

  #open(key: string, routingId: Buffer, peerKey: string | undefined): void {
    // A send fails when the peer has gone. Its last frames may not have been read yet, so the
    // connection is reported as closed a little later.
    const unreachable = (): void => void setTimeout(() => this.#end(key), 100).unref();
    const send = (frame: Buffer): void => {
      if (this.#socket.closed || !this.#peers.get(key)) return;
      this.#socket.send([routingId, ...toParts(frame)]).catch(unreachable);
    };
    const close = (): void => {
      send(HANG_UP);
      if (this.#peers.has(key)) this.#peers.set(key, null);
    };
    this.#peers.set(key, this.#accept({ send, close, peerKey }));
  }

  #end(key: string): void {
    const listener = this.#peers.get(key);
    this.#peers.delete(key);
    if (!this.#socket.closed)
      listener?.closed('the connection closed, or its other end stopped answering');
  }
}
