import { isIPv6 } from 'node:net';
import type { Router } from 'zeromq';
import type { Log } from '../../runtime/log.js';
import { formatAddress, type Address } from '../address.js';
import type { Accept, ConnectionListener, Listener } from '../network.js';
import type { CurveKeys } from './curve-keys.js';
import {
  fromParts,
  handshakeProblem,
  HANG_UP,
  isHangUp,
  receiveAll,
  socketOptions,
  toParts,
  watch,
  type Zmq,
} from './sockets.js';
import { admitOnly } from './zap.js';
import { setDisconnectMessage } from './zmq-internals.js';

interface RouterSettings {
  readonly zmq: Zmq;
  readonly keys: CurveKeys | undefined;
  readonly timeoutMs: number;
  /** Where refused connections are reported. */
  readonly log: Log | undefined;
}

/** Binds a ROUTER to an IP address, and presents each peer of it as a connection. */
export async function listenOnRouter(
  { zmq, keys, timeoutMs, log }: RouterSettings,
  address: Address,
  accept: Accept,
): Promise<Listener> {
  const admission = keys && (await admitOnly(zmq, keys.client.publicKey));
  const socket = new zmq.library.Router({
    ...socketOptions(zmq, timeoutMs),
    ipv6: isIPv6(address.host),
    mandatory: true,
    backlog: 4096,
    ...(keys && {
      curveServer: true,
      curveSecretKey: keys.server.secretKey,
      zapDomain: admission!.domain,
      zapEnforceDomain: true,
    }),
  });
  // A build without draft options notices a lost peer at the next send to it instead.
  if (zmq.library.capability.draft) setDisconnectMessage(socket, HANG_UP);

  const watching = watch(socket, (event) => {
    // A port probe also ends as a failed handshake, of the kind that says nothing.
    if (event.type === 'handshake:error:other') return;
    const problem = handshakeProblem(event, keys !== undefined);
    if (problem) log?.warnSparingly('handshake', `Refused a connection: ${problem}.`);
  });
  const close = async (): Promise<void> => {
    socket.close();
    // The last event comes when libzmq has let go of the port.
    await watching;
    await admission?.end();
  };

  try {
    await socket.bind(`tcp://${formatAddress(address)}`);
  } catch (error) {
    await close();
    throw error;
  }
  const peers = new RouterPeers(socket, accept);
  void receiveAll(socket, (parts) => peers.receive(parts));
  const port = Number(socket.lastEndpoint!.split(':').at(-1));
  return { address: { host: address.host, port }, close };
}

class RouterPeers {
  readonly #socket: Router;
  readonly #accept: Accept;
  /**
   * By routing id. A ROUTER cannot drop a connection, so one that this side closed stays, without a
   * listener, until its other end has hung up too.
   */
  readonly #peers = new Map<string, ConnectionListener | null>();

  constructor(socket: Router, accept: Accept) {
    this.#socket = socket;
    this.#accept = accept;
  }

  receive(parts: Buffer[]): void {
    const routingId = parts.shift()!;
    const key = routingId.toString('latin1');
    const frame = fromParts(parts);
    if (isHangUp(frame)) return this.#end(key);
    if (!this.#peers.has(key)) this.#open(key, Buffer.from(routingId));
    this.#peers.get(key)?.frame(frame);
  }

  #open(key: string, routingId: Buffer): void {
    // Frames of that peer may still be waiting to be read, so its end waits for them.
    const unreachable = (): void => void setTimeout(() => this.#end(key), 100).unref();
    const send = (frame: Buffer): void => {
      if (this.#socket.closed || !this.#peers.get(key)) return;
      this.#socket.send([routingId, ...toParts(frame)]).catch(unreachable);
    };
    const close = (): void => {
      send(HANG_UP);
      if (this.#peers.has(key)) this.#peers.set(key, null);
    };
    this.#peers.set(key, this.#accept({ send, close }));
  }

  #end(key: string): void {
    const listener = this.#peers.get(key);
    this.#peers.delete(key);
    if (!this.#socket.closed)
      listener?.closed('the connection closed, or its other end stopped answering');
  }
}
