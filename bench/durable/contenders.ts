// How each contender stores an event in a transaction, and how its events are handled.
import 'reflect-metadata';
import { randomUUID } from 'node:crypto';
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
import type { PoolClient } from 'pg';
import { lastValueFrom } from 'rxjs';

export type Kind = 'kino' | 'rabbit' | 'graphile-worker' | 'pg-boss' | 'outbox';

/** Where a player meets the others. `name` is the queue, or the schema. */
export interface Meeting {
  readonly kind: Kind;
  readonly url: string;
  readonly name: string;
  readonly rendezvous: string;
}

export interface Sender {
  /** RabbitMQ has no transaction. */
  send(event: object, key: number | undefined, transaction: PoolClient): Promise<unknown>;
  readonly durable?: DurableHub;
}

interface Contender {
  sender(meeting: Meeting): Promise<Sender>;
  listen(meeting: Meeting, service: string, handle: () => void): Promise<unknown>;
}

const PATTERN = 'orders.placed';
/** As many unacknowledged messages as kino's default threshold allows. */
const PREFETCH = 1_024;

/** The peers are installed apart, so the compiler does not know them. */
const load = (name: string) => import(name);

function moduleOf(metadata: ModuleMetadata): new () => object {
  @Module(metadata)
  class App {}
  return App;
}

async function listenOnNest(
  server: object,
  imports: ModuleMetadata['imports'] & {},
  handle: () => void,
): Promise<void> {
  @Controller()
  class Listener {
    @EventPattern<string>(PATTERN, { durable: true })
    placed(@Payload() _event: unknown, @Ctx() context: unknown): void {
      handle();
      if (context instanceof RmqContext) context.getChannelRef().ack(context.getMessage());
    }
  }
  const module = moduleOf({ imports, controllers: [Listener] });
  await (await NestFactory.createMicroservice(module, { ...server, logger: false })).listen();
}

function rabbitOptions({ url, name }: Meeting, more = {}): RmqOptions {
  const options = { urls: [url], queue: name, queueOptions: { durable: true }, persistent: true };
  return { transport: Transport.RMQ, options: { ...options, ...more } };
}

async function startBoss({ url: connectionString, name: schema }: Meeting) {
  const boss = new (await load('pg-boss')).PgBoss({ connectionString, schema });
  await boss.start();
  await boss.createQueue(PATTERN);
  return boss;
}

export const CONTENDERS: Record<Kind, Contender> = {
  kino: {
    async sender({ url: connectionString, name: schema, rendezvous }) {
      const imports = [
        KinoModule.forRoot({ service: 'orders', rendezvous }),
        DurableModule.forRoot({ connectionString, schema }),
      ];
      const app = await NestFactory.createApplicationContext(moduleOf({ imports }), {
        logger: false,
      });
      const durable = app.get(DurableHub);
      return {
        durable,
        send: (event, key, transaction) => durable.emit(PATTERN, event, { transaction, key }),
      };
    },
    listen: ({ rendezvous }, service, handle) =>
      listenOnNest(
        { inject: [ServerKino], useFactory: (strategy: ServerKino) => ({ strategy }) },
        [KinoModule.forRoot({ service, rendezvous })],
        handle,
      ),
  },

  rabbit: {
    async sender(meeting) {
      const client = ClientProxyFactory.create(rabbitOptions(meeting));
      await client.connect();
      return { send: (event) => lastValueFrom(client.emit(PATTERN, event)) };
    },
    listen: (meeting, _, handle) =>
      listenOnNest(rabbitOptions(meeting, { noAck: false, prefetchCount: PREFETCH }), [], handle),
  },

  'graphile-worker': {
    sender: async ({ name }) => ({
      send: (event, _, transaction) =>
        transaction.query(`select ${name}.add_job('placed', $1)`, [JSON.stringify(event)]),
    }),
    async listen({ url: connectionString, name: schema }, _, handle) {
      const { run, Logger } = await load('graphile-worker');
      const batching = {
        localQueue: { size: 500 },
        completeJobBatchDelay: 50,
        failJobBatchDelay: 50,
      };
      const preset = {
        worker: { connectionString, schema, concurrentJobs: 24, maxPoolSize: 10, ...batching },
      };
      await run({ preset, taskList: { placed: handle }, logger: new Logger(() => () => {}) });
    },
  },

  'pg-boss': {
    async sender(meeting) {
      const boss = await startBoss(meeting);
      return {
        send: (event, _, transaction) =>
          boss.send(PATTERN, event, {
            db: {
              executeSql: (text: string, values: unknown[]) => transaction.query(text, values),
            },
          }),
      };
    },
    async listen(meeting, _, handle) {
      const options = { batchSize: 1_000, pollingIntervalSeconds: 0.5, burstWhenBatchFull: true };
      await (
        await startBoss(meeting)
      ).work(PATTERN, options, async (jobs: unknown[]) => jobs.forEach(handle));
    },
  },

  /** A table with the same content, which nothing reads. */
  outbox: {
    sender: async ({ name }) => ({
      send(event, key, transaction) {
        const messageId = randomUUID();
        return transaction.query(
          `insert into ${name}.outbox (message_id, route, key, headers, payload) values ($1, $2, $3, $4, $5)`,
          [
            messageId,
            PATTERN,
            key,
            JSON.stringify({ messageId, service: 'orders' }),
            JSON.stringify(event),
          ],
        );
      },
    }),
    listen: async () => {},
  },
};
