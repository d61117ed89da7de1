import { Global, Injectable, Module } from '@nestjs/common';
import type { INestApplication, ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Transport, type AsyncMicroserviceOptions } from '@nestjs/microservices';
import { ClientKino, KinoMessage, KinoModule, RendezvousModule, ServerKino } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { closeLater } from '../../support/closing.js';
import { compile, startApp, startRendezvous, useCluster } from '../../support/cluster.js';
import { answering, handling, hearing } from '../../support/handlers.js';
import { logs, recordingLogger } from '../../support/logs.js';
import { freePort } from '../../support/ports.js';
import { completionOf } from '../../support/replies.js';
import { ask } from '../../support/traffic.js';
import { failureOf, latch, until } from '../../support/waiting.js';

@KinoMessage('setup.ping')
class Ping {}

const controllers = [answering('ping', () => 'pong')];
const warnings = () => logs.filter((line) => line.startsWith('warn:'));

const attach = (app: INestApplication, deferInitialization = false) =>
  app.connectMicroservice(
    { strategy: app.get(ServerKino) },
    { inheritAppConfig: true, deferInitialization },
  );

describe('an app on KinoModule', () => {
  const cluster = useCluster('zeromq', { newestFirst: true });
  const kino = () => KinoModule.forRoot({ ...cluster.options, service: 'pinged' });

  async function createHybrid({ imports = [], ...metadata }: ModuleMetadata) {
    const module = await compile({ ...metadata, imports: [kino(), ...imports] });
    return closeLater(module.createNestApplication());
  }

  const routesSeenBy = (client: ClientKino) =>
    client.nodes().find(({ service }) => service === 'pinged')?.routes;

  it('starts as a pure microservice by NestFactory', async () => {
    @Module({ imports: [kino()], controllers })
    class AppModule {}
    const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(AppModule, {
      logger: recordingLogger,
      inject: [ServerKino],
      useFactory: (strategy) => ({ strategy }),
    });
    await closeLater(app).listen();
    expect(await ask(await cluster.client(), 'ping')).toBe('pong');
    expect(warnings()).toEqual([]);
  });

  const ORDERS = {
    'microservices first': async (app: INestApplication) => {
      attach(app);
      await app.startAllMicroservices();
      await app.listen(0, '127.0.0.1');
    },
    'HTTP first': async (app: INestApplication) => {
      attach(app);
      await app.listen(0, '127.0.0.1');
      await app.startAllMicroservices();
    },
    'deferred initialisation': async (app: INestApplication) => {
      attach(app, true);
      await app.startAllMicroservices();
      await app.init();
    },
  };

  it.each(Object.entries(ORDERS))(
    'announces routes only after its slowest module has bootstrapped: %s',
    async (_, main) => {
      const [reached, finish] = [latch(), latch()];
      let isReady = false;
      class Warming {
        async onApplicationBootstrap() {
          reached.open();
          await finish.opened;
          isReady = true;
        }
      }
      const app = await createHybrid({
        controllers: [answering('ready', () => isReady)],
        providers: [Warming],
      });
      const starting = main(app);
      await reached.opened;

      const client = await cluster.client();
      expect(routesSeenBy(client)).toEqual([]);
      const early = ask(client, 'ready');
      finish.open();
      await starting;
      expect(await early).toBe(true);
      expect(warnings()).toEqual([]);
    },
  );

  it('announces nothing until its microservices are started', async () => {
    const app = await createHybrid({ controllers });
    attach(app);
    await app.init();
    const client = await cluster.client();
    expect(routesSeenBy(client)).toEqual([]);
    await app.startAllMicroservices();
    expect(await ask(client, 'ping')).toBe('pong');
  });

  it("can call others from each of Nest's hooks, and takes their calls only in between", async () => {
    await cluster.app('other', { controllers: [answering('echo', (data) => data)] });
    const seen: unknown[] = [];
    const hooksOf = (name: string) => {
      @Injectable()
      class Hooks {
        constructor(readonly client: ClientKino) {}

        onModuleInit = () => this.note('init');
        onApplicationBootstrap = () => this.note('bootstrap');
        onModuleDestroy = () => this.note('destroy');
        beforeApplicationShutdown = () => this.note('before shutdown');

        async note(hook: string) {
          const { routes } = this.client.nodes()[0]!;
          seen.push([await ask(this.client, 'echo', `${name} ${hook}`), routes]);
        }
      }
      return Hooks;
    };
    @Global()
    @Module({ providers: [hooksOf('global')] })
    class GlobalModule {}
    @Module({ providers: [hooksOf('feature')] })
    class FeatureModule {}
    const app = await createHybrid({
      imports: [GlobalModule, FeatureModule],
      providers: [hooksOf('root')],
      controllers,
    });
    attach(app);
    await app.startAllMicroservices();
    await app.init();
    expect(app.get(ClientKino).nodes()[0]?.routes).toEqual(['ping']);
    await app.close();

    const inward = ['global', 'feature', 'root'];
    const each = (hook: string, names: string[]) => names.map((name) => [`${name} ${hook}`, []]);
    expect(seen).toEqual([
      ...each('init', inward),
      ...each('bootstrap', inward),
      ...each('destroy', inward.toReversed()),
      ...each('before shutdown', inward.toReversed()),
    ]);
  });

  it.each([
    ['a pattern', controllers[0]!],
    ['a typed message', handling(Ping, () => {})],
  ])(
    'is told the line to add if it handles %s but never attached the server',
    async (_, controller) => {
      await (await createHybrid({ controllers: [controller] })).init();
      expect(warnings()).toEqual([
        expect.stringContaining(
          'app.connectMicroservice({ strategy: app.get(ServerKino) }, { inheritAppConfig: true })',
        ),
      ]);
      expect(warnings()[0]).toContain(`${controller.name}.handle`);
    },
  );

  it('is not warned if it only sends', async () => {
    await (await createHybrid({})).init();
    expect(warnings()).toEqual([]);
  });

  it('is warned of its typed handlers only, if another transport serves its patterns', async () => {
    for (const typed of [[], [handling(Ping, () => {})]]) {
      const app = await createHybrid({ controllers: [...controllers, ...typed] });
      app.connectMicroservice({
        transport: Transport.TCP,
        options: { host: '127.0.0.1', port: 0 },
      });
      await app.init();
      expect(warnings()).toHaveLength(typed.length);
    }
  });
});

describe('a network of one', () => {
  it('works in its process, and opens no socket', async () => {
    const network = { attach: () => Promise.reject(new Error('No network was to be used.')) };
    const heard: unknown[] = [];
    const { client, hub, id } = closeLater(
      await startApp({
        controllers: [
          ...controllers,
          handling(Ping, () => 'typed'),
          hearing('news', (n) => heard.push(n)),
        ],
        options: { network, routeTimeoutMs: 20 },
      }),
    );
    expect(await ask(client, 'ping')).toBe('pong');
    expect(await hub.request(new Ping())).toBe('typed');
    await completionOf(client.emit('news', 1));
    await completionOf(client.broadcast('news', 2));
    await until(() => heard.length === 2);
    expect((await failureOf(ask(client, 'missing'))).code).toBe('NO_ROUTE');
    expect(client.nodes()).toMatchObject([{ id, address: '' }]);
  });
});

describe('an app whose rendezvous is down', () => {
  async function startAlone(options = {}) {
    const rendezvous = `127.0.0.1:${await freePort()}`;
    const app = await startApp({ controllers, options: { service: 'a', rendezvous, ...options } });
    return { ...closeLater(app), rendezvous };
  }

  it('starts, says so, serves itself, and joins later', async () => {
    const { client, server, rendezvous } = await startAlone();
    const statuses: string[] = [];
    server.status.subscribe((status) => statuses.push(status));
    expect(warnings()).toEqual([
      expect.stringContaining(`Cannot reach the rendezvous at ${rendezvous}`),
    ]);
    expect(await ask(client, 'ping')).toBe('pong');

    const waiting = ask(closeLater(new ClientKino({ rendezvous })), 'ping');
    closeLater(await startRendezvous({ listen: rendezvous }));
    expect(await waiting).toBe('pong');
    expect(statuses).toEqual(['reconnecting', 'connected']);
  });

  it('blames the rendezvous for a call that cannot be routed', async () => {
    const { client, rendezvous } = await startAlone({ routeTimeoutMs: 50 });
    expect(await failureOf(ask(client, 'elsewhere'))).toMatchObject({
      code: 'UNAVAILABLE',
      mayHaveRun: false,
      message: expect.stringContaining(rendezvous),
    });
  });

  it('holds an event back until it knows all who listen', async () => {
    const { client, rendezvous, deadLetters } = await startAlone();
    const heard: string[] = [];
    for (const service of ['mail', 'audit']) {
      const listener = hearing('news', () => heard.push(service));
      closeLater(await startApp({ controllers: [listener], options: { service, rendezvous } }));
    }
    const emitting = completionOf(client.emit('news', 1));
    closeLater(await startRendezvous({ listen: rendezvous }));
    await emitting;
    await until(() => heard.length === 2);
    expect(heard.toSorted()).toEqual(['audit', 'mail']);
    expect(deadLetters).toEqual([]);
  });

  it('gives up on an event after routeTimeoutMs, with a dead letter', async () => {
    const { client, deadLetters } = await startAlone({ routeTimeoutMs: 50 });
    client.emit('news', 1);
    expect(await until(() => deadLetters[0])).toMatchObject({ route: 'news', message: 1 });
  });
});

it('an app can hold the rendezvous that it joins', async () => {
  const rendezvous = `127.0.0.1:${await freePort()}`;
  const imports = [RendezvousModule.forRoot({ listen: rendezvous })];
  const app = closeLater(
    await startApp({ imports, controllers, options: { service: 'a', rendezvous } }),
  );
  const client = closeLater(new ClientKino({ rendezvous }));
  expect(await ask(client, 'ping')).toBe('pong');
  await client.close();
  await app.close();
  expect(warnings()).toEqual([]);
});
