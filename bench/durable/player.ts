// A producer or a listener, on either transport.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Module, type ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  ClientProxyFactory,
  Ctx,
  EventPattern,
  Payload,
  RmqContext,
  Transport,
} from '@nestjs/microservices';
import type { RmqOptions } from '@nestjs/microservices';
import { KinoModule, ServerKino } from 'nestjs-kino';
import { DurableHub, DurableModule } from 'nestjs-kino/postgres';
import { Pool } from 'pg';
import { lastValueFrom } from 'rxjs';
import { resolvePeers } from '../speed/peers.js';
import { obey } from '../support/obey.js';

/** Where a player meets the others. `name` is the queue, or the schema. */
export interface Meeting {
  readonly kind: 'kino' | 'rabbit';
  readonly url: string;
  readonly name: string;
  readonly rendezvous: string;
}

interface Event {
  readonly text: string;
  readonly n: number;
}

const PATTERN = 'orders.placed';
/** As many unacknowledged messages as kino's default threshold allows. */
const PREFETCH = 1_024;
const eventOf = (n: number): Event => ({ text: 'x'.repeat(200), n });
/** All processes of a machine share this clock. */
const nowMs = (): number => Number(process.hrtime.bigint()) / 1e6;

const handledAt: number[] = [];
/** Sends the events with these numbers as one transaction, and resolves to when it began to commit. */
let send: (numbers: number[], keys: number) => Promise<number>;
let durable: DurableHub;

resolvePeers();

function rabbitOptions({ url, name }: Meeting): RmqOptions {
  const options = { urls: [url], queue: name, queueOptions: { durable: true }, persistent: true };
  return { transport: Transport.RMQ, options };
}

function moduleOf(metadata: ModuleMetadata): new () => object {
  @Module(metadata)
  class App {}
  return App;
}

const commands = obey({
  async listen(meeting: Meeting, service: string) {
    @Controller()
    class Listener {
      @EventPattern<string>(PATTERN, { durable: true })
      placed(@Payload() _event: unknown, @Ctx() context: unknown): void {
        handledAt.push(nowMs());
        if (context instanceof RmqContext) context.getChannelRef().ack(context.getMessage());
      }
    }
    const { transport, options } = rabbitOptions(meeting);
    const isKino = meeting.kind === 'kino';
    const imports = isKino ? [KinoModule.forRoot({ service, rendezvous: meeting.rendezvous })] : [];
    const server = isKino
      ? { inject: [ServerKino], useFactory: (strategy: ServerKino) => ({ strategy }) }
      : { transport, options: { ...options, noAck: false, prefetchCount: PREFETCH } };
    const app = await NestFactory.createMicroservice(
      moduleOf({ imports, controllers: [Listener] }),
      { ...server, logger: false },
    );
    await app.listen();
  },

  /** Resolves to when each event was handled, once there have been this many. */
  async handled(count: number) {
    while (handledAt.length < count) await sleep(20);
    return handledAt.splice(0);
  },

  async produce(meeting: Meeting, subscriptions: number) {
    if (meeting.kind === 'rabbit') {
      const client = ClientProxyFactory.create(rabbitOptions(meeting));
      await client.connect();
      send = async (numbers) => {
        const startedAt = nowMs();
        await Promise.all(numbers.map((n) => lastValueFrom(client.emit(PATTERN, eventOf(n)))));
        return startedAt;
      };
      return;
    }
    const { url: connectionString, name: schema, rendezvous } = meeting;
    const imports = [
      KinoModule.forRoot({ service: 'orders', rendezvous }),
      DurableModule.forRoot({ connectionString, schema }),
    ];
    const app = await NestFactory.createApplicationContext(moduleOf({ imports }), {
      logger: false,
    });
    durable = app.get(DurableHub);
    const pool = new Pool({ connectionString });
    send = async (numbers, keys) => {
      const transaction = await pool.connect();
      await transaction.query('begin');
      for (const n of numbers)
        await durable.emit(PATTERN, eventOf(n), { transaction, key: keys ? n % keys : undefined });
      const startedAt = nowMs();
      await transaction.query('commit');
      transaction.release();
      return startedAt;
    };
    while ((await durable.backlogs()).length < subscriptions) await sleep(20);
  },

  /** Four senders, with a hundred events to a transaction. */
  async flood(count: number, keys: number) {
    const numbers = Array.from({ length: count }, (_, n) => n);
    const sender = async (): Promise<void> => {
      while (numbers.length > 0) await send(numbers.splice(0, 100), keys);
    };
    await Promise.all(Array.from({ length: 4 }, sender));
  },

  async trickle(count: number, everyMs: number) {
    const sentAt: number[] = [];
    for (let n = 0; n < count; n++) {
      await sleep(everyMs);
      sentAt.push(await send([n], 0));
    }
    return sentAt;
  },

  /** Resolves when every stored event has become a delivery. */
  async dispatched() {
    while ((await durable.backlogs()).some(({ service }) => !service)) await sleep(200);
  },
});

export type Player = typeof commands;
