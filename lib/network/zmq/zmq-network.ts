import { createSocket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { isIPv6 } from 'node:net';
import { detached } from '../../runtime/clock.js';
import type { Address } from '../address.js';
import type { Network } from '../network.js';
import { deriveKeys } from './curve-keys.js';
import { DealerConnection } from './dealer-connection.js';
import { listenOnRouter } from './router-listener.js';
import { loadZmq } from './sockets.js';

/** TCP through ZeroMQ: one ROUTER to listen, and a DEALER for each connection dialled. */
export const zmqNetwork: Network = {
  async attach({ secret, timeoutMs, log }) {
    const zmq = await loadZmq();
    if (secret !== undefined && !zmq.library.capability.curve) {
      throw new Error('The option "secret" needs CURVE, which this build of zeromq lacks.');
    }
    const keys = secret === undefined ? undefined : await deriveKeys(secret);
    const settings = { zmq, keys, timeoutMs, log };
    const first = async (address: Address): Promise<Address> => (await resolve(address))[0]!;
    return {
      listen: (address, accept) =>
        detached(async () => listenOnRouter(settings, await first(address), accept)),
      dial: (address, listener) =>
        detached(() => new DealerConnection(settings, first(address), listener)),
      resolve,
      interfaceToward,
    };
  },
};

/** libzmq would resolve names on the thread that carries all traffic, and try one record only. */
async function resolve({ host, port }: Address): Promise<Address[]> {
  const records = await lookup(host, { all: true });
  return records
    .toSorted((a, b) => a.family - b.family)
    .map(({ address }) => ({ host: address, port }));
}

/** Connecting a UDP socket sends nothing, but has the kernel choose a source address. */
async function interfaceToward({ host, port }: Address): Promise<string> {
  const socket = createSocket(isIPv6(host) ? 'udp6' : 'udp4');
  try {
    socket.connect(port, host);
    await once(socket, 'connect');
    return socket.address().address;
  } finally {
    socket.close();
  }
}
