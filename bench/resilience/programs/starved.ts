/** An app that uses up its own file descriptors, or blocks its event loop, when it is asked to. */
import 'reflect-metadata';
import { closeSync, openSync } from 'node:fs';
import { devNull } from 'node:os';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { MessagePattern, Payload, type AsyncMicroserviceOptions } from '@nestjs/microservices';
import { ClientKino, KinoModule, ServerKino, type KinoError } from 'nestjs-kino';
import { lastValueFrom } from 'rxjs';

@Controller()
class StarvedController {
  readonly #held: number[] = [];

  constructor(private readonly client: ClientKino) {}

  @MessagePattern('starve')
  starve(@Payload() free: number) {
    try {
      for (;;) this.#held.push(openSync(devNull, 'r'));
    } catch {
      for (const descriptor of this.#held.splice(0, free)) closeSync(descriptor);
    }
    return true;
  }

  @MessagePattern('release')
  release() {
    for (const descriptor of this.#held.splice(0)) closeSync(descriptor);
    return true;
  }

  /** Calls another node, and answers with how that ended. */
  @MessagePattern('call')
  call(@Payload() node: string) {
    return lastValueFrom(this.client.with({ node }).send('ping', {})).then(
      () => 'replied',
      (error: KinoError) => `${error.code}: ${error.message}`,
    );
  }

  @MessagePattern('block')
  block(@Payload() durationMs: number) {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, durationMs);
    return true;
  }
}

@Module({
  imports: [KinoModule.forRoot({ service: 'starved', rendezvous: process.argv[2] })],
  controllers: [StarvedController],
})
class StarvedModule {}

process.stdin.on('end', () => process.exit(1)).resume();
const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(StarvedModule, {
  logger: ['error'],
  inject: [ServerKino],
  useFactory: (strategy: ServerKino) => ({ strategy }),
});
await app.enableShutdownHooks().listen();
