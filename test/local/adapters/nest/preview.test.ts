import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { AsyncMicroserviceOptions } from '@nestjs/microservices';
import { KinoModule, RendezvousModule, ServerKino } from 'nestjs-kino';
import { describe, expect, it, vi } from 'vitest';
import { answering } from '../../../support/handlers.js';

describe("in Nest's preview mode", () => {
  const preview = { preview: true, abortOnError: false, logger: false } as const;
  const useFactory = vi.fn(() => ({ service: 'math', rendezvous: '127.0.0.1:1' }));

  @Module({
    imports: [
      KinoModule.forRootAsync({ useFactory }),
      KinoModule.forWorkers({ module: new URL('absent.js', import.meta.url) }),
      RendezvousModule.forRootAsync({ useFactory: () => (useFactory(), {}) }),
    ],
    controllers: [answering('sum', () => 0), answering('own', () => 0, { local: true })],
  })
  class AppModule {}

  it('a pure microservice initialises and closes, and starts nothing', async () => {
    const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(AppModule, {
      ...preview,
      inject: [ServerKino],
      useFactory: (strategy: ServerKino) => ({ strategy }),
    });
    await app.init();
    await expect(app.listen()).rejects.toThrow(/preview mode is not supported/);
    expect(() => app.unwrap()).toThrow('Not initialized');
    await app.close();
    expect(useFactory).not.toHaveBeenCalled();
  });

  it('a hybrid app attaches its server, and starts nothing', async () => {
    const app = await NestFactory.create(AppModule, preview);
    const server = app.get(ServerKino);
    app.connectMicroservice({ strategy: server }, { inheritAppConfig: true });
    await app.init();
    expect(() => server.unwrap()).toThrow('Not initialized');
    await app.close();
    expect(useFactory).not.toHaveBeenCalled();
  });
});
