/** The `details` of a failure that has an HTTP status. */
export interface HttpStatusDetails {
  readonly statusCode: number;
  readonly message?: unknown;
  /** The body of the `HttpException`, if the handler threw one. */
  readonly response?: unknown;
}

/**
 * Whether a `KinoError`'s `details`, or the error of a `send`, has an HTTP status. It has one if the
 * handler threw an `HttpException` behind `KinoRpcExceptionFilter`, or `RpcException({ statusCode })`.
 */
export function hasHttpStatus(details: unknown): details is HttpStatusDetails {
  const { statusCode } = Object(details);
  return Number.isInteger(statusCode) && statusCode >= 200 && statusCode < 600;
}
