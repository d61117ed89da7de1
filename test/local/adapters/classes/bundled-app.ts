// The app that bundles.test.ts bundles. It prints what leaves the sender, and what its handler gets.
import 'reflect-metadata';
import { Controller, Module, ValidationPipe } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Exclude, Expose, Transform, Type } from 'class-transformer';
import { KinoMessage, KinoModule, MessageHandler, MessageHub, ServerKino } from 'nestjs-kino';

class Account {
  @Exclude() passwordHash = 'private';
}

class User extends Account {
  @Expose({ name: 'user_name' }) @Transform(({ value }) => `${value}!`) name = 'ada';
}

@KinoMessage('bundle.registered')
class Registered {
  @Type(() => User) user = new User();
}

@Controller()
class Users {
  @MessageHandler(Registered)
  registered({ user }: Registered) {
    return { isUser: user instanceof User, name: user.name };
  }
}

const wire: unknown[] = [];
const codec = {
  name: 'noting',
  encode: (value: unknown) => (wire.push(value), Buffer.from(JSON.stringify(value))),
  decode: (bytes: Buffer) => JSON.parse(String(bytes)),
};

@Module({ imports: [KinoModule.forRoot({ codec })], controllers: [Users] })
class AppModule {}

async function run(pipes: ValidationPipe[]) {
  const app = await NestFactory.createMicroservice(AppModule, {
    inject: [ServerKino],
    useFactory: (strategy: ServerKino) => ({ strategy }),
    logger: ['error'],
  });
  await app.useGlobalPipes(...pipes).listen();
  const handled = await app.get(MessageHub).request(new Registered());
  await app.close();
  return { sent: wire.splice(0)[0], handled };
}

async function main() {
  const results = [await run([]), await run([new ValidationPipe({ transform: true })])];
  process.stdout.write(JSON.stringify(results));
}

void main();
