import type { Callback, Origin, UndoMessage } from '../message/envelope.js';
import { bytesOf } from '../message/payload.js';
import type { Credential } from '../network/credential.js';
import { signerOf, type SignedPart } from '../network/keys.js';
import { isSenderOf } from './ids.js';

/*
 * A link proves only the last hop. Two things travel further with a flow, and so their makers sign them:
 * its callback, and its undo messages.
 */

export function signedCallback(callback: Callback, credential: Credential | undefined): Callback {
  const isPassedOn = callback.wants === 'message';
  const signature = isPassedOn ? credential?.sign('callback', [claimOf(callback)]) : undefined;
  return { ...callback, signature };
}

/** What a callback's signature covers. */
export function claimOf({ node, expect }: Callback): string {
  return JSON.stringify([node, expect]);
}

export function signerOfCallback(callback: Callback): string | undefined {
  return signerOf(callback.signature ?? '', 'callback', [claimOf(callback)]);
}

/** `flow` is the correlation id, so that the message is of no use in another flow. */
export function signedUndo(
  message: UndoMessage,
  author: Origin,
  flow: string | undefined,
  credential: Credential,
): UndoMessage {
  const authored = { ...message, author };
  return { ...authored, signature: credential.sign('undo', partsOf(authored, flow)) };
}

/** Whether it is as its signer wrote it. What that signer may send is another question. */
export function isAuthentic(message: UndoMessage, flow: string | undefined): boolean {
  const { author, signature = '' } = message;
  if (!author || !isSenderOf(author.service, author.id)) return false;
  return signerOf(signature, 'undo', partsOf(message, flow)) !== undefined;
}

function partsOf(message: UndoMessage, flow: string | undefined): SignedPart[] {
  const { route, to, node, key, metadata, payload } = message;
  const { id, service, serial } = message.author!;
  const headers = [id, service, serial, flow, route, to, node, key, metadata];
  return [JSON.stringify([...headers, payload.codec, payload.isPacket]), bytesOf(payload)];
}
