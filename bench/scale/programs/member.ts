import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { RendezvousModule, RendezvousServer, type RendezvousOptions } from 'nestjs-kino';
import { obey } from '../../support/obey.js';
import { cpuMs } from './cpu.js';

let server: RendezvousServer;

/** One member of a rendezvous cluster. */
export const commands = obey({
  async start(options: RendezvousOptions) {
    const module = RendezvousModule.forRoot(options);
    const app = await NestFactory.createApplicationContext(module, { logger: ['error'] });
    server = app.get(RendezvousServer);
  },
  isLeader: () => server.isLeader,
  cpuMs,
});
