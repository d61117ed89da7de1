import { randomBytes } from 'node:crypto';
import { isIPv6 } from 'node:net';
import type { Dealer, Event } from 'zeromq';
import { describeError } from '../../runtime/log.js';
import { formatAddress, type Address } from '../address.js';
import { curveBytesOf } from '../keys.js';
import {
  NO_KEY,
  REFUSED,
  SHARED_KEY,
  type Connection,
  type ConnectionListener,
} from '../network.js';
import { z85, type CurveKeys } from './curve-keys.js';
import { requireDescriptors } from './descriptors.js';
import { probeGreeting } from './greeting-probe.js';
import { withProof } from './proof.js';
import { receiveAll } from './receive-loop.js';
import { handshakeProblem, isDroppedHandshake, watch, WATCH_DESCRIPTORS } from './socket-events.js';
import { fromParts, isHangUp, socketOptions, toParts, type SocketSettings } from './sockets.js';

/**
 * libzmq must not reconnect, or frames queued for one process would reach the next on that port.
 * An interval of -1 also turns reconnecting off, but it discards frames that have arrived and are not read.
 */
const NEVER_MS = 2 ** 30;

/** One for the socket, one for its TCP connection, and those for its events. */
const DIAL_DESCRIPTORS = 2 + WATCH_DESCRIPTORS;

/** How long an address may stay silent while the name has others. It allows for one lost packet. */
const ADDRESS_PATIENCE_MS = 1_500;

/** A send fails only when libzmq has dropped the connection, and its event says why. */
const ignore = (): void => {};

/** One way to shake hands: the key that the listener must hold, and the keys of one secret. */
interface Handshake {
  readonly key: string;
  readonly secret: CurveKeys | undefined;
}

/**
 * An outgoing connection. It tries each IP address of its target in turn, and at each address each
 * key with each secret, until a handshake succeeds. Every attempt has a new DEALER socket.
 */
export class DealerConnection implements Connection {
  /** The IP address of the latest attempt. */
  ip = '';
  peerKey: string | undefined;
  readonly #settings: SocketSettings;
  readonly #handshakes: readonly Handshake[];
  /** Until this attempt's first frame has been written: what adds the proof of this end's key to that. */
  #prove: ((frame: Buffer) => Buffer) | undefined;
  readonly #listener: ConnectionListener;
  #socket: Dealer | undefined;
  /** Frames sent before a handshake has succeeded, which the next attempt would need again. */
  #early: Buffer[] = [];
  /** Why a handshake failed, which says more than that a later address refused the connection. */
  #problem: { readonly reason: string; readonly droppedAt: Address | undefined } | undefined;
  #stopProbing: (() => void) | undefined;
  #framesRead = 0;
  #state: 'dialling' | 'open' | 'ending' | 'closed' = 'dialling';

  constructor(
    settings: SocketSettings,
    target: Promise<Address[]>,
    listener: ConnectionListener,
    keys: readonly string[],
  ) {
    const secrets = settings.keyring.length > 0 ? settings.keyring : [undefined];
    this.#settings = settings;
    this.#listener = listener;
    this.#handshakes = keys.flatMap((key) => secrets.map((secret) => ({ key, secret })));
    target.then(
      (ips) => (keys.length > 0 ? this.#attempt(ips, 0) : this.#end(NO_KEY)),
      (error) => this.#end(describeError(error)),
    );
  }

  send(frame: Buffer): void {
    if (this.#state === 'closed') return;
    if (this.#state === 'dialling') this.#early.push(frame);
    if (this.#socket) this.#write(this.#socket, frame);
  }

  close(): void {
    if (this.#state === 'closed') return;
    if (this.#socket && this.#state !== 'open') this.#socket.linger = 0;
    this.#state = 'closed';
    this.#stopProbing?.();
    this.#socket?.close();
  }

  #write(socket: Dealer, frame: Buffer): void {
    socket.send(toParts(this.#prove?.(frame) ?? frame)).catch(ignore);
    this.#prove = undefined;
  }

  /** Dials the first of `ips`, in place of any earlier attempt. */
  #attempt(ips: Address[], turn: number): void {
    if (this.#state === 'closed') return;
    if (this.#socket) this.#socket.linger = 0;
    this.#socket?.close();
    this.#socket = undefined;
    this.#connect(ips, turn).catch((error) => this.#end(describeError(error)));
  }

  async #connect(ips: Address[], turn: number): Promise<void> {
    const { zmq, credential, timeoutMs } = this.#settings;
    const { key, secret } = this.#handshakes[turn]!;
    // Another dialler could claim an id that libzmq has counted out.
    const routingId = randomBytes(16).toString('base64url');
    const peerKey = (this.peerKey = secret && key !== SHARED_KEY ? key : undefined);
    this.#prove =
      credential && peerKey ? (frame) => withProof(frame, credential, key, routingId) : undefined;
    const [ip, others] = [ips[0]!, ips.slice(1)];
    this.ip = ip.host;
    const patienceMs =
      others.length > 0 ? Math.min(ADDRESS_PATIENCE_MS, timeoutMs / (2 * ips.length)) : timeoutMs;
    requireDescriptors(DIAL_DESCRIPTORS);
    const socket = new zmq.library.Dealer({
      ...socketOptions(zmq, timeoutMs),
      ipv6: isIPv6(ip.host),
      reconnectInterval: NEVER_MS,
      connectTimeout: Math.ceil(patienceMs),
      routingId,
      ...(secret && {
        curveServerKey: peerKey ? z85(curveBytesOf(peerKey)) : secret.server.publicKey,
        curvePublicKey: secret.client.publicKey,
        curveSecretKey: secret.client.secretKey,
      }),
    });

    const watching = watch(socket, (event) => {
      if (this.#socket !== socket || this.#state === 'ending' || this.#state === 'closed') return;
      const problem = handshakeProblem(event, secret !== undefined, peerKey !== undefined);
      const isUnanswered = event.type === 'connect:retry' && this.#state === 'dialling';
      if (!problem && !isUnanswered) return this.#observe(event);
      if (problem)
        this.#problem = { reason: problem, droppedAt: isDroppedHandshake(event) ? ip : undefined };
      if (problem && this.#handshakes[turn + 1]) this.#attempt(ips, turn + 1);
      else if (others.length > 0) this.#attempt(others, 0);
      else this.#giveUp();
    });
    // Not before `watch` has succeeded, since a socket for which it throws must never be closed.
    this.#socket = socket;
    socket.connect(`tcp://${formatAddress(ip)}`);
    for (const frame of this.#early) this.#write(socket, frame);
    await Promise.all([watching, receiveAll(socket, (parts) => this.#receive(fromParts(parts)))]);
  }

  /** No attempt is left. A dropped handshake is blamed on the secret only if ZeroMQ dropped it. */
  #giveUp(): void {
    const { reason = REFUSED, droppedAt } = this.#problem ?? {};
    if (!droppedAt) return this.#end(reason);
    this.#state = 'ending';
    this.#stopProbing = probeGreeting(droppedAt, this.#settings.timeoutMs, (problem) =>
      this.#end(problem ?? reason),
    );
  }

  #receive(frame: Buffer): void {
    this.#framesRead++;
    if (isHangUp(frame)) this.#end('the connection closed');
    else if (this.#state !== 'closed') this.#listener.frame(frame);
  }

  #observe(event: Event): void {
    if (event.type === 'handshake') {
      this.#state = 'open';
      this.#early = [];
    } else if (event.type === 'disconnect') this.#endAfterReading();
  }

  /**
   * The `disconnect` event can arrive before the peer's last frames have been read. So the connection
   * ends only after two turns of the event loop in which no frame came.
   */
  #endAfterReading(): void {
    this.#state = 'ending';
    const seen = this.#framesRead;
    setImmediate(() =>
      setImmediate(() => {
        if (this.#state === 'closed') return;
        if (this.#framesRead > seen) this.#endAfterReading();
        else this.#end('the connection closed, or its other end stopped answering');
      }),
    );
  }

  #end(reason: string): void {
    if (this.#state === 'closed') return;
    this.#state = 'ending';
    this.close();
    this.#listener.closed(reason);
  }
}
