import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { RendezvousModule, RendezvousServer } from 'nestjs-kino';
import { obey } from '../../support/obey.js';

export const commands = obey({
  /** Resolves to the address that it listens on. */
  async start(listen: string) {
    const module = RendezvousModule.forRoot({ listen });
    const app = await NestFactory.createApplicationContext(module, { logger: ['error'] });
    return app.get(RendezvousServer).address;
  },
});
