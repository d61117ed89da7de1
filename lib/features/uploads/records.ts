import { Link } from '../../core/link/link.js';
import { RecordType, writePayload } from '../../core/link/records.js';
import { Payload } from '../../core/message/payload.js';

/** How far an upload may run ahead of its handler. */
export const BODY_WINDOW = { values: 64, bytes: 512 * 1024 } as const;

/** The reader of the body of the peer's call `callId` has taken this much, and wants more. */
export function wantChunks({ wire }: Link, callId: number, values: number, bytes: number): void {
  wire.record(RecordType.Want).number(callId).number(values).number(bytes);
}

/** Sends a chunk of the body of message `id`, or without one, the word that the body is whole. */
export function sendChunk({ wire }: Link, id: number, chunk: Payload | undefined): void {
  const out = wire.record(RecordType.Chunk).number(id);
  out.number(chunk ? 1 : 0);
  if (chunk) writePayload(out, chunk);
  wire.wroteData();
}
