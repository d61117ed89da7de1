import { fileURLToPath } from 'node:url';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientProxyFactory, Ctx, GrpcMethod, Payload, Transport } from '@nestjs/microservices';
import type {
  ClientGrpcProxy,
  ClientOptions,
  ClientProxy,
  MicroserviceOptions,
} from '@nestjs/microservices';
import { firstValueFrom, type Observable } from 'rxjs';
import { PEERS } from '../peers.js';
import { HOST, QUIET, type Contender, type Payload as Body, type Venue } from './contender.js';
import { callPatterns, patternController } from './patterns.js';

export async function listen(controller: new () => object, options: MicroserviceOptions) {
  @Module({ controllers: [controller] })
  class App {}
  const app = await NestFactory.createMicroservice(App, { ...options, ...QUIET });
  await app.listen();
}

type Options = MicroserviceOptions & ClientOptions;

function builtIn(optionsOf: (venue: Venue, index: number) => object): Contender {
  const clientOf = (venue: Venue, index: number) =>
    ClientProxyFactory.create(optionsOf(venue, index) as Options) as ClientProxy;
  return {
    serve: (venue, index, handled) =>
      listen(
        patternController(
          handled,
          index + 1 < venue.ports.length ? clientOf(venue, index + 1) : undefined,
        ),
        optionsOf(venue, index) as Options,
      ),
    connect: (venue) => callPatterns(clientOf(venue, 0)),
  };
}

export const tcp = builtIn(({ ports }, index) => ({
  transport: Transport.TCP,
  options: { host: HOST, port: ports[index] },
}));

/** A pre-shared key needs no certificate, and once the handshake is over it costs the same. */
const psk = Buffer.alloc(32, 'for the benchmark alone');
const TLS = { minVersion: 'TLSv1.3', ciphers: 'TLS_AES_128_GCM_SHA256' };
const withTls = (more: object) =>
  builtIn(({ ports }, index) => ({
    transport: Transport.TCP,
    options: { host: HOST, port: ports[index], tlsOptions: { ...TLS, ...more } },
  }));
export const tls: Contender = {
  serve: withTls({ pskCallback: () => psk }).serve,
  connect: withTls({ pskCallback: () => ({ psk, identity: 'bench' }), checkServerIdentity() {} })
    .connect,
};

/** Many servers in one process, each at an address of its own on loopback, and a client for each. */
const crowdOf = ({ crowd, ports }: Venue) =>
  Array.from({ length: crowd!.peers }, (_, peer) => ({
    transport: Transport.TCP as const,
    options: { host: `127.0.1.${peer + 1}`, port: ports[0] },
  }));
export const tcpCrowd: Contender = {
  async serve(venue, _, handled) {
    for (const options of crowdOf(venue)) await listen(patternController(handled), options);
  },
  async connect(venue) {
    const callers = await Promise.all(
      crowdOf(venue).map((options) => callPatterns(ClientProxyFactory.create(options))),
    );
    return { echo: (payload) => callers[payload.n % callers.length]!.echo(payload) };
  },
};

export const nats = builtIn(({ broker }) => ({
  transport: Transport.NATS,
  options: { servers: [`${HOST}:${broker}`] },
}));
export const redis = builtIn(({ broker }) => ({
  transport: Transport.REDIS,
  options: { host: HOST, port: broker },
}));

function grpcOptions({ ports }: Venue) {
  const protoPath = fileURLToPath(new URL('echo.proto', PEERS));
  return {
    transport: Transport.GRPC,
    options: { package: 'bench', protoPath, url: `${HOST}:${ports[0]}` },
  } as const;
}

export const grpc: Contender = {
  serve(venue) {
    @Controller()
    class Echo {
      @GrpcMethod('Echo', 'Echo')
      echo(@Payload() payload: Body, @Ctx() _metadata: unknown): Body {
        return payload;
      }
    }
    return listen(Echo, grpcOptions(venue));
  },
  async connect(venue) {
    const client = ClientProxyFactory.create(grpcOptions(venue)) as ClientGrpcProxy;
    const service = client.getService<{ echo(payload: Body): Observable<Body> }>('Echo');
    return { echo: (payload) => firstValueFrom(service.echo(payload)) };
  },
};
