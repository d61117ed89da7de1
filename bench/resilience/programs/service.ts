import 'reflect-metadata';
import type { AddressInfo, Server } from 'node:net';
import { Module, type DynamicModule, type INestApplicationContext } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Transport, type AsyncMicroserviceOptions } from '@nestjs/microservices';
import { KinoModule, ServerKino, type KinoOptions } from 'nestjs-kino';
import { obey } from '../../support/obey.js';
import { Backend, Routes, Store } from './routes.js';

export interface ServiceSettings extends KinoOptions {
  /** Whether it serves HTTP too. */
  isHybrid?: boolean;
  isStalled?: boolean;
}

@Module({ controllers: [Routes], providers: [Backend, Store] })
class ServiceModule {}

const SILENT = { logger: false } as const;
let app: INestApplicationContext;

async function startPure(module: DynamicModule) {
  const pure = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(module, {
    ...SILENT,
    inject: [ServerKino],
    useFactory: (strategy: ServerKino) => ({ strategy }),
  });
  await pure.listen();
  return pure;
}

async function startHybrid(module: DynamicModule) {
  const hybrid = await NestFactory.create(module, SILENT);
  hybrid.connectMicroservice({ strategy: hybrid.get(ServerKino) }, { inheritAppConfig: true });
  await hybrid.startAllMicroservices();
  await hybrid.listen(0, '127.0.0.1');
  return hybrid;
}

export const commands = obey({
  /** Resolves to its node's id. */
  async start({ isHybrid = false, isStalled = false, ...options }: ServiceSettings) {
    const module = { module: ServiceModule, imports: [KinoModule.forRoot(options)] };
    app = await (isHybrid ? startHybrid(module) : startPure(module));
    app.enableShutdownHooks().get(Backend).isStalled = isStalled;
    return app.get(ServerKino).nodeId;
  },

  /** The same routes on Nest's TCP transport. Resolves to its port. */
  async startOnTcp() {
    const tcp = await NestFactory.createMicroservice(ServiceModule, {
      ...SILENT,
      transport: Transport.TCP,
      options: { host: '127.0.0.1', port: 0 },
    });
    await tcp.listen();
    app = tcp;
    return (tcp.unwrap<Server>().address() as AddressInfo).port;
  },

  resume: () => void (app.get(Backend).isStalled = false),
  tally: () => app.get(Backend).tally,
  stats: () => app.get(ServerKino).stats(),
});
