import { checkMetadata } from '../message/call-options.js';
import { sizeOfUndo, type Origin, type UndoMessage, type Warrant } from '../message/envelope.js';
import { MAX_UNDO_BYTES } from '../message/limits.js';
import { isPacked } from '../message/payload.js';
import { count as whole, optional, shaped, text, type Check } from '../runtime/checks.js';
import { parseChecked, ProtocolError, type Reader, type Writer } from './bytes.js';
import { MAX_JSON_BYTES, readPayload, writePayload } from './records.js';

const metadata: Check<string> = (value, name) => {
  parseChecked(text(value, name), name, checkMetadata);
  return value as string;
};

const checkHeaders = shaped<Omit<UndoMessage, 'payload'>>({
  route: text,
  to: optional(text),
  node: optional(text),
  key: optional(text),
  metadata: optional(metadata),
  author: optional(shaped<Origin>({ id: text, service: text, serial: whole })),
  signature: optional(text),
});

const checkWarrant = shaped<Warrant>({ to: optional(text), node: optional(text), signature: text });

export function readWarrant(input: Reader): Warrant {
  return parseChecked(input.text(MAX_JSON_BYTES), 'a warrant', checkWarrant);
}

export function writeUndo(out: Writer, messages: readonly UndoMessage[]): void {
  out.number(messages.length);
  for (const { payload, ...headers } of messages)
    writePayload(out.text(JSON.stringify(headers)), payload);
}

export function readUndo(input: Reader): UndoMessage[] {
  const messages: UndoMessage[] = [];
  for (let count = input.number(), bytes = 0; count > 0; count--) {
    const headers = parseChecked(input.text(MAX_JSON_BYTES), 'an undo message', checkHeaders);
    const message = { ...headers, payload: readPayload(input, MAX_UNDO_BYTES) };
    if (isPacked(message.payload)) throw new ProtocolError('an undo message is packed');
    bytes += sizeOfUndo([message]);
    if (bytes > MAX_UNDO_BYTES) throw new ProtocolError('undo messages are over their limit');
    messages.push(message);
  }
  return messages;
}
