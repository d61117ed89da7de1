import { isIPv6 } from 'node:net';
import type { Dealer, Event } from 'zeromq';
import { describeError } from '../../runtime/log.js';
import { formatAddress, type Address } from '../address.js';
import type { Connection, ConnectionListener } from '../network.js';
import type { CurveKeys } from './curve-keys.js';
import {
  fromParts,
  handshakeProblem,
  isHangUp,
  receiveAll,
  socketOptions,
  toParts,
  watch,
  type Zmq,
} from './sockets.js';

export interface SocketSettings {
  readonly zmq: Zmq;
  readonly keys: CurveKeys | undefined;
  readonly timeoutMs: number;
}

/**
 * libzmq must not reconnect, or one connection's queue would reach the next process on that port.
 * An interval of -1 would do that too, but it discards frames that have arrived and are not read.
 */
const NEVER_MS = 2 ** 30;

/** An outgoing connection: one DEALER, used for one attempt. */
export class DealerConnection implements Connection {
  readonly #settings: SocketSettings;
  readonly #listener: ConnectionListener;
  #socket: Dealer | undefined;
  /** Frames sent while the name is being resolved. */
  #early: Buffer[] = [];
  #framesRead = 0;
  #state: 'dialling' | 'open' | 'ending' | 'closed' = 'dialling';

  constructor(settings: SocketSettings, target: Promise<Address>, listener: ConnectionListener) {
    this.#settings = settings;
    this.#listener = listener;
    target.then((ip) => this.#connect(ip)).catch((error) => this.#end(describeError(error)));
  }

  send(frame: Buffer): void {
    if (this.#state === 'closed') return;
    if (this.#socket) this.#socket.send(toParts(frame)).catch(this.#fail);
    else this.#early.push(frame);
  }

  close(): void {
    if (this.#state === 'closed') return;
    if (this.#socket && this.#state !== 'open') this.#socket.linger = 0;
    this.#state = 'closed';
    this.#socket?.close();
  }

  async #connect(ip: Address): Promise<void> {
    if (this.#state === 'closed') return;
    const { zmq, keys, timeoutMs } = this.#settings;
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
    const watching = watch(socket, (event) => this.#observe(event));
    socket.connect(`tcp://${formatAddress(ip)}`);
    for (const frame of this.#early.splice(0)) this.send(frame);
    await Promise.all([watching, receiveAll(socket, (parts) => this.#receive(fromParts(parts)))]);
  }

  #receive(frame: Buffer): void {
    this.#framesRead++;
    if (isHangUp(frame)) this.#end('the connection closed');
    else if (this.#state !== 'closed') this.#listener.frame(frame);
  }

  #observe(event: Event): void {
    if (this.#state === 'ending' || this.#state === 'closed') return;
    const problem = handshakeProblem(event, this.#settings.keys !== undefined);
    if (problem) this.#end(problem);
    else if (event.type === 'handshake') this.#state = 'open';
    else if (event.type === 'connect:retry') this.#end('nothing accepts connections there');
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

  /** A send fails only when libzmq has dropped the connection, and its event says why. */
  readonly #fail = (): void => {};

  #end(reason: string): void {
    if (this.#state === 'closed') return;
    this.#state = 'ending';
    this.close();
    this.#listener.closed(reason);
  }
}
