import { ERROR_CODES, type KinoErrorCode } from '../message/kino-error.js';
import { Packed } from '../message/msgpack-format.js';
import {
  encodingOf,
  isHeldAsText,
  isPacked,
  NOTHING,
  Payload,
  payloadOf,
} from '../message/payload.js';
import { MAX_ROUTE_LENGTH } from '../message/route.js';
import { BUNDLE_LENGTH, widthOf } from '../message/texts.js';
import { ProtocolError, type Reader, type Writer } from './bytes.js';

/** What a frame is made of. `docs/protocol.md` gives each record's fields. */
export const RecordType = {
  Open: 1,
  Message: 2,
  Done: 3,
  Return: 4,
  Reply: 5,
  Cancel: 6,
  Pull: 7,
  Ping: 8,
  Pressure: 9,
  Goodbye: 10,
  Close: 11,
  Failed: 12,
  Window: 13,
  Stalled: 14,
  Want: 15,
  Chunk: 16,
} as const;
export type RecordType = (typeof RecordType)[keyof typeof RecordType];

/** A channel to a gateway names its route in JSON, where a character may take six bytes. */
export const MAX_ROUTE_BYTES = 6 * MAX_ROUTE_LENGTH + 4096;
export const MAX_NAME_BYTES = 1024;
export const MAX_JSON_BYTES = 256 * 1024;

export function readErrorCode(input: Reader): KinoErrorCode {
  const code = input.text(MAX_NAME_BYTES) as KinoErrorCode;
  if (!ERROR_CODES.includes(code)) throw new ProtocolError('an error code is unknown');
  return code;
}

const CODECS = [NOTHING.codec, 'json', 'msgpack'];
const NAMED_CODEC = 3;
const PACKET_BIT = 4;
const PACKED_BIT = 8;

export function writePayload(out: Writer, payload: Payload): void {
  const { codec, body, size, isPacket } = payload;
  const known = CODECS.indexOf(codec);
  const form = (known < 0 ? NAMED_CODEC : known) | (isPacket ? PACKET_BIT : 0);
  if (isPacked(payload)) return writePacked(out.number(form | PACKED_BIT), payload.body, size);
  out.number(form);
  if (known === 0) return;
  if (known < 0) out.text(codec);
  if (typeof body === 'string') out.text(body, size, encodingOf(codec));
  else out.bytes(body as Buffer);
}

export function readPayload(input: Reader, maxBytes: number): Payload {
  const form = input.number();
  if ((form & NAMED_CODEC) === 0) return NOTHING;
  const codec = CODECS[form & NAMED_CODEC] ?? input.text(MAX_NAME_BYTES);
  const isPacket = (form & PACKET_BIT) !== 0;
  if (form & PACKED_BIT) {
    const size = input.number();
    if (size > maxBytes) throw new ProtocolError(`${size} bytes came where ${maxBytes} may`);
    return new Payload({ codec, body: readPacked(input, size), size, isPacket });
  }
  const size = input.size(maxBytes);
  if (!isHeldAsText(codec, size)) return payloadOf(codec, input.viewOf(size), isPacket);
  return new Payload({ codec, body: input.textOf(size, encodingOf(codec)), size, isPacket });
}

function writePacked(out: Writer, { structure, texts }: Packed, size: number): void {
  out.expect(size);
  out.number(size).text(structure, structure.length, 'latin1').number(texts.length);
  for (const text of texts) {
    const width = widthOf(text);
    out.number(width).text(text, width * text.length, width === 1 ? 'latin1' : 'utf16le');
  }
}

/** Its parts must fit in the `size` that it counts for. */
function readPacked(input: Reader, size: number): Packed {
  const structure = input.textOf(input.size(size), 'latin1');
  const count = input.number();
  // Any three texts in a row are longer than a bundle.
  if (count > 2 + (3 * size) / BUNDLE_LENGTH)
    throw new ProtocolError('a payload has too many texts');
  const texts = Array<string>(count);
  for (let index = 0, left = size - structure.length; index < count; index++) {
    const encoding = input.number() === 1 ? 'latin1' : 'utf16le';
    const bytes = input.size(left);
    texts[index] = input.textOf(bytes, encoding);
    left -= bytes;
  }
  return new Packed(structure, texts);
}
