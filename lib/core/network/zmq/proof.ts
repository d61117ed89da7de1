import type { Credential } from '../credential.js';
import { SIGNATURE_LENGTH, signerOf } from '../keys.js';

/*
 * CURVE proves the listener. The dialler proves itself by signing its first frame, together with the
 * listener's key and the connection's routing id. So the frame is of no use at another listener, nor on
 * another connection.
 */

/** No greeting starts with it. */
const MARK = 1;
const FRAME_OFFSET = 1 + SIGNATURE_LENGTH;

export function withProof(
  frame: Buffer,
  credential: Credential,
  listenerKey: string,
  routingId: string,
): Buffer {
  const signature = credential.sign('greeting', [listenerKey, routingId, frame]);
  return Buffer.concat([Buffer.of(MARK), Buffer.from(signature), frame]);
}

/** A connection's first frame without its proof, and the key that it proves, if it does. */
export function readProof(
  first: Buffer,
  listenerKey: string,
  routingId: Buffer,
): { frame: Buffer; peerKey: string | undefined } {
  if (first[0] !== MARK) return { frame: first, peerKey: undefined };
  const [signature, frame] = [
    first.toString('latin1', 1, FRAME_OFFSET),
    first.subarray(FRAME_OFFSET),
  ];
  return { frame, peerKey: signerOf(signature, 'greeting', [listenerKey, routingId, frame]) };
}
