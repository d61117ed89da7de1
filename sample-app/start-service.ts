import { ValidationPipe, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RpcException, type AsyncMicroserviceOptions } from '@nestjs/microservices';
import { ServerKino } from 'nestjs-kino';

/** Starts a microservice on the `ServerKino` that its module's `KinoModule` provides. */
export async function startService(module: Type): Promise<void> {
  const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(module, {
    inject: [ServerKino],
    useFactory: (strategy: ServerKino) => ({ strategy }),
  });
  app.useGlobalPipes(
    new ValidationPipe({
      // The default, an HTTP exception, would reach the caller as "Internal server error".
      exceptionFactory: (errors) =>
        new RpcException(`Invalid ${errors.map(({ property }) => property).join(', ')}`),
    }),
  );
  // On SIGINT or SIGTERM, the service finishes what it has accepted before it exits.
  app.enableShutdownHooks();
  await app.listen();
}
