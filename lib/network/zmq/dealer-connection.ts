import { isIPv6 } from 'node:net';
import type { Dealer, Event } from 'zeromq';
import { describeError } from '../../runtime/log.js';
import { formatAddress, type Address } from '../address.js';
import type { Connection, ConnectionListener } from '../network.js';

import {
  fromParts,
  handshakeProblem,
  isHangUp,
  receiveAll,
  socketOptions,
  toParts,
  watch,
  type SocketSettings,
} from './sockets.js';

/**
 * libzmq must not reconnect, or one connection's queue would reach the next process on that port.
 * An interval of -1 would do that too, but it discards frames that have arrived and are not read.
 */
const NEVER_MS = 2 ** 30;

/** A send fails only when libzmq has dropped the connection, and its event says why. */
const ignore = (): void => {};

/** An outgoing connection: a DEALER, used for one attempt with each secret. */
export class DealerConnection implements Connection {
  readonly #settings: SocketSettings;
  readonly #listener: ConnectionListener;
  #socket: Dealer | undefined;
  /** Frames sent before a handshake has succeeded, which the next attempt would need again. */
  #early: Buffer[] = [];
  #framesRead = 0;
  #state: 'dialling' | 'open' | 'ending' | 'closed' = 'dialling';

  constructor(settings: SocketSettings, target: Promise<Address>, listener: ConnectionListener) {
    this.#settings = settings;
    this.#listener = listener;
    target.then((ip) => this.#connect(ip, 0)).catch((error) => this.#end(describeError(error)));
  }

  send(frame: Buffer): void {
    if (this.#state === 'closed') return;
    if (this.#state === 'dialling') this.#early.push(frame);
    this.#socket?.send(toParts(frame)).catch(ignore);
  }

  close(): void {
    if (this.#state === 'closed') return;
    if (this.#socket && this.#state !== 'open') this.#socket.linger = 0;
    this.#state = 'closed';
    this.#socket?.close();
  }

  async #connect(ip: Address, secretIndex: number): Promise<void> {
    if (this.#state === 'closed') return;
    const { zmq, keyring, timeoutMs } = this.#settings;
    const keys = keyring[secretIndex];
    const socket = (this.#socket = new zmq.library.Dealer({
      ...socketOptions(zmq, timeoutMs),
      ipv6: isIPv6(ip.host),
      reconnectInterval: NEVER_MS,
      connectTimeout: Math.ceil(timeoutMs),
      ...(keys && {
        curveServerKey: keys.server.publicKey,
        curvePublicKey: keys.client.publicKey,
        curveSecretKey: keys.client.secretKey,
      }),
    }));

    const watching = watch(socket, (event) => {
      if (this.#socket !== socket || this.#state === 'ending' || this.#state === 'closed') return;
      const problem = handshakeProblem(event, keys !== undefined);
      if (!problem) return this.#observe(event);
      if (!keyring[secretIndex + 1]) return this.#end(problem);
      socket.linger = 0;
      socket.close();
      this.#connect(ip, secretIndex + 1).catch((error) => this.#end(describeError(error)));
    });
    socket.connect(`tcp://${formatAddress(ip)}`);
    for (const frame of this.#early) socket.send(toParts(frame)).catch(ignore);
    await Promise.all([watching, receiveAll(socket, (parts) => this.#receive(fromParts(parts)))]);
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
    } else if (event.type === 'connect:retry') this.#end('nothing accepts connections there');
    else if (event.type === 'disconnect') this.#endAfterReading();
  }

  /** The event can overtake the last frames, so the end comes once two turns have brought none. */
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
