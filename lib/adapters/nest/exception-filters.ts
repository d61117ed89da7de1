import { STATUS_CODES, type ServerResponse } from 'node:http';
import { Catch, HttpException, Logger } from '@nestjs/common';
import type { ArgumentsHost, ExceptionFilter, HttpServer } from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { BaseRpcExceptionFilter, RpcException } from '@nestjs/microservices';
import { throwError } from 'rxjs';
import { ERROR_CODES, KinoError, type KinoErrorCode } from '../../core/message/kino-error.js';
import { printable } from '../../core/runtime/log.js';
import { boundToItself } from './behind-proxies.js';

/** What `KinoRpcExceptionFilter` makes of an `HttpException`. */
export interface CarriedHttpException {
  readonly status: 'error';
  readonly message: string;
  readonly statusCode: number;
  /** The exception's body, with a `ValidationPipe`'s field errors if it has them. */
  readonly response: string | object;
}

/** What `KinoRpcExceptionFilter` makes of the `KinoError` of a nested call. */
export interface CarriedKinoError extends Pick<
  KinoError,
  'code' | 'message' | 'route' | 'node' | 'mayHaveRun' | 'details'
> {
  readonly status: 'error';
}

type Carried = CarriedHttpException | CarriedKinoError;

/** The error as a handler's caller is to get it, if it is one of those that travel between services. */
export function carriedFromHandler(exception: unknown): Carried | undefined {
  const error = carried(exception);
  // Whatever became of the nested call, the handler that made it has run: a retry is not safe.
  return error && 'mayHaveRun' in error ? { ...error, mayHaveRun: true } : error;
}

function carried(error: unknown): Carried | undefined {
  if (error instanceof HttpException) {
    return {
      status: 'error',
      message: error.message,
      statusCode: error.getStatus(),
      response: error.getResponse(),
    };
  }
  if (error instanceof KinoError) {
    const { code, message, route, node, mayHaveRun, details } = error;
    const nested = (mayHaveRun ? carriedFromHandler : carried)(details);
    return nested ?? { status: 'error', code, message, route, node, mayHaveRun, details };
  }
  // A `send` gives its caller the plain object that a filter produced.
  if (error instanceof Error) return undefined;
  const { status, statusCode, response, message, code, mayHaveRun } = Object(error);
  const hasStatus = Number.isInteger(statusCode) && statusCode >= 200 && statusCode < 600;
  const isHttp = hasStatus && response !== undefined;
  const isKino = ERROR_CODES.includes(code) && typeof mayHaveRun === 'boolean';
  if (status === 'error' && (isHttp || isKino)) return error as Carried;
  // Nest honours `RpcException({ statusCode, message })` after a `send`, so a `request` does too.
  if (!hasStatus || statusCode < 400 || typeof message !== 'string') return undefined;
  return { status: 'error', message, statusCode, response: { statusCode, message } };
}

/** A service could not be reached, or could not take the message. */
const OUTAGES: readonly KinoErrorCode[] = [
  'NO_ROUTE',
  'UNAVAILABLE',
  'OVERLOADED',
  'PEER_LOST',
  'CLOSED',
];

function httpStatusOf({ code, mayHaveRun }: CarriedKinoError): number {
  if (code === 'TIMEOUT') return 504;
  // Clients and proxies take a 503 as leave to try again, which is safe only if nothing has run.
  if (OUTAGES.includes(code)) return mayHaveRun ? 502 : 503;
  // These are the fault of the HTTP request only if it was refused before anything ran.
  if (code === 'BAD_MESSAGE' && !mayHaveRun) return 400;
  if (code === 'TOO_LARGE' && !mayHaveRun) return 413;
  return 500;
}

interface FrameworkResponse {
  readonly headersSent?: boolean;
  readonly sent?: boolean;
  status(code: number): { send(body: unknown): unknown };
  end?(): void;
}

/** Under Fastify, a middleware has Node's own response. */
type Response = FrameworkResponse | ServerResponse;

/** What Nest's default filter needs of an adapter. A filter made with `new` has no way to the app's. */
const adapter = {
  isHeadersSent: (response: FrameworkResponse) => response.headersSent ?? response.sent,
  reply: (response: Response, body: unknown, status: number) =>
    'status' in response
      ? response.status(status).send(body)
      : response
          .writeHead(status, { 'content-type': 'application/json; charset=utf-8' })
          .end(JSON.stringify(body)),
  end: (response: Response) => response.end?.(),
} as unknown as HttpServer;

/**
 * Stands in `@Catch()` for every error that travels between services, some of which are plain objects.
 * Any other error is left to the app's next filter, such as one that reports it to Sentry.
 */
// oxlint-disable-next-line typescript/no-extraneous-class
class TravellingError {
  static [Symbol.hasInstance](exception: unknown): boolean {
    return exception instanceof RpcException || carried(exception) !== undefined;
  }
}

/**
 * Nest gives an exception to one filter only, and in a hybrid app a global filter gets those of HTTP
 * and of messages alike. So each of the two filters below handles both kinds.
 */
abstract class KinoExceptionFilter implements ExceptionFilter {
  readonly #logger = new Logger('Kino');
  readonly #http = new BaseExceptionFilter(adapter);
  readonly #rpc = new BaseRpcExceptionFilter();

  constructor() {
    boundToItself(this);
  }

  catch(exception: unknown, host: ArgumentsHost): unknown {
    if (host.getType() === 'rpc') {
      const error = carriedFromHandler(exception);
      return error ? throwError(() => error) : this.#rpc.catch(exception, host);
    }
    if (host.getType() !== 'http') throw exception;
    const error = carried(exception);
    return this.#http.catch(
      error && !(exception instanceof HttpException) ? this.#toHttp(error) : exception,
      host,
    );
  }

  #toHttp(error: Carried): HttpException {
    if ('statusCode' in error) return new HttpException(error.response, error.statusCode);
    const { code, mayHaveRun, message } = error;
    const statusCode = httpStatusOf(error);
    // The message names nodes and addresses, so it goes to the log and not to the client.
    this.#logger[statusCode >= 500 ? 'error' : 'warn'](printable(`${code}: ${message}`));
    const body = { statusCode, message: STATUS_CODES[statusCode], code, mayHaveRun };
    return new HttpException(body, statusCode);
  }
}

/** For handlers: carries an `HttpException`, or a nested call's `KinoError`, to the caller. */
@Catch(TravellingError)
export class KinoRpcExceptionFilter extends KinoExceptionFilter {}

/** For a gateway: answers with the status that a handler threw, or that fits a `KinoError`. */
@Catch(TravellingError)
export class KinoHttpExceptionFilter extends KinoExceptionFilter {}
