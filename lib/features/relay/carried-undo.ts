import { isAuthentic, signedUndo } from '../../core/access/signatures.js';
import type { JobControl } from '../../core/actors/handler.js';
import { sizeOfUndo, type UndoMessage } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import { MAX_UNDO_BYTES } from '../../core/message/limits.js';
import { quoted } from '../../core/message/route.js';
import type { NodeApi } from '../../node/node-api.js';

/**
 * The undo messages of a job, as they go on through `far`. No signature is checked beyond a relay: a thread
 * has no policy, and another network has other keys. So they are checked here, and `far` signs those that
 * its network could not check. With `signsAll` that is all of them, and otherwise those of a thread.
 */
export function carriedUndo(
  { envelope, correlationId: flow, link }: JobControl,
  { near, far, signsAll }: { near: NodeApi; far: NodeApi; signsAll: boolean },
): readonly UndoMessage[] | KinoError {
  const { access } = near.router;
  const forged = access.enforces && envelope.undo!.find((each) => !isAuthentic(each, flow));
  if (forged) {
    const reason = `The undo message ${quoted(forged.route)} is not as its author signed it.`;
    return access.distrust(link.peer.service, reason);
  }
  const { credential, service } = far.router.access;
  const messages = envelope.undo!.map((message) => {
    if (message.signature && !signsAll) return message;
    if (!credential) return { ...message, author: undefined, signature: undefined };
    const { author = { id: far.id, service, serial: far.messenger.nextSerial() } } = message;
    const metadata = message.signature ? message.metadata : (message.metadata ?? envelope.metadata);
    return signedUndo({ ...message, metadata }, author, flow, credential);
  });
  if (sizeOfUndo(messages) <= MAX_UNDO_BYTES) return messages;
  const limit = `A flow's undo messages may take ${MAX_UNDO_BYTES} bytes in all`;
  return new KinoError('TOO_LARGE', `${limit}, each with its metadata once it is signed.`);
}
