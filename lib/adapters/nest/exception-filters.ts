import { STATUS_CODES, type ServerResponse } from 'node:http';
import { Catch, HttpException, Logger } from '@nestjs/common';
import type { ArgumentsHost, ExceptionFilter, HttpServer } from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { BaseRpcExceptionFilter, RpcException } from '@nestjs/microservices';
import { throwError } from 'rxjs';
import {
  afterRun,
  carried as carriedData,
  httpStatusOf,
  type Carried,
} from '../../core/message/carried-errors.js';
import { printable } from '../../core/runtime/log.js';
import { boundToItself } from './behind-proxies.js';

/** The error as a handler's caller is to get it, if it is one of those that travel between services. */
export function carriedFromHandler(exception: unknown): Carried | undefined {
  return afterRun(carried(exception));
}

function carried(error: unknown): Carried | undefined {
  if (!(error instanceof HttpException)) return carriedData(error);
  return {
    status: 'error',
    message: error.message,
    statusCode: error.getStatus(),
    response: error.getResponse(),
  };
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
