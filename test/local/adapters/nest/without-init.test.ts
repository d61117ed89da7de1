import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Global, Module, type ModuleMetadata } from '@nestjs/common';
import { MessagePattern, Transport } from '@nestjs/microservices';
import { KinoModule, ServerKino } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { compile, useCluster } from '../../../support/cluster.js';
import { answering } from '../../../support/handlers.js';
import { logs } from '../../../support/logs.js';
import { ask } from '../../../support/traffic.js';
import { latch, until } from '../../../support/waiting.js';

const warnings = () => logs.filter((line) => line.startsWith('warn:'));

describe('an app that calls startAllMicroservices()', () => {
  const cluster = useCluster('memory', { newestFirst: true });

  async function start({ imports = [], controllers = [], providers }: ModuleMetadata = {}) {
    const module = await compile({
      imports: [...imports, KinoModule.forRoot({ ...cluster.options, service: 'pinged' })],
      controllers: [answering('ping', () => 'pong'), ...controllers],
      providers,
    });
    const app = closeLater(module.createNestApplication());
    app.connectMicroservice({ strategy: app.get(ServerKino) }, { inheritAppConfig: true });
    await app.startAllMicroservices();
    const client = await cluster.client({ routeTimeoutMs: 20_000 });
    const routes = () => client.nodes().find(({ service }) => service === 'pinged')?.routes;
    return { app, client, routes };
  }

  it('serves without init() if it has no start-up hooks, and can still call it later', async () => {
    const { app, client } = await start();
    expect(await ask(client, 'ping')).toBe('pong');
    await app.init();
    expect(await ask(client, 'ping')).toBe('pong');
    expect(warnings()).toEqual([]);
  });

  it('is told without init() of a handler that another transport was to serve', async () => {
    @Controller()
    class Tagged {
      @MessagePattern('old', Transport.RMQ)
      old() {}
    }
    await start({ controllers: [Tagged] });
    expect(await until(() => warnings()[0])).toContain('Tagged.old will get no messages');
  });

  class Database {
    onModuleInit() {}
  }
  @Controller()
  class Cache {
    onApplicationBootstrap() {}
  }
  @Module({})
  class Jobs {
    onModuleInit() {}
  }

  it.each<[string, ModuleMetadata]>([
    ['Database.onModuleInit', { providers: [{ provide: 'db', useFactory: () => new Database() }] }],
    ['Cache.onApplicationBootstrap', { controllers: [Cache] }],
    ['Jobs.onModuleInit', { imports: [Jobs] }],
  ])('is told that its routes wait for init() to run %s', async (hook, metadata) => {
    const { app, client, routes } = await start(metadata);
    expect(await until(() => warnings()[0])).toContain(
      `(${hook}). After app.startAllMicroservices(), call app.init()`,
    );
    expect(routes()).toEqual([]);
    await app.init();
    expect(await ask(client, 'ping')).toBe('pong');
  });

  it('is not told to call init() while the very first of its hooks takes long', async () => {
    const [reached, finish] = [latch(), latch()];
    @Global()
    @Module({})
    class Slow {
      onModuleInit = () => (reached.open(), finish.opened);
    }
    const module = await compile({ imports: [Slow, KinoModule.forRoot()] });
    const app = closeLater(module.createNestApplication());
    app.connectMicroservice({ strategy: app.get(ServerKino) });
    const starting = app.init();
    await reached.opened;
    await app.startAllMicroservices();
    // A wrong warning would come after a second, and there is nothing else to wait for.
    await sleep(1_500);
    finish.open();
    await starting;
    expect(warnings()).toEqual([]);
  });
});
