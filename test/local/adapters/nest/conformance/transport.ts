import type { AddressInfo, Server as NetServer } from 'node:net';
import type { INestMicroservice, ModuleMetadata, Type } from '@nestjs/common';
import { ClientsModule, ClientTCP, ServerTCP } from '@nestjs/microservices';
import type { ClientProxy, Deserializer, Serializer, Server } from '@nestjs/microservices';
import { ClientKino, ServerKino } from 'nestjs-kino';
import { MemoryNetwork } from 'nestjs-kino/testing';
import { afterAll, beforeAll } from 'vitest';
import { closeLater } from '../../../../support/closing.js';
import { compile, startRendezvous } from '../../../../support/cluster.js';

export const TRANSPORTS = ['tcp', 'zeromq', 'memory'] as const;

type AnyServer = Omit<Server, 'on'>;

export interface SideOptions {
  serializer?: Serializer;
  deserializer?: Deserializer;
  gracePeriodMs?: number;
}

interface ServiceSpec extends ModuleMetadata {
  serverOptions?: SideOptions;
  clientOptions?: SideOptions;
  configure?: (app: INestMicroservice) => unknown;
}

/** All that differs between transports: how a server is made, and how a client finds it. */
interface Driver {
  Client: Type;
  createServer(options?: SideOptions): AnyServer;
  addressOf(server: AnyServer): object;
}

const tcp: Driver = {
  Client: ClientTCP,
  createServer: ({ gracePeriodMs: gracePeriod, ...options } = {}) =>
    new ServerTCP({
      host: '127.0.0.1',
      port: 0,
      ...(gracePeriod && { gracefulShutdown: true, gracePeriod }),
      ...options,
    } as never),
  addressOf: (server) => ({
    host: '127.0.0.1',
    port: (server.unwrap<NetServer>().address() as AddressInfo).port,
  }),
};

function useKino(network: MemoryNetwork | undefined): Driver {
  let rendezvous: Awaited<ReturnType<typeof startRendezvous>>;
  beforeAll(async () => void (rendezvous = await startRendezvous({ network })));
  afterAll(() => rendezvous.close());
  return {
    Client: ClientKino,
    createServer: (options) =>
      new ServerKino({
        service: 'math',
        rendezvous: rendezvous.address,
        network,
        gracePeriodMs: 100,
        ...options,
      }),
    addressOf: () => ({ to: 'math', rendezvous: rendezvous.address, network, restartGraceMs: 0 }),
  };
}

/** Services and clients in their drop-in forms, each lasting for one test. */
export function useTransport(kind: (typeof TRANSPORTS)[number]) {
  const driver =
    kind === 'tcp' ? tcp : useKino(kind === 'memory' ? new MemoryNetwork() : undefined);

  /** What `ClientsModule` needs in order to reach a server that listens. */
  function registration(server: AnyServer, options = {}, customClass = driver.Client) {
    return { customClass, options: { ...driver.addressOf(server), ...options } };
  }

  async function clientOf(...args: Parameters<typeof registration>) {
    const imports = [ClientsModule.register([{ name: 'MATH', ...registration(...args) }])];
    return closeLater(await compile({ imports })).get<ClientProxy>('MATH');
  }

  async function start({ serverOptions, clientOptions, configure, ...metadata }: ServiceSpec) {
    const server = driver.createServer(serverOptions);
    const app = closeLater((await compile(metadata)).createNestMicroservice({ strategy: server }));
    configure?.(app);
    await app.listen();
    return { app, server, client: await clientOf(server, clientOptions) };
  }

  const serve = async (...controllers: Type[]) => (await start({ controllers })).client;
  return { ...driver, isKino: kind !== 'tcp', registration, clientOf, start, serve };
}

export type Transport = ReturnType<typeof useTransport>;
