import { STATUS_CODES } from 'node:http';
import type { JobControl } from '../../core/actors/handler.js';
import type { CarriedHttpException } from '../../core/message/carried-errors.js';
import { KinoError } from '../../core/message/kino-error.js';
import { quoted } from '../../core/message/route.js';
import { describeError } from '../../core/runtime/log.js';
import { create } from '../../adapters/classes/kino-message.js';
import { isRecord } from '../../adapters/classes/revive.js';
import { ActorResult } from '../../node/actor-result.js';
import { classNamed } from '../messages/typed-names.js';
import type { Answer } from './app.js';
import { jsonIn } from './bodies.js';
import { addressIn, fromHeader } from './headers.js';

/** The most of a 4xx answer's text that a caller gets, if that is not JSON. */
const MAX_TEXT_LENGTH = 2_000;

/** Ends a job as the app's answer says. */
export function finishWith(job: JobControl, answer: Answer): void {
  const { status, headers } = answer;
  const parks = isSet(headers['kino-park']);
  if (status >= 300 || parks)
    return job.fail({ ...failureOf(answer), ...(parks && { park: true }) });
  try {
    giveOutputs(job, answer);
  } catch (cause) {
    // Of a mistake in the JSON only the place is told, since a payload must stay out of logs.
    const problem = describeError(cause).replace(/, at `.*`(?=:)/s, '');
    const message = `The app's answer to ${quoted(job.envelope.route)} cannot be used. ${problem}`;
    job.failed(new KinoError(answer.body ? 'BAD_MESSAGE' : 'TOO_LARGE', message, { cause }));
  }
  job.complete();
}

function giveOutputs(job: JobControl, { headers, body }: Answer): void {
  const type = fromHeader(headers, 'Kino-Type');
  const rollsBack = isSet(headers['kino-rollback']);
  // Nobody reads the answer to an event, so it may be any text.
  const isRead = type !== undefined || job.wantsValues;
  if (isRead && !body) throw new RangeError('It is over maxMessageBytes.');
  const allowsBigint = type !== undefined || job.envelope.replyTo?.callback.codec === 'msgpack';
  const value = isRead ? jsonIn(body!, allowsBigint) : undefined;
  if (type === undefined) {
    if (rollsBack) job.output(ActorResult.rollback(), job.wantsValues ? 'more' : 'last');
    return job.output(value, 'last');
  }
  if (value !== undefined && !isRecord(value))
    throw new TypeError('With Kino-Type, the body must be an object.');
  const message = create(classNamed(type), value ?? {});
  if (job.wantsValues && !rollsBack) return job.output(message, 'last');
  const step = ActorResult.to(message, addressIn(headers));
  job.output(rollsBack ? ActorResult.rollback(step) : step, 'last');
}

/** What `KinoRpcExceptionFilter` makes of an `HttpException`. The body of a 5xx may be a traceback, and stays here. */
function failureOf({ status, body }: Answer): CarriedHttpException {
  const statusCode = status >= 400 && status < 600 ? status : 500;
  const response = status >= 400 && status < 500 && body ? responseIn(body) : undefined;
  const said: unknown = isRecord(response) ? response.message : response;
  const message =
    typeof said === 'string'
      ? said
      : statusCode === status
        ? (STATUS_CODES[status] ?? 'Error')
        : `The app answered ${status}.`;
  return { status: 'error', message, statusCode, response: response ?? { statusCode, message } };
}

function responseIn(body: Buffer): string | object | undefined {
  try {
    const value = jsonIn(body, false);
    return typeof value === 'object' || value === undefined ? (value ?? undefined) : String(value);
  } catch {
    return body.toString('utf8', 0, MAX_TEXT_LENGTH);
  }
}

/** A header such as `Kino-Park: false` is as good as none. */
function isSet(header: string | string[] | undefined): boolean {
  return header !== undefined && !/^(false|0|no)$/i.test(String(header));
}
