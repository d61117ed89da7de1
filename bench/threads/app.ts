import 'reflect-metadata';
import { Controller, Module, type INestMicroservice } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { MessagePattern, type AsyncMicroserviceOptions } from '@nestjs/microservices';
import { KinoModule, ServerKino } from 'nestjs-kino';
import { PrimesModule } from './primes.module.js';

@Controller()
class PingController {
  @MessagePattern('ping')
  ping(): string {
    return 'pong';
  }
}

/** An app that answers `ping` on its main thread, and `primes` on `threads` others, or on that too. */
export async function startApp(threads: number): Promise<INestMicroservice> {
  const module = new URL('primes.module.js', import.meta.url);
  const primes = threads === 0 ? PrimesModule : KinoModule.forWorkers({ module, threads });

  @Module({ imports: [KinoModule.forRoot(), primes], controllers: [PingController] })
  class AppModule {}

  const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(AppModule, {
    inject: [ServerKino],
    useFactory: (strategy: ServerKino) => ({ strategy }),
    logger: ['warn', 'error'],
  });
  await app.listen();
  return app;
}
