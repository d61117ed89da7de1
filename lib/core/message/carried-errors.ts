import { ERROR_CODES, KinoError, type KinoErrorCode } from './kino-error.js';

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

export type Carried = CarriedHttpException | CarriedKinoError;

/** Whatever became of a nested call, the handler that made it has run: a retry is not safe. */
export function afterRun(error: Carried | undefined): Carried | undefined {
  return error && 'mayHaveRun' in error ? { ...error, mayHaveRun: true } : error;
}

/** The error as plain data, if it is one of those that travel between services. */
export function carried(error: unknown): Carried | undefined {
  if (error instanceof KinoError) {
    const { code, message, route, node, mayHaveRun, details } = error;
    const nested = mayHaveRun ? afterRun(carried(details)) : carried(details);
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

export function httpStatusOf(error: Carried): number {
  if ('statusCode' in error) return error.statusCode;
  const { code, mayHaveRun } = error;
  if (code === 'TIMEOUT') return 504;
  // Clients and proxies take a 503 as leave to try again, which is safe only if nothing has run.
  if (OUTAGES.includes(code)) return mayHaveRun ? 502 : 503;
  // These are the fault of the HTTP request only if it was refused before anything ran.
  if (code === 'BAD_MESSAGE' && !mayHaveRun) return 400;
  if (code === 'TOO_LARGE' && !mayHaveRun) return 413;
  return 500;
}
