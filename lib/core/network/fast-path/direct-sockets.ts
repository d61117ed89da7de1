/** The two ends of opening a direct socket: plain TCP, or TLS 1.3 with a pre-shared key. */
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Server, type Socket } from 'node:net';
import * as tls from 'node:tls';
import { describeError, type Log } from '../../runtime/log.js';
import { Pauses } from '../../runtime/pauses.js';
import type { PortRange } from '../address.js';
import { KEY_BYTES, TICKET_BYTES, type Invitation } from './control.js';
import type { Abort, Opening } from './switching-connection.js';

/**
 * OpenSSL adds a fresh key exchange to a pre-shared key, which gives forward secrecy. No certificate
 * is trusted, so only the holder of the key can finish the handshake.
 */
const TLS: tls.SecureContextOptions = {
  minVersion: 'TLSv1.3',
  ciphers: 'TLS_AES_128_GCM_SHA256',
  ca: [],
};
/** Sockets that have shown no ticket yet, beyond one for each invitation. The oldest makes room. */
const MAX_STRANGERS = 32;

const YIELD_BYTES = 64 * 1024;

/** An error is always followed by `close`, which is where it is dealt with. */
const ignore = (): void => {};

export function connectDirectly(
  host: string,
  isSecure: boolean,
  { port, ticket, key }: Invitation,
  opening: Opening,
): Abort {
  const pskCallback = () => ({ psk: key, identity: ticket.toString('hex') });
  const callback = (length: number): true =>
    socket.emit('data', readBuffer.subarray(0, length)) || true;
  const options = { host, port, onread: { buffer: readBuffer, callback } };
  const socket: Socket = isSecure
    ? tls.connect({ ...TLS, ...options, pskCallback, checkServerIdentity: () => undefined })
    : connect(options);
  socket.setNoDelay();
  let isOpen = false;
  socket.on('error', (error: NodeJS.ErrnoException) => {
    if (!isOpen)
      opening.failed(`its port ${port} failed with ${error.code ?? describeError(error)}`);
  });
  socket.once(isSecure ? 'secureConnect' : 'connect', () => {
    isOpen = true;
    // The other end moves as soon as it has the ticket. Node polls a new socket only from the next turn
    // of its event loop, which in a loaded process may be seconds away.
    if (!isSecure) setImmediate(() => socket.write(ticket));
    opening.opened(prepared(socket));
  });
  return () => socket.destroy();
}

function prepared(socket: Socket): Socket {
  if (socket instanceof tls.TLSSocket) yieldToWrites(socket);
  return readToTheEnd(socket);
}

/** Node ends a turn only when it has read all that has come. This socket stops reading once enough waits to be written. */
function yieldToWrites(socket: Socket): void {
  const pauses = new Pauses();
  const resume = (): void => void socket.resume();
  socket.on('data', () => {
    if (socket.isPaused()) return;
    if (pauses.isPaused) pauses.end(performance.now());
    if (socket.writableLength < YIELD_BYTES || !pauses.begin(performance.now())) return;
    socket.pause();
    setImmediate(resume);
  });
}

/**
 * A write to a peer that has died fails, and Node would then destroy the socket along with what has
 * arrived and is not read yet. So only the end of reading may end this one.
 */
function readToTheEnd(socket: Socket): Socket {
  const { _write: write, _writev: writev } = socket;
  return Object.assign(socket, {
    _write: (chunk, encoding, done) => write.call(socket, chunk, encoding, () => done()),
    _writev: (chunks, done) => writev!.call(socket, chunks, () => done()),
  } satisfies Pick<Socket, '_write' | '_writev'>);
}

/**
 * A dialler's socket reads into this, and emits `data` as any other. Node would allocate 64 KiB for each read and
 * pass it through a stream. Reads are synchronous, so every socket can use this one.
 */
const readBuffer = Buffer.allocUnsafeSlow(256 * 1024);

export interface DirectPortSettings {
  readonly host: string;
  readonly ports: PortRange;
  readonly isSecure: boolean;
  readonly log: Log;
}

/** A node's second port. It is bound at the first invitation, and admits only those who hold one. */
export class DirectPort {
  readonly #settings: DirectPortSettings;
  /** By ticket, in hex. */
  readonly #invited = new Map<string, { readonly key: Buffer; readonly opening: Opening }>();
  readonly #strangers = new Set<Socket>();
  #binding: Promise<Server> | undefined;
  #isClosed = false;

  constructor(settings: DirectPortSettings) {
    this.#settings = settings;
  }

  invite(send: (invitation: Invitation) => void, opening: Opening): Abort {
    if (this.#isClosed) {
      opening.failed('its node is closing');
      return ignore;
    }
    const [ticket, key] = [randomBytes(TICKET_BYTES), randomBytes(KEY_BYTES)];
    const name = ticket.toString('hex');
    this.#invited.set(name, { key, opening });
    (this.#binding ??= this.#bind()).then(
      (server) => {
        const { port } = server.address() as AddressInfo;
        if (this.#invited.has(name)) send({ port, ticket, key });
      },
      (error) => {
        const problem = `its port could not be bound: ${describeError(error)}`;
        const line = `Links stay on ZeroMQ, since ${problem.replace('its', "the fast path's")}. See the option "fastPath".`;
        this.#binding = undefined;
        this.#settings.log.warnSparingly('fast path', line);
        opening.failed(problem);
      },
    );
    return () => this.#withdraw(name);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    for (const name of this.#invited.keys()) this.#withdraw(name);
    (await this.#binding?.catch(ignore))?.close();
  }

  async #bind(): Promise<Server> {
    const { host, ports } = this.#settings;
    for (let port = ports.first; ; port++) {
      const server = createServer({ noDelay: true }, (socket) => this.#examine(socket));
      try {
        // Without `exclusive`, the workers of a `node:cluster` would share one port.
        await once(server.listen({ host, port, exclusive: true }), 'listening');
        // From here on an error is one socket that could not be accepted, as for lack of descriptors.
        return server.on('error', ignore).unref();
      } catch (error) {
        const isTaken = (error as NodeJS.ErrnoException).code === 'EADDRINUSE';
        if (!isTaken || port >= ports.last) throw error;
      }
    }
  }

  #examine(socket: Socket): void {
    socket.on('error', ignore);
    if (this.#invited.size === 0) return void socket.destroy();
    const strangers = this.#strangers;
    const [oldest] = strangers;
    if (oldest && strangers.size >= MAX_STRANGERS + this.#invited.size) this.#dismiss(oldest);
    strangers.add(socket.on('close', () => strangers.delete(socket)));
    const admit = (name: string, proven: Socket): void => {
      const invited = this.#invited.get(name);
      if (!invited) return this.#dismiss(socket);
      strangers.delete(socket);
      this.#withdraw(name);
      invited.opening.opened(prepared(proven));
    };
    if (this.#settings.isSecure) this.#shakeHands(socket, admit);
    else readTicket(socket, (ticket) => admit(ticket.toString('hex'), socket));
  }

  /** A server of its own for each socket is how the handshake's ticket is tied to its outcome. */
  #shakeHands(socket: Socket, admit: (name: string, proven: Socket) => void): void {
    let name = '';
    const pskCallback = (_: unknown, identity: string): Buffer | null =>
      this.#invited.get((name = identity))?.key ?? null;
    tls
      .createServer({ ...TLS, pskCallback }, (secure) => admit(name, secure.on('error', ignore)))
      .on('tlsClientError', () => this.#dismiss(socket))
      .emit('connection', socket);
  }

  /** With no invitation open, nobody has any business at the port. */
  #withdraw(name: string): void {
    this.#invited.delete(name);
    if (this.#invited.size === 0) for (const socket of this.#strangers) this.#dismiss(socket);
  }

  #dismiss(socket: Socket): void {
    this.#strangers.delete(socket);
    socket.destroy();
  }
}

function readTicket(socket: Socket, take: (ticket: Buffer) => void): void {
  const read = (): void => {
    const ticket: Buffer | null = socket.read(TICKET_BYTES);
    if (!ticket) return;
    socket.off('readable', read);
    take(ticket);
  };
  socket.on('readable', read);
}
