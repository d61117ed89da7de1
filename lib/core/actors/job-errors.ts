import type { Envelope } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { quoted, routeName } from '../message/route.js';
import type { Basics } from '../monitoring/basics.js';

/** Counts a failure of a handler, and makes its error. `details` is what its exception filter produced. */
export function handlerFailed(parts: Basics, { route }: Envelope, details: unknown): KinoError {
  parts.counters.handlerFailures++;
  const message = `The handler of ${quoted(route)} on ${parts.nodeId} failed${summaryOf(details)}`;
  const facts = { details, route: routeName(route), node: parts.nodeId, mayHaveRun: true };
  return new KinoError('HANDLER_FAILED', message, facts);
}

export function expired({ route }: Envelope): KinoError {
  return new KinoError('TIMEOUT', `The deadline of ${quoted(route)} has passed.`);
}

export function timedOut({ route }: Envelope, timeoutMs: number): KinoError {
  const message = `The handler of ${quoted(route)} took longer than its timeoutMs (${timeoutMs}).`;
  return new KinoError('TIMEOUT', message);
}

export function stuckWarning({ route }: Envelope, when: string, isExclusive: boolean): string {
  const kept = isExclusive
    ? ', but it keeps its concurrency slot or key until it ends, and others wait for that'
    : '';
  return `The handler of ${quoted(route)} is still running, ${when}. It no longer counts against its channel${kept}. Pass ctx.signal to slow work, so that it can end.`;
}

/** How a failure's message ends: with what the details say, if they say it in words. */
function summaryOf(details: unknown): string {
  try {
    const said = (details as { message?: unknown } | undefined)?.message ?? details;
    if (typeof said === 'string') return `: ${said}`;
  } catch {
    // A getter of the app's has thrown, so the details have nothing to say.
  }
  return '; see "details".';
}
