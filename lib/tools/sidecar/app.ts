import * as http from 'node:http';
import * as https from 'node:https';
import { connect, type Socket } from 'node:net';
import { urlToHttpOptions } from 'node:url';
import { describeError } from '../../core/runtime/log.js';
import type { Token } from '../token.js';
import { readBody } from './bodies.js';

const CONNECT_MS = 5_000;
const PROBE_MS = 2_000;

export interface AppSettings {
  readonly url: URL;
  readonly healthPath: string | undefined;
  readonly token: Token;
  readonly maxBodyBytes: number;
}

/** An answer. It has no `body` if that is too large. */
export interface Answer {
  readonly status: number;
  readonly headers: http.IncomingHttpHeaders;
  readonly body: Buffer | undefined;
}

/** `unread` means that the app cannot have had the whole request. After `cut`, it may have acted on it. */
export type Exchange = Answer | 'unread' | 'cut';

/** An app that `isSilent` has not answered in time, and may only be busy. */
export type Health =
  | { readonly isUp: true }
  | { readonly isUp: false; readonly isSilent: boolean; readonly problem: string };

export const REFUSES_TOKEN = 'it answers 401, so it does not take KINO_APP_TOKEN';

/** Throws unless the text is the address of an HTTP server. */
export function appUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url && /^https?:$/.test(url.protocol) && !url.username && !url.search && !url.hash)
    return url;
  throw new Error('--app takes an address such as http://127.0.0.1:8000, with no user or query.');
}

/** The foreign service, as an HTTP client sees it. It asks only for the paths that were configured. */
export class App {
  /** The requests that it has been sent and has not answered. */
  inFlight = 0;
  /** When it last answered anything, as `performance.now()` counts. */
  heardAt = 0;
  readonly #settings: AppSettings;
  readonly #client: typeof http | typeof https;
  readonly #target: http.RequestOptions;
  readonly #prefix: string;
  readonly #authorization: string;

  constructor(settings: AppSettings) {
    const { url, token } = (this.#settings = settings);
    const { protocol, hostname, port } = urlToHttpOptions(url);
    this.#client = protocol === 'https:' ? https : http;
    const agent = new this.#client.Agent({ keepAlive: true, noDelay: true });
    this.#target = { hostname, port: port ?? (protocol === 'https:' ? 443 : 80), agent };
    this.#prefix = url.pathname.replace(/\/$/, '');
    this.#authorization = `Bearer ${token.text}`;
  }

  /** Calls `onEnd` once, unless the request is closed first by the function that this returns. */
  post(
    path: string,
    headers: http.OutgoingHttpHeaders,
    body: string,
    onEnd: (exchange: Exchange) => void,
  ): () => void {
    headers.authorization = this.#authorization;
    headers['content-length'] = Buffer.byteLength(body);
    const request = this.#client.request({
      ...this.#target,
      method: 'POST',
      path: this.#prefix + path,
      headers,
    });
    let isOver = false;
    const end = (exchange?: Exchange): void => {
      if (isOver) return;
      isOver = true;
      this.inFlight--;
      if (typeof exchange !== 'object' || !exchange.body) request.destroy();
      if (exchange) onEnd(exchange);
    };
    this.inFlight++;
    watchDelivery(request, end);
    request.on('response', (response) => {
      this.heardAt = performance.now();
      readBody(response, this.#settings.maxBodyBytes).then(
        (bytes) => end({ status: response.statusCode!, headers: response.headers, body: bytes }),
        () => end('cut'),
      );
    });
    request.end(body);
    return () => end();
  }

  /** Asks for its health path, or else whether its port accepts. */
  probe(): Promise<Health> {
    const { healthPath } = this.#settings;
    const { hostname, port } = this.#target;
    return new Promise((resolve) => {
      const end = (problem?: string, isSilent = false): void => {
        clearTimeout(timer);
        probe.destroy();
        if (problem === undefined) this.heardAt = performance.now();
        resolve(problem === undefined ? { isUp: true } : { isUp: false, isSilent, problem });
      };
      const answered = ({ statusCode: status = 0 }: http.IncomingMessage): void =>
        end(
          status === 401
            ? REFUSES_TOKEN
            : status >= 300
              ? `${healthPath} answers ${status}`
              : undefined,
        );
      const headers = { authorization: this.#authorization };
      // On a connection of its own, since an old one says nothing of whether the app still listens.
      const probe: Socket | http.ClientRequest = healthPath
        ? this.#client.get(
            { hostname, port, agent: false, path: this.#prefix + healthPath, headers },
            answered,
          )
        : connect({ host: hostname!, port: Number(port) }, () => end());
      const timer = setTimeout(() => end('it does not answer', true), PROBE_MS);
      probe.on('error', (error: NodeJS.ErrnoException) =>
        end(`connecting to it fails with ${error.code ?? describeError(error)}`),
      );
    });
  }

  close(): void {
    (this.#target.agent as http.Agent).destroy();
  }
}

/**
 * Tells why a request got no answer. TCP shows whether the app has read it: a socket that is closed with unread
 * data, or gets some afterwards, is reset. One that has been read to its end is closed in order.
 */
function watchDelivery(
  request: http.ClientRequest,
  onFailure: (exchange: 'unread' | 'cut') => void,
): void {
  let isConnected = false;
  let isAnswering = (): boolean => false;
  /** The app may have closed just before the request came. Its reset then shows only in the next write. */
  let wasReset: Promise<boolean> | undefined;
  request.once('socket', (socket) => {
    const before = socket.bytesRead;
    isConnected = request.reusedSocket;
    isAnswering = () => socket.bytesRead > before;
    const test = (): void => {
      if (!isAnswering())
        wasReset = new Promise((resolve) =>
          socket.write('\r\n', (error) => resolve(isReset(error))),
        );
    };
    // The pool may hand out a connection that the app has closed already.
    if (socket.readableEnded || socket.destroyed) wasReset = Promise.resolve(true);
    socket.prependOnceListener('end', test);
    request.once('close', () => socket.off('end', test));
    if (isConnected) return;
    const timer = setTimeout(() => onFailure('unread'), CONNECT_MS);
    socket.once('close', () => clearTimeout(timer));
    socket.once('encrypted' in socket ? 'secureConnect' : 'connect', () => {
      isConnected = true;
      clearTimeout(timer);
    });
  });
  request.on('error', async (error) => {
    const isUnread = !isConnected || (!isAnswering() && (isReset(error) || (await wasReset)));
    onFailure(isUnread ? 'unread' : 'cut');
  });
}

/** Node reports an orderly close as `ECONNRESET` too, but names no system call for that. */
function isReset(error: NodeJS.ErrnoException | null | undefined): boolean {
  return error?.syscall !== undefined && (error.code === 'ECONNRESET' || error.code === 'EPIPE');
}
