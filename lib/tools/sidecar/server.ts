import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { setImmediate } from 'node:timers/promises';
import { carried, httpStatusOf } from '../../core/message/carried-errors.js';
import { KinoError } from '../../core/message/kino-error.js';
import type { Address } from '../../core/network/address.js';
import type { NodeApi } from '../../node/node-api.js';
import { listenOn } from '../http-listen.js';
import { errorJson } from '../messages/json-output.js';
import type { Token } from '../token.js';
import { AppCalls } from './app-calls.js';
import { Budget } from './budget.js';
import { readBody } from './bodies.js';

/** Metadata of 16,384 characters fits, even if each is escaped. */
const MAX_HEADER_BYTES = 128 * 1024;
const MAX_CONNECTIONS = 4_096;
/** Longer than clients keep an idle connection, so that none is closed just as it is used. */
const KEEP_ALIVE_MS = 600_000;

export interface Health {
  readonly joined: boolean;
  /** `none` for a sidecar that only sends. */
  readonly app: 'up' | 'down' | 'none';
}

/** A request that is refused before it becomes a message. */
class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly headers: Record<string, string> = {},
  ) {
    super(message);
  }
}

/** The API that the app calls. `sidecar.openapi.json` describes it. */
export class SidecarServer {
  /** The requests that have not had their whole answer. */
  inFlight = 0;
  readonly #calls: AppCalls;
  readonly #budget: Budget;
  #turn: Promise<void> | undefined;
  readonly #http = createServer({
    maxHeaderSize: MAX_HEADER_BYTES,
    keepAliveTimeout: KEEP_ALIVE_MS,
  })
    .on('request', (request, response) => void this.#serve(request, response, false))
    .on('checkContinue', (request, response) => void this.#serve(request, response, true));

  constructor(
    private readonly node: NodeApi,
    private readonly token: Token,
    private readonly health: () => Health,
  ) {
    this.#budget = new Budget(node.settings.maxMessageBytes);
    this.#calls = new AppCalls(node, this.#budget);
    this.#http.maxConnections = MAX_CONNECTIONS;
  }

  /** Resolves to the address that it has bound. */
  listen(address: Address): Promise<Address> {
    return listenOn(this.#http, address, 'sidecar');
  }

  /** Takes no more connections. Those that have a request go on. */
  stopListening(): void {
    this.#http.close();
  }

  close(): void {
    this.#http.closeAllConnections();
  }

  async #serve(
    request: IncomingMessage,
    response: ServerResponse,
    waitsToContinue: boolean,
  ): Promise<void> {
    this.inFlight++;
    response.on('close', () => this.inFlight--);
    try {
      const { verb, name, query } = this.#admit(request);
      if (verb === 'health') {
        const health = this.health();
        const status = health.joined && health.app !== 'down' ? 200 : 503;
        return void response
          .writeHead(status, { 'content-type': 'application/json' })
          .end(JSON.stringify(health));
      }
      const body = await this.#read(request, waitsToContinue ? response : undefined);
      if (this.inFlight > 1) await this.#endOfTurn();
      await this.#calls[verb]({ name, query, headers: request.headers, body }, response);
    } catch (error) {
      if (response.headersSent)
        return void response.end(`event: error\ndata: ${errorJson(error)}\n\n`);
      const headers = error instanceof Refusal ? error.headers : {};
      response
        .writeHead(statusOf(error), { 'content-type': 'application/json', ...headers })
        .end(errorJson(error));
    }
  }

  /** Each request comes on a socket of its own. Those that wait for this leave in one write, and not one each. */
  #endOfTurn(): Promise<void> {
    return (this.#turn ??= setImmediate().then(() => void (this.#turn = undefined)));
  }

  #admit({ method, url = '', headers }: IncomingMessage) {
    // Browsers add one of these to every request of a page, and no script can take it away.
    if (headers.origin !== undefined || headers['sec-fetch-site'] !== undefined)
      throw new Refusal(403, 'A web page may not call the sidecar.');
    if (!this.token.admits(headers.authorization)) {
      const message = 'This needs KINO_SIDECAR_TOKEN, as "Authorization: Bearer TOKEN".';
      throw new Refusal(401, message, { 'www-authenticate': 'Bearer' });
    }
    const [, verb, name = '', query = ''] =
      /^\/(health(?=\?|$)|(?:send|emit)(?=\/[^?]))\/?([^?]*)\??(.*)$/.exec(url) ?? [];
    if (verb === undefined)
      throw new Refusal(404, 'There are POST /send/{route}, POST /emit/{route} and GET /health.');
    const allow = verb === 'health' ? 'GET' : 'POST';
    if (method !== allow) throw new Refusal(405, `This takes only ${allow}.`, { allow });
    return { verb: verb as 'health' | 'send' | 'emit', name, query };
  }

  /** `waiting` is the response of a client that sends its body only when it is asked to. */
  async #read(request: IncomingMessage, waiting: ServerResponse | undefined): Promise<Buffer> {
    const { maxMessageBytes } = this.node.settings;
    let held = 0;
    try {
      if (!(Number(request.headers['content-length']) > maxMessageBytes)) {
        waiting?.writeContinue();
        const body = await readBody(request, maxMessageBytes, (bytes) => {
          this.#budget.take(bytes, held + bytes, false);
          held += bytes;
        });
        if (body) return body;
      }
    } finally {
      this.#budget.give(held);
    }
    throw new KinoError('TOO_LARGE', `The body is over maxMessageBytes (${maxMessageBytes}).`);
  }
}

function statusOf(error: unknown): number {
  if (error instanceof Refusal) return error.status;
  const known = carried(error);
  return known ? httpStatusOf(known) : 500;
}
