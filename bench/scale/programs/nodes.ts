import 'reflect-metadata';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Logger } from '@nestjs/common';
import { ServerKino, type KinoOptions } from 'nestjs-kino';
import { obey } from '../../support/obey.js';

Logger.overrideLogger(['error']);

const servers: ServerKino[] = [];
const losses: string[] = [];

function startNode(options: KinoOptions, routes: number): Promise<void> {
  const server = new ServerKino(options);
  servers.push(server);
  for (let route = 0; route < routes; route++) {
    server.addHandler(`${options.service}.route-${route}`, async () => route);
  }
  let hasJoined = false;
  server.on('rendezvousLost', ({ reason }) => hasJoined && losses.push(reason));
  return new Promise((resolve, reject) => {
    server.on('rendezvousConnected', () => {
      hasJoined = true;
      resolve();
    });
    server.listen((error) => error && reject(error));
  });
}

/** Any number of nodes, each with sockets of its own. */
export const commands = obey({
  /** Starts a node for each service, all at once. Resolves when the rendezvous has listed them. */
  async start(
    options: KinoOptions,
    services: string[],
    routes: number,
    credentials: Record<string, string> = {},
  ) {
    await Promise.all(
      services.map((service) =>
        startNode({ ...options, service, credential: credentials[service] }, routes),
      ),
    );
  },
  /** The reason for each time that a node had joined, and then lost the rendezvous. */
  losses: () => losses,
  /** The fewest routes that any of the nodes knows. */
  async fewestRoutes() {
    let fewest = Infinity;
    for (const server of servers) {
      const nodes = server.unwrap().nodes();
      fewest = Math.min(fewest, nodes.flatMap(({ routes }) => routes).length);
      await nextTurn();
    }
    return fewest;
  },
});
