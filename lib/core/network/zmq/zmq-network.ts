import { createSocket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { isIPv6 } from 'node:net';
import { isolated } from '../../runtime/async-context.js';
import { describeError } from '../../runtime/log.js';
import { formatAddress, type Address } from '../address.js';
import { withFastPath, type IpHost } from '../fast-path/fast-path.js';
import { SHARED_KEY, type Accept, type Listener, type Network } from '../network.js';
import { deriveKeys, z85 } from './curve-keys.js';
import { DealerConnection } from './dealer-connection.js';
import { listenOnRouter, type RouterKeys } from './router-listener.js';
import { loadZmq, type SocketSettings } from './sockets.js';
import { listenAsSplitter } from './splitter.js';

/** TCP through ZeroMQ: one ROUTER to listen, and a DEALER for each connection dialled. */
export const zmqNetwork: Network = {
  async attach(given) {
    const { secrets, credential, timeoutMs, log, fastPath } = given;
    const { keepsSharedKey = false, reportsHandshakes = false } = given;
    const zmq = await loadZmq();
    if (secrets.length > 0 && !zmq.library.capability.curve) {
      throw new Error('The option "secret" needs CURVE, which this build of zeromq lacks.');
    }
    const keyring = await Promise.all(secrets.map(deriveKeys));
    const settings = {
      zmq,
      keyring,
      credential,
      keepsSharedKey,
      timeoutMs,
      log,
      reportsHandshakes,
    };
    const first = async (address: Address): Promise<Address> => (await resolve(address))[0]!;
    const host: IpHost = {
      listen: (address, accept) =>
        isolated(async () => listen(settings, await first(address), accept)),
      dial: (address, listener, keys = [SHARED_KEY]) =>
        isolated(() => new DealerConnection(settings, resolve(address), listener, keys)),
      resolve,
      interfaceToward,
    };
    return fastPath ? withFastPath(host, fastPath, given) : host;
  },
};

async function listen(
  settings: SocketSettings,
  address: Address,
  accept: Accept,
): Promise<Listener> {
  const keyring = listeningKeys(settings);
  const routers: Listener[] = [];
  const closeRouters = async (): Promise<void> =>
    void (await Promise.all(routers.map((router) => router.close())));
  try {
    if (keyring.length < 2)
      return await listenOnRouter({ ...settings, keys: keyring[0] }, address, accept);
    // Each key gets a ROUTER on loopback, behind the splitter. Every connection is offered to
    // all, and fails at all but one, so failed handshakes are not logged.
    for (const keys of keyring) {
      routers.push(
        await listenOnRouter(
          { ...settings, keys, reportsHandshakes: false },
          { host: '127.0.0.1', port: 0 },
          accept,
        ),
      );
    }
    const splitter = await listenAsSplitter(
      address,
      routers.map((router) => router.address.port),
    );
    return { address: splitter.address, close: () => closeRouters().then(splitter.close) };
  } catch (cause) {
    await closeRouters();
    const { code } = cause as { code?: string };
    const message = `Cannot listen on ${formatAddress(address)}: ${describeError(cause)} (${code}).`;
    throw Object.assign(new Error(message, { cause }), { code });
  }
}

function listeningKeys({ keyring, credential, keepsSharedKey }: SocketSettings): RouterKeys[] {
  const shared = keyring.map(({ server, client }) => ({
    secretKey: server.secretKey,
    clientKeys: [client.publicKey],
  }));
  if (!credential) return shared;
  const own = {
    secretKey: z85(credential.curveSeed()),
    clientKeys: shared.flatMap(({ clientKeys }) => clientKeys),
    ownKey: credential.key,
  };
  return keepsSharedKey ? [own, ...shared] : [own];
}

/**
 * Every record of a name, IPv4 first. Given the name itself, libzmq would look it up on the thread
 * that carries all traffic, and try only one record.
 */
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
