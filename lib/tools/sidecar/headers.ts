/// <reference lib="es2024.string" />
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';
import type { JobControl } from '../../core/actors/handler.js';
import { MAX_NAME_BYTES } from '../../core/link/records.js';
import type { Metadata, Parent } from '../../core/message/call-options.js';
import { routeName } from '../../core/message/route.js';
import { parseJson } from '../../core/runtime/json-input.js';
import { checkCallOptions, type CallOptions } from '../../node/message-options.js';
import { parseDuration } from '../duration.js';

/** W3C's names, which are also those of OpenTelemetry's carrier. */
const TRACE_HEADERS = ['traceparent', 'tracestate', 'baggage'];

/** Percent-encodes what CloudEvents wants encoded in a header: all but printable ASCII, and `"` and `%`. */
export function toHeader(text: string): string {
  return text.replace(/[^!#$&-~]+/g, (run) => encodeURIComponent(run.toWellFormed()));
}

/** Node gives a character for each byte, and clients write UTF-8. */
function textOf(headers: IncomingHttpHeaders, name: string): string | undefined {
  const value = headers[name.toLowerCase()];
  return value ? Buffer.from(String(value), 'latin1').toString() : undefined;
}

/** The opposite of `toHeader`. */
export function fromHeader(headers: IncomingHttpHeaders, name: string): string | undefined {
  const text = textOf(headers, name);
  return text && percentDecoded(text, name);
}

export function percentDecoded(text: string, name: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw new TypeError(`${name} is not percent-encoded UTF-8. Write a % as %25.`);
  }
}

/** What the app is told of a message beside its payload. */
export function headersOf(job: JobControl, attempt: number): OutgoingHttpHeaders {
  const { route, key, deadline, metadata, trace } = job.envelope;
  const { id, service } = job.delivery.origin;
  const headers: OutgoingHttpHeaders = {
    'content-type': 'application/json',
    'ce-specversion': '1.0',
    'ce-id': toHeader(job.messageId),
    'ce-source': toHeader(`/kino/${encodeURIComponent(service)}`),
    'ce-type': toHeader(routeName(route)),
    'kino-sender': toHeader(service),
    'kino-sender-node': toHeader(id),
    'kino-correlation-id': toHeader(job.correlationId),
    'kino-attempt': attempt,
  };
  if (key !== undefined) headers['kino-key'] = toHeader(key);
  if (deadline < Infinity) {
    const at = new Date(Date.now() + deadline - job.clock.now());
    if (at.getTime()) headers['kino-deadline'] = at.toISOString();
  }
  if (metadata !== undefined) headers['kino-metadata'] = asciiJson(metadata);
  for (const [name, value] of trace === undefined ? [] : new URLSearchParams(trace))
    if (TRACE_HEADERS.includes(name) && /^[ -~]*$/.test(value)) headers[name] = value;
  return headers;
}

/** The same JSON on one line, in printable ASCII. */
function asciiJson(json: string): string {
  return JSON.stringify(JSON.parse(json)).replace(
    /[^ -~]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Whom a message is for, as a call's headers or those of the app's answer say. */
export function addressIn(
  headers: IncomingHttpHeaders,
): Pick<CallOptions, 'to' | 'key' | 'partition'> {
  return {
    to: fromHeader(headers, 'Kino-To'),
    key: fromHeader(headers, 'Kino-Key'),
    partition: fromHeader(headers, 'Kino-Partition'),
  };
}

/** Throws for a header that is malformed. */
export function callOptionsIn(headers: IncomingHttpHeaders): CallOptions {
  const [timeout, text] = [textOf(headers, 'Kino-Timeout'), textOf(headers, 'Kino-Metadata')];
  return checkCallOptions({
    ...addressIn(headers),
    timeoutMs: timeout === undefined ? undefined : durationIn(timeout),
    metadata:
      text === undefined ? undefined : (parseJson({ name: 'Kino-Metadata', text }) as Metadata),
    parent: parentIn(headers),
  });
}

function durationIn(text: string): number {
  try {
    return parseDuration(text);
  } catch (cause) {
    throw new TypeError(`Kino-Timeout is no time. ${(cause as Error).message}`, { cause });
  }
}

/** The app continues a trace, or a flow, by sending back the headers that it was given. */
function parentIn(headers: IncomingHttpHeaders): Parent | undefined {
  const correlationId = fromHeader(headers, 'Kino-Correlation-Id');
  if (correlationId === undefined && !headers.traceparent) return undefined;
  if (Buffer.byteLength(correlationId ?? '') > MAX_NAME_BYTES)
    throw new TypeError(`Kino-Correlation-Id may have ${MAX_NAME_BYTES} bytes.`);
  const carrier = TRACE_HEADERS.flatMap((name) =>
    headers[name] ? [[name, String(headers[name])] as [string, string]] : [],
  );
  const trace = new URLSearchParams(carrier).toString() || undefined;
  return { correlationId: correlationId!, trace, getMetadata: () => undefined };
}
