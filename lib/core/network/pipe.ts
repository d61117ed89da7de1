import type { Clock } from '../runtime/clock.js';
import type { Accept, Connection, ConnectionListener } from './network.js';

/**
 * A connection within one node. Frames cross on a later turn of the event loop, so that a busy
 * local conversation cannot starve I/O.
 */
export function pipe(clock: Clock, near: ConnectionListener, accept: Accept): Connection {
  let isOpen = true;
  const toward = (listener: () => ConnectionListener): Connection => ({
    send: (frame) => clock.nextTurn(() => isOpen && listener().frame(frame)),
    close: () =>
      clock.nextTurn(() => {
        if (isOpen) listener().closed('the connection closed');
        isOpen = false;
      }),
  });
  const far = accept(toward(() => near));
  return toward(() => far);
}
