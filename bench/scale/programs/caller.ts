import 'reflect-metadata';
import { Logger } from '@nestjs/common';
import { ClientKino, type ClientKinoOptions } from 'nestjs-kino';
import { lastValueFrom } from 'rxjs';
import { obey } from '../../support/obey.js';
import { cpuMs } from './cpu.js';

Logger.overrideLogger(['error']);

let client: ClientKino;

/** One node that calls the others. */
export const commands = obey({
  async start(options: ClientKinoOptions) {
    client = new ClientKino({ routeTimeoutMs: 30_000, ...options });
    const joined = new Promise((resolve) => client.on('rendezvousConnected', resolve));
    await Promise.all([client.connect(), joined]);
  },
  waitFor: (routes: string[]) => client.waitForRoutes(routes),
  /** Calls each of the routes, all at once. */
  async call(routes: string[]) {
    await Promise.all(routes.map((route) => lastValueFrom(client.send(route, {}))));
  },
  openLinks: () => client.stats().links.filter(({ state }) => state !== 'opening').length,
  peersLost: () => client.stats().counters.peersLost,
  cpuMs,
});
