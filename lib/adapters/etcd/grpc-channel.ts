import dns from 'node:dns';
import { connect, type ClientHttp2Session, type ClientHttp2Stream } from 'node:http2';
import type { IncomingHttpHeaders } from 'node:http2';
import type { LookupFunction } from 'node:net';
import { unescape } from 'node:querystring';
import type { ConnectionOptions } from 'node:tls';
import type { Clock } from '../../core/runtime/clock.js';
import { describeError } from '../../core/runtime/log.js';

/** Before each message: a byte that says whether it is compressed, and four for its length. */
const PREFIX_BYTES = 5;
const MAX_ANSWER_BYTES = 4 * 1024 * 1024;

export const GrpcStatus = {
  Cancelled: 1,
  DeadlineExceeded: 4,
  NotFound: 5,
  Unavailable: 14,
} as const;
/** The statuses that blame the server or the way to it, and not the call. */
const TROUBLES = new Set<number>([
  GrpcStatus.Cancelled,
  GrpcStatus.DeadlineExceeded,
  GrpcStatus.Unavailable,
]);

/** The server got the call and failed it. */
export class GrpcError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export interface GrpcCall {
  /** As `/package.Service/Method`. */
  readonly path: string;
  readonly message: Buffer;
  readonly token?: string | undefined;
  /** Whether the method streams. Its request then stays open until the first answer has come. */
  readonly isStream?: boolean;
}

export interface GrpcChannelParts {
  readonly url: URL;
  readonly tls: ConnectionOptions;
  readonly clock: Clock;
  readonly timeoutMs: number;
}

/**
 * gRPC calls of one message each way, to one server. etcd also has a JSON gateway, but once users
 * are enabled, that refuses every client certificate with a common name.
 */
export class GrpcChannel {
  #session: ClientHttp2Session | undefined;
  #lookups = 0;
  #isClosed = false;

  constructor(private readonly parts: GrpcChannelParts) {}

  async call({ path, message, token, isStream }: GrpcCall): Promise<Buffer> {
    const { clock, timeoutMs } = this.parts;
    const session = this.#connect();
    const stream = session.request({
      ':method': 'POST',
      ':path': path,
      'content-type': 'application/grpc',
      te: 'trailers',
      'grpc-timeout': `${timeoutMs}m`,
      ...(token && { token }),
    });
    const timer = clock.after(timeoutMs, () =>
      stream.destroy(new Error(`no answer within ${timeoutMs} ms`)),
    );
    const prefix = Buffer.alloc(PREFIX_BYTES);
    prefix.writeUInt32BE(message.length, 1);
    stream.write(Buffer.concat([prefix, message]));
    if (!isStream) stream.end();
    try {
      return await firstAnswer(stream);
    } catch (error) {
      // The connection may be dead without having closed, or lead to a server that is cut off.
      if (!isRefusal(error)) session.destroy();
      throw error;
    } finally {
      timer.cancel();
      stream.end();
    }
  }

  /** Fails the calls that are under way, and all later ones. */
  close(): void {
    this.#isClosed = true;
    this.#session?.destroy();
  }

  #connect(): ClientHttp2Session {
    if (this.#isClosed) throw new Error('the channel is closed');
    if (this.#session && !this.#session.closed && !this.#session.destroyed) return this.#session;
    const { url, tls } = this.parts;
    const options = { ...tls, lookup: this.#lookup, autoSelectFamily: true };
    // An error of the session also reaches each of its calls, which report it.
    return (this.#session = connect(url, options).on('error', () => {}));
  }

  /** Each connection starts at the next record of the name, so that one stuck server is left behind. */
  readonly #lookup: LookupFunction = (name, options, done) => {
    dns.lookup(name, { ...options, all: true }, (error, found) => {
      if (error) return done(error, []);
      const records = found.toSorted((a, b) => a.address.localeCompare(b.address));
      const first = this.#lookups++ % records.length;
      done(null, [...records.slice(first), ...records.slice(0, first)]);
    });
  };
}

/** Whether a server that is in working order turned the call down. */
export function isRefusal(error: unknown): error is GrpcError {
  return error instanceof GrpcError && !TROUBLES.has(error.status);
}

function firstAnswer(stream: ClientHttp2Stream): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    let received = Buffer.alloc(0);
    const readStatus = (headers: IncomingHttpHeaders): void => {
      const status = Number(headers['grpc-status'] ?? 0);
      if (status !== 0) reject(new GrpcError(status, unescape(String(headers['grpc-message']))));
    };
    stream.on('response', (headers) => {
      if (headers['content-type']?.startsWith('application/grpc')) readStatus(headers);
      else reject(new Error(`it does not speak gRPC (HTTP status ${headers[':status']})`));
    });
    stream.on('trailers', readStatus);
    stream.on('data', (chunk: Buffer) => {
      received = Buffer.concat([received, chunk]);
      if (received.length < PREFIX_BYTES) return;
      const end = PREFIX_BYTES + received.readUInt32BE(1);
      if (end > MAX_ANSWER_BYTES) stream.destroy(new Error('its answer is too large'));
      else if (received.length >= end) resolve(received.subarray(PREFIX_BYTES, end));
    });
    stream.on('error', (error: Error) => reject(rootCause(error)));
    stream.on('close', () => reject(new Error('the connection closed')));
  });
}

/** Node wraps the reason why a connection failed, and gives one for each address of a name. */
function rootCause(error: Error): Error {
  const cause = error.cause instanceof Error ? error.cause : error;
  if (!(cause instanceof AggregateError)) return cause;
  return new Error(cause.errors.map(describeError).join(', '));
}
