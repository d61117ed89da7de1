export const ERROR_CODES = [
  'NO_ROUTE',
  'AMBIGUOUS_ROUTE',
  'TIMEOUT',
  'CANCELLED',
  'PEER_LOST',
  'OVERLOADED',
  'TOO_LARGE',
  'BAD_MESSAGE',
  'HANDLER_FAILED',
  'FLOW_ENDED',
  'TOO_MANY_HOPS',
  'UNAVAILABLE',
  'CLOSED',
  'FORBIDDEN',
] as const;

/** Why a message failed. The set is closed, so a `switch` over it can be exhaustive. */
export type KinoErrorCode = (typeof ERROR_CODES)[number];

/** What a `KinoError` knows beside its code and message. */
export interface KinoErrorFacts {
  route?: string;
  node?: string;
  mayHaveRun?: boolean;
  details?: unknown;
  cause?: unknown;
}

/** A failure of the transport, or of a handler reached through `request`. */
export class KinoError extends Error {
  override readonly name = 'KinoError';
  readonly code: KinoErrorCode;
  /** The route that failed: a pattern, or `identity@version`. In a flow, the step that failed. */
  readonly route: string | undefined;
  /** The id of the node that failed or was lost; else of the node that saw the failure. */
  readonly node: string | undefined;
  /** False only when no step of the flow can have run, so that sending again is safe. */
  readonly mayHaveRun: boolean;
  /** For `HANDLER_FAILED`, what the handler's exception filter produced. */
  readonly details: unknown;

  constructor(code: KinoErrorCode, message: string, facts: KinoErrorFacts = {}) {
    super(message, facts.cause === undefined ? undefined : { cause: facts.cause });
    this.code = code;
    this.route = facts.route;
    this.node = facts.node;
    this.mayHaveRun = facts.mayHaveRun ?? false;
    this.details = facts.details;
  }
}

/** The same failure, with what a higher layer knows about it. */
export function amend(error: KinoError, facts: KinoErrorFacts): KinoError {
  const { route, node, mayHaveRun, details, cause } = error;
  return new KinoError(error.code, error.message, {
    route,
    node,
    mayHaveRun,
    details,
    cause,
    ...facts,
  });
}
