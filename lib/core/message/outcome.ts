import type { Envelope } from './envelope.js';
import type { KinoError, KinoErrorCode } from './kino-error.js';

/** One message of a flow. The caller's own message has 0 `hops`. */
export type Step = Pick<Envelope, 'route' | 'hops'>;

/**
 * - `failed`: the step has failed for certain. Its handler threw, or its message was refused as it is.
 * - `notStarted`: no handler has started on the step, for a reason that may pass.
 * - `unknown`: a handler may have run, or may be running still.
 */
export interface Setback<Of extends Step = Step> {
  readonly kind: 'failed' | 'notStarted' | 'unknown';
  readonly step: Of;
  readonly error: KinoError;
}

/**
 * How a job, a call or a copy has ended, and the step that this concerns. The core says only this, and
 * each feature decides what follows. A step that is `handedOver` has become another node's to finish
 * and to report, and `error` is then what that node has said.
 */
export type Outcome<Of extends Step = Step> =
  | Setback<Of>
  | { readonly kind: 'succeeded'; readonly step: Of; readonly error?: undefined }
  | { readonly kind: 'handedOver'; readonly step: Of; readonly error?: KinoError | undefined };

/** The codes that blame the message or its handler. The others blame the way between the nodes. */
const VERDICTS: readonly KinoErrorCode[] = [
  'AMBIGUOUS_ROUTE',
  'BAD_MESSAGE',
  'FLOW_ENDED',
  'HANDLER_FAILED',
  'TOO_LARGE',
  'TOO_MANY_HOPS',
];

/** What an error means to the sender of a step. */
export function setbackOf<Of extends Step>(
  step: Of,
  error: KinoError,
  mayHaveStarted: boolean,
): Setback<Of> {
  const doubt = mayHaveStarted ? 'unknown' : 'notStarted';
  return { kind: VERDICTS.includes(error.code) ? 'failed' : doubt, step, error };
}
