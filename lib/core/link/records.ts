import { ERROR_CODES, type KinoErrorCode } from '../message/kino-error.js';
import { encodingOf, isHeldAsText, NOTHING, Payload, payloadOf } from '../message/payload.js';
import { MAX_ROUTE_LENGTH } from '../message/route.js';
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

export function writePayload(out: Writer, { codec, body, size, isPacket }: Payload): void {
  const known = CODECS.indexOf(codec);
  out.number((known < 0 ? NAMED_CODEC : known) | (isPacket ? PACKET_BIT : 0));
  if (known === 0) return;
  if (known < 0) out.text(codec);
  if (typeof body === 'string') out.text(body, size, encodingOf(codec));
  else out.bytes(body);
}

export function readPayload(input: Reader, maxBytes: number): Payload {
  const form = input.number();
  if ((form & NAMED_CODEC) === 0) return NOTHING;
  const codec = CODECS[form & NAMED_CODEC] ?? input.text(MAX_NAME_BYTES);
  const [size, isPacket] = [input.size(maxBytes), (form & PACKET_BIT) !== 0];
  if (!isHeldAsText(codec, size)) return payloadOf(codec, input.viewOf(size), isPacket);
  return new Payload({ codec, body: input.textOf(size, encodingOf(codec)), size, isPacket });
}
