// A user's code. The package test copies this folder into projects outside the checkout.
import { Controller, Module, type INestApplicationContext } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientsModule, Ctx, MessagePattern, RpcException } from '@nestjs/microservices';
import type { AsyncMicroserviceOptions } from '@nestjs/microservices';
import { Type } from 'class-transformer';
import { ClientKino, KinoContext, KinoMessage, KinoModule, MessageHandler } from 'nestjs-kino';
import { create, MessageHub, RendezvousModule, RendezvousServer, ServerKino } from 'nestjs-kino';

export class Address {
  city!: string;
}

@KinoMessage('parcels.parcel')
export class Parcel {
  sentAt!: Date;
  weights!: Map<string, number>;
  tags!: Set<string>;
  label!: Buffer;
  readings!: Uint16Array;
  serial!: bigint;
  notes!: { fragile: boolean; sides: string[] };
  @Type(() => Address) to!: Address;
}

@KinoMessage('parcels.delivered')
export class Delivered {
  @Type(() => Parcel) parcel!: Parcel;
  sender!: string | undefined;
}

@KinoMessage('parcels.refused')
export class Refused {}

export function someParcel(): Parcel {
  return create(Parcel, {
    sentAt: new Date('2024-05-06T07:08:09.010Z'),
    weights: new Map([['box', 2]]),
    tags: new Set(['express']),
    label: Buffer.from([0, 1, 255]),
    readings: Uint16Array.of(1, 65_535),
    serial: 2n ** 70n,
    notes: { fragile: true, sides: ['up'] },
    to: create(Address, { city: 'Oslo' }),
  });
}

@Controller()
export class DepotController {
  @MessagePattern({ cmd: 'sum' })
  sum(terms: number[]): number {
    return terms.reduce((sum, term) => sum + term, 0);
  }

  @MessageHandler(Parcel)
  deliver(parcel: Parcel, @Ctx() context: KinoContext): Delivered {
    return create(Delivered, { parcel, sender: context.sender.service });
  }

  @MessageHandler(Refused)
  refuse(): never {
    throw new RpcException('no room');
  }
}

@Module({})
class Root {}

/** A server and two clients, each a node with sockets of its own. */
export async function startApps(given: { rendezvous?: string; secret?: string } = {}) {
  const apps: INestApplicationContext[] = [];
  const logger: ['warn', 'error'] = ['warn', 'error'];
  const security = given.secret ? { secret: given.secret } : {};
  const start = async (...imports: ReturnType<typeof KinoModule.forRoot>[]) => {
    const app = await NestFactory.createApplicationContext({ module: Root, imports }, { logger });
    apps.unshift(app);
    return app;
  };

  let { rendezvous } = given;
  if (!rendezvous) {
    const app = await start(RendezvousModule.forRoot({ listen: '127.0.0.1:0', ...security }));
    rendezvous = app.get(RendezvousServer).address;
  }
  const options = { rendezvous, ...security };

  const depot = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(
    {
      module: Root,
      imports: [KinoModule.forRoot({ service: 'depot', ...options })],
      controllers: [DepotController],
    },
    { inject: [ServerKino], useFactory: (strategy: ServerKino) => ({ strategy }) },
  );
  apps.unshift(depot);
  depot.useLogger(logger);
  await depot.listen();

  const shop = await start(
    KinoModule.forRoot({ service: 'shop', ...options }),
    ClientsModule.register([{ name: 'DEPOT', customClass: ClientKino, options }]),
  );
  return {
    hub: shop.get(MessageHub),
    client: shop.get<ClientKino>('DEPOT'),
    async close() {
      for (const app of apps) await app.close();
    },
  };
}
