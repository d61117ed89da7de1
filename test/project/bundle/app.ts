// The app that whole-app.test.ts bundles. It uses each feature that starts a thread, and prints the replies.
import 'reflect-metadata';
import { isMainThread } from 'node:worker_threads';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { MessagePattern } from '@nestjs/microservices';
import { ClientKino, KinoModule, RendezvousModule, RendezvousServer } from 'nestjs-kino';
import { lastValueFrom } from 'rxjs';

/** With two secrets, each listener has a splitter. */
const secret = ['the secret that is coming in', 'the secret that is going out'] as const;
const logger: ['warn', 'error'] = ['warn', 'error'];
let rendezvous = '';

/** The classes that this makes have one name, as those of a minified bundle may. */
function moduleAnswering(pattern: string) {
  @Controller()
  class Answers {
    @MessagePattern(pattern)
    answer() {
      return `${pattern} on ${isMainThread ? 'the main thread' : 'a worker'}`;
    }
  }
  @Module({ controllers: [Answers] })
  class AnswersModule {}
  return AnswersModule;
}

const patterns = process.argv.slice(2);

@Module({
  imports: [
    KinoModule.forRootAsync({ useFactory: () => ({ service: 'press', rendezvous, secret }) }),
    ...patterns.map((pattern) => KinoModule.forWorkers({ module: moduleAnswering(pattern) })),
  ],
})
class AppModule {}

async function main() {
  console.log('main runs');
  const directory = await NestFactory.createApplicationContext(
    RendezvousModule.forRoot({ listen: '127.0.0.1:0', secret }),
    { logger },
  );
  rendezvous = directory.get(RendezvousServer).address;
  const app = await NestFactory.createApplicationContext(AppModule, { logger });
  const client = new ClientKino({ rendezvous, secret: secret[1] });
  for (const pattern of patterns) console.log(await lastValueFrom(client.send(pattern, {})));
  for (const each of [client, app, directory]) await each.close();
}

void main();
