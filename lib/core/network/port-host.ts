import { MessageChannel, type MessagePort } from 'node:worker_threads';
import type { Address } from './address.js';
import type { Accept, Connection, ConnectionListener, Dialler } from './network.js';

/** Links between threads. `deliver` must get the port to `acceptPort` in the thread at that address. */
export function portDialler(deliver: (address: Address, port: MessagePort) => void): Dialler {
  return {
    dial(address, listener) {
      const { port1, port2 } = new MessageChannel();
      deliver(address, port2);
      return connectionOn(port1, () => listener);
    },
  };
}

export function acceptPort(port: MessagePort, accept: Accept): void {
  const listener = accept(connectionOn(port, () => listener));
}

function connectionOn(port: MessagePort, listener: () => ConnectionListener): Connection {
  port.on('message', (bytes: ArrayBuffer) => listener().frame(Buffer.from(bytes)));
  port.once('close', () => listener().closed('its thread ended'));
  return {
    send(frame) {
      // A copy of the frame alone, since a small one shares its memory with others.
      const { buffer } = new Uint8Array(frame);
      port.postMessage(buffer, [buffer]);
    },
    close() {
      port.removeAllListeners();
      port.close();
    },
  };
}
