import { MAX_BRANCH_LENGTH } from '../message/branch.js';
import { checkMetadata } from '../message/call-options.js';
import type { Failure, MessageIdentity, Reply } from '../message/envelope.js';
import { ERROR_CODES } from '../message/kino-error.js';
import { count, flag, oneOf, optional, shaped, text } from '../runtime/checks.js';
import { parseChecked, ProtocolError, type Reader, type Writer } from './bytes.js';
import { MAX_JSON_BYTES, MAX_ROUTE_BYTES, readPayload, writePayload } from './records.js';

const Says = { Last: 1, Type: 2, Failure: 4, Ended: 8, Batch: 16 } as const;

export function writeReply(out: Writer, reply: Reply): void {
  const { callId, isLast, type, failure, ended, isBatch, payload } = reply;
  out.number(
    (isLast ? Says.Last : 0) |
      (type ? Says.Type : 0) |
      (failure ? Says.Failure : 0) |
      (ended ? Says.Ended : 0) |
      (isBatch ? Says.Batch : 0),
  );
  out.number(callId);
  if (ended) out.text(ended);
  if (type) out.text(type);
  if (failure) out.text(JSON.stringify({ ...failure, message: failure.message.slice(0, 4096) }));
  writePayload(out, payload);
}

const checkFailure = shaped<Failure>({
  code: oneOf(...ERROR_CODES),
  message: text,
  route: text,
  node: text,
  mayHaveRun: flag,
  hops: count,
  about: optional(
    shaped<MessageIdentity>({
      messageId: optional(text),
      correlationId: optional(text),
      metadata: optional(checkMetadata),
      service: optional(text),
    }),
  ),
});

export function readReply(input: Reader, maxPayloadBytes: number): Reply {
  const flags = input.number();
  const isBatch = flags & Says.Batch ? true : undefined;
  if (isBatch && flags & (Says.Last | Says.Failure | Says.Ended))
    throw new ProtocolError('a batch ends its call');
  const callId = input.number();
  const ended = flags & Says.Ended ? input.text(MAX_BRANCH_LENGTH) : undefined;
  const type = flags & Says.Type ? input.text(MAX_ROUTE_BYTES) : undefined;
  const failure =
    flags & Says.Failure
      ? parseChecked(input.text(MAX_JSON_BYTES), 'a failure', checkFailure)
      : undefined;
  const payload = readPayload(input, maxPayloadBytes);
  return { callId, isLast: (flags & Says.Last) !== 0, payload, type, failure, ended, isBatch };
}
