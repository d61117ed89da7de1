// Compiled by types.test.ts and never run. An `@ts-expect-error` above a line that compiles fails.
import type { INestApplication, Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientsModule, Ctx, type ClientProxy } from '@nestjs/microservices';
import { ActorResult, create, KinoMessage, KinoModule, MessageHandler } from 'nestjs-kino';
import { ClientKino, ServerKino } from 'nestjs-kino';
import type { ClientKinoOptions, KinoContext, KinoError } from 'nestjs-kino';
import type { KinoOptions, MessageHub, RendezvousOptions } from 'nestjs-kino';

type Same<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function typeOf<Actual>(value: Actual): { is<Wanted>(proof: Same<Actual, Wanted>): void };

@KinoMessage('types.order')
class Order {
  id!: string;
  note?: string;

  describe() {
    return this.id;
  }
}

@KinoMessage('types.receipt', { version: 2 })
class Receipt {
  total!: number;
}

@KinoMessage('types.declined', { version: '2' })
class Declined {
  constructor(readonly reason: string) {}
}

export class Handlers {
  @MessageHandler(Order)
  exact(_message: Order) {}

  @MessageHandler(Order, { local: true })
  async withContext(_message: Order, @Ctx() _context: KinoContext) {
    return ActorResult.of(new Receipt(), ActorResult.emit(new Declined('no')));
  }

  @MessageHandler(Order)
  withoutParameter() {}

  // @ts-expect-error The parameter is another message.
  @MessageHandler(Order)
  other(_message: Receipt) {}

  // @ts-expect-error The parameter is no message.
  @MessageHandler(Order)
  text(_message: string) {}

  // @ts-expect-error The parameter needs more than the message has.
  @MessageHandler(Order)
  narrower(_message: Order & Receipt) {}

  // @ts-expect-error No such option.
  @MessageHandler(Order, { locale: true })
  misspelt(_message: Order) {}
}

export function creating() {
  typeOf(create(Order, { id: '1' })).is<Order>(true);
  create(Order, { id: '1', note: 'optional' });
  create(Declined, { reason: 'a constructor may have parameters' });
  // @ts-expect-error A field is missing.
  create(Order, {});
  // @ts-expect-error A field has another type.
  create(Order, { id: 1 });
  // @ts-expect-error No such field.
  create(Order, { id: '1', total: 1 });
  // @ts-expect-error A method is no field.
  create(Order, { id: '1', describe: () => '' });
}

export async function requesting(hub: MessageHub, client: ClientKino, order: Order) {
  typeOf(await hub.request(order, { expect: Receipt })).is<Receipt>(true);
  typeOf(await hub.request(order, { expect: [Receipt, Declined] })).is<Receipt | Declined>(true);
  typeOf(await hub.request(order)).is<unknown>(true);
  typeOf(await hub.request<number>(order, { timeoutMs: 1 })).is<number>(true);

  const outcome = await client.with({ to: 'a' }).request(order, { expect: [Receipt, Declined] });
  typeOf(outcome).is<Receipt | Declined>(true);
  // @ts-expect-error It may be a Declined.
  void outcome.total;
  if (outcome instanceof Receipt) typeOf(outcome.total).is<number>(true);

  // @ts-expect-error A name is no class.
  await hub.request(order, { expect: 'Receipt' });
  // @ts-expect-error Only a request can expect something.
  await hub.emit(order, { expect: Receipt });
  // @ts-expect-error Metadata holds strings.
  client.with({ metadata: { count: 1 } });
}

export function configuring(client: ClientKino, error: KinoError) {
  const node: KinoOptions = { service: 'a', rendezvous: process.env.KINO_RENDEZVOUS };
  const rendezvous: RendezvousOptions = { listen: '127.0.0.1:0', secret: process.env.KINO_SECRET };
  const caller: ClientKinoOptions = { to: 'a', rendezvous: ['a:1', 'b:1'], codec: 'msgpack' };
  KinoModule.forRoot(node);
  // @ts-expect-error No such option.
  KinoModule.forRoot({ services: 'a' });
  // @ts-expect-error No such codec.
  KinoModule.forRoot({ codec: 'xml' });

  client.on('deadLetter', (letter) => typeOf(letter.error).is<KinoError>(true));
  // @ts-expect-error No such event.
  client.on('deadletter', () => {});
  // @ts-expect-error The set of codes is closed.
  return error.code === 'NO_SUCH_CODE' && [rendezvous, caller];
}

export async function settingUp(AppModule: Type, app: INestApplication, rendezvous: string) {
  await NestFactory.createMicroservice(AppModule, {
    inject: [ServerKino],
    useFactory: (strategy: ServerKino) => ({ strategy }),
  });
  app.connectMicroservice({ strategy: app.get(ServerKino) }, { inheritAppConfig: true });
  await NestFactory.createMicroservice(AppModule, {
    strategy: new ServerKino({ service: 'math', rendezvous }),
  });
  ClientsModule.register([
    { name: 'MATH', customClass: ClientKino, options: { to: 'math', rendezvous } },
  ]);
  const client: ClientProxy = new ClientKino();
  return client;
}
