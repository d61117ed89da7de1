import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';

/** Holds a loopback port, chosen by the system unless one is given, until it is released. */
export async function occupyPort(wanted = 0) {
  const server = createServer((socket) => socket.destroy()).listen(wanted, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  const release = () => new Promise<void>((resolve) => server.close(() => resolve()));
  return { port, address: `127.0.0.1:${port}`, release };
}

/** A loopback port that nothing listens on. */
export async function freePort() {
  const { port, release } = await occupyPort();
  await release();
  return port;
}
