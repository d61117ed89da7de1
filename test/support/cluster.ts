import 'reflect-metadata';
import type { INestMicroservice, ModuleMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  ClientKino,
  KinoModule,
  MessageHub,
  RendezvousModule,
  RendezvousServer,
  ServerKino,
} from 'nestjs-kino';
import { MemoryNetwork } from 'nestjs-kino/testing';
import type { ClientKinoOptions, DeadLetter, KinoOptions, RendezvousOptions } from 'nestjs-kino';
import { afterAll, afterEach, beforeAll } from 'vitest';
import { recordingLogger } from './logs.js';
import { until } from './waiting.js';

export const NETWORKS = ['zeromq', 'memory'] as const;

export interface AppSpec extends ModuleMetadata {
  options?: KinoOptions;
  /** Runs before the app starts, as for global pipes. */
  configure?: (app: INestMicroservice) => void;
}

export function compile(metadata: ModuleMetadata) {
  return Test.createTestingModule(metadata).setLogger(recordingLogger).compile();
}

export async function startRendezvous(options: RendezvousOptions = {}) {
  const module = await compile({
    imports: [RendezvousModule.forRoot({ listen: '127.0.0.1:0', ...options })],
  });
  await module.init();
  return { address: module.get(RendezvousServer).address, close: () => module.close() };
}

/** Starts a pure microservice on `KinoModule`. The caller closes it. */
export async function startApp({ options = {}, configure, imports = [], ...rest }: AppSpec) {
  const module = await compile({ ...rest, imports: [KinoModule.forRoot(options), ...imports] });
  const server = module.get(ServerKino);
  const app = module.createNestMicroservice({ strategy: server });
  const deadLetters: DeadLetter[] = [];
  server.on('deadLetter', (letter) => deadLetters.push(letter));
  configure?.(app);
  await app.listen();
  const client = module.get(ClientKino);
  const hub = module.get(MessageHub);
  return { app, server, client, hub, deadLetters, id: server.nodeId, close: () => app.close() };
}

export type App = Awaited<ReturnType<typeof startApp>>;

/**
 * One rendezvous for the tests of a `describe`, and apps and clients that last for one test. Each
 * has heard of all the others by the time that it is returned.
 *
 * Callers usually start last. With `newestFirst` they close first, so that no server has to wait for
 * them to confirm its replies.
 */
export function useCluster(kind: (typeof NETWORKS)[number], { newestFirst = false } = {}) {
  const network = kind === 'memory' ? new MemoryNetwork() : undefined;
  let rendezvous: Awaited<ReturnType<typeof startRendezvous>>;
  const members: { client: ClientKino; close(): Promise<void>; isUp: boolean }[] = [];

  beforeAll(async () => void (rendezvous = await startRendezvous({ network })));
  afterEach(async () => {
    if (newestFirst) members.reverse();
    for (const member of members.splice(0)) await member.close();
  });
  afterAll(() => rendezvous.close());

  async function join(client: ClientKino, close: () => Promise<void>) {
    const member = { client, close, isUp: true };
    client.status.subscribe((status) => (member.isUp = status === 'connected'));
    members.push(member);
    const [self] = client.nodes();
    const knowsIt = ({ client: other, isUp }: typeof member) =>
      !isUp ||
      other
        .nodes()
        .some(({ id, routes }) => id === self!.id && routes.length === self!.routes.length);
    await until(() => members.every(knowsIt));
  }

  const cluster = {
    network,
    /** What every member needs in order to join. */
    get options() {
      // The services of the test before have left, and are not to be waited for.
      return { rendezvous: rendezvous.address, network, restartGraceMs: 0 };
    },
    async app(service: string, spec: AppSpec = {}) {
      const options = { ...cluster.options, service, gracePeriodMs: 1_000, ...spec.options };
      const app = await startApp({ ...spec, options });
      await join(app.client, app.close);
      return app;
    },
    async client(options: ClientKinoOptions = {}) {
      const client = new ClientKino({ ...cluster.options, gracePeriodMs: 1_000, ...options });
      await client.connect();
      await join(client, () => client.close());
      return client;
    },
  };
  return cluster;
}
