import { KinoError, type KinoErrorCode } from '../../core/message/kino-error.js';
import { describeError } from '../../core/runtime/log.js';
import { errorJson, toJsonText } from '../messages/json-output.js';
import { remark } from './output.js';

/** The transport's messages name options. On the command line those are flags. */
const WORDING: Partial<Record<KinoErrorCode, [string, string]>> = {
  AMBIGUOUS_ROUTE: ['the "to" option', '--to'],
  TIMEOUT: ['timeoutMs', '--timeout'],
};

/** Says why the command failed, on standard error, and sets the exit code. */
export function reportFailure(error: unknown, asJson: boolean): void {
  process.exitCode = 1;
  if (!(error instanceof KinoError)) {
    const message = describeError(error);
    return remark(asJson ? errorJson(error) : `kino: ${message}`);
  }
  const { code, details } = error;
  const wording = WORDING[code];
  const message = wording ? error.message.replace(...wording) : error.message;
  if (asJson) return remark(errorJson(error, message));
  remark(`kino: ${code}: ${message}`);
  if (saysMore(details, message)) remark(`details: ${toJsonText(details)}`);
}

function saysMore(details: unknown, message: string): boolean {
  if (details === undefined) return false;
  const parts: unknown[] =
    typeof details === 'object' && details ? Object.values(details) : [details];
  return parts.some(
    (part) => typeof part !== 'string' || (part !== 'error' && !message.includes(part)),
  );
}
