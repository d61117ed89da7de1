import type { MessagePort } from 'node:worker_threads';
import { bufferOf } from '../../core/message/payload.js';
import { acceptPort, portDialler } from '../../core/network/port-host.js';
import { readUpdate, writeRegistration } from '../../core/rendezvous/protocol.js';
import type { MembershipParts, Presence } from '../../node/membership.js';
import type { Note } from './notes.js';

/** Joins the node of a worker thread to its pool, which stands in for the whole network. */
export function threadPresence(
  parts: MembershipParts,
  pool: MessagePort,
  address: string,
): Presence {
  const { router, identity, deadLetters } = parts;
  const tell = (note: Note): void =>
    pool.postMessage(note, note.kind === 'connect' ? [note.port] : []);
  const hear = (note: Note): void => {
    if (note.kind === 'connect')
      acceptPort(note.port, (connection) => router.peers.accept(connection));
    if (note.kind !== 'routes') return;
    router.directory.apply(readUpdate(bufferOf(note.frame)));
    router.reconsider();
  };
  identity.address = address;
  router.peers.dialler = portDialler((_, port) => tell({ kind: 'connect', port }));
  pool.on('message', hear);
  deadLetters.redirect = (error, route, facts) => {
    const { code, route: failedAt, node, mayHaveRun } = error;
    const note = {
      kind: 'deadLetter',
      error: { code, message: error.message, route: failedAt, node, mayHaveRun },
      route,
    } as const;
    try {
      tell({ ...note, error: { ...note.error, details: error.details }, facts });
    } catch {
      // A message that could not be encoded may not pass through a message port either.
      tell({ ...note, facts: { ...facts, message: undefined } });
    }
  };
  return {
    start: async () => parts.statusChanged(true),
    announce: (registration) => tell({ kind: 'routes', frame: writeRegistration(registration) }),
    settled: async () => {},
    close: async () => void pool.off('message', hear),
  };
}
