import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { Worker } from 'node:worker_threads';
import type { Address } from '../address.js';
import type { Listener } from '../network.js';

/**
 * Puts several CURVE listeners behind one port, for while a network changes its secret, and for a rendezvous
 * that has a key of its own. A socket can have only one key, and a client must know it beforehand.
 *
 * What a client sends is copied to every listener. All reply with the same greeting, which the
 * client gets once. Only the listener with the right key says more, and it keeps the connection.
 * The splitter sees only ciphertext. It has a thread of its own, so that heartbeats still pass while
 * the event loop is blocked.
 */
export async function listenAsSplitter(address: Address, ports: number[]): Promise<Listener> {
  const worker = new Worker(SPLITTER_SCRIPT, {
    eval: true,
    workerData: { address, ports },
    execArgv: [],
  });
  const [{ port }] = (await once(worker, 'message')) as [AddressInfo];
  return {
    address: { host: address.host, port },
    close: async () => void (await worker.terminate()),
  };
}

/**
 * What the thread runs. A bundle has no other file to start it from, and a function's own source will
 * not do, since a bundler adds calls of its helpers to it. A test checks the types in this text.
 */
export const SPLITTER_SCRIPT = `
  const net = process.getBuiltinModule('node:net');
  const { parentPort, workerData } = process.getBuiltinModule('node:worker_threads');
  /** @type {{ address: { host: string, port: number }, ports: number[] }} */
  const { address, ports } = workerData;
  /** ZMTP's greeting, which is the same from every listener. */
  const GREETING_BYTES = 64;

  const server = net.createServer({ noDelay: true }, (client) => {
    const sockets = ports.map((port) => net.connect({ host: '127.0.0.1', port, noDelay: true }));
    const rivals = new Set(sockets);
    let greeted = 0;
    client
      .on('error', () => {})
      .on('close', () => sockets.forEach((socket) => socket.destroySoon()));
    for (const socket of sockets) {
      let heard = 0;
      /** @param {Buffer} bytes */
      const listen = (bytes) => {
        heard += bytes.length;
        if (heard > greeted)
          client.write(bytes.subarray(Math.max(0, bytes.length - (heard - greeted))));
        greeted = Math.max(greeted, heard);
        if (heard <= GREETING_BYTES) return;
        for (const rival of sockets) if (rival !== socket) rival.destroy();
        socket.off('data', listen).pipe(client);
      };
      socket.on('data', listen).on('error', () => {});
      socket.on('close', () => {
        client.unpipe(socket);
        if (rivals.delete(socket) && rivals.size === 0) client.destroySoon();
        else client.resume();
      });
      client.pipe(socket);
    }
  });
  server.listen({ ...address, backlog: 4096 }, () => {
    // From here on an error is one connection that could not be accepted, as for lack of descriptors.
    server.on('error', () => {});
    parentPort?.postMessage(server.address());
  });
`;
