/** An app with default options that can be made ill in several ways, and can call others like it. */
import 'reflect-metadata';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  Ctx,
  EventPattern,
  MessagePattern,
  type AsyncMicroserviceOptions,
} from '@nestjs/microservices';
import { ClientKino, KinoContext, KinoModule, ServerKino, type KinoOptions } from 'nestjs-kino';
import { lastValueFrom } from 'rxjs';
import { obey } from '../../support/obey.js';
import { count, outcomeOf, type Outcomes } from './load.js';

type Condition = 'healthy' | 'throwing' | 'hanging';

let condition: Condition = 'healthy';
let served = 0;
/** As a stalled connection pool does, this keeps its callers and their payloads alive. */
const stuck: unknown[] = [];

async function work(payload: unknown): Promise<true> {
  if (condition === 'throwing') throw new Error('The disk is full.');
  if (condition === 'hanging') await new Promise((resolve) => stuck.push(resolve, payload));
  await sleep(50);
  served++;
  return true;
}

@Controller()
class Routes {
  @MessagePattern('ping')
  ping(): string {
    return 'pong';
  }

  @MessagePattern('work')
  work(payload: unknown): Promise<true> {
    return work(payload);
  }

  /** It takes a moment over each chunk, as a disk would. */
  @MessagePattern('upload')
  async upload(@Ctx() context: KinoContext): Promise<number> {
    let [bytes, chunks] = [0, 0];
    for await (const chunk of context.body!) {
      bytes += chunk.length;
      if (++chunks % 8 === 0) await sleep(1);
    }
    return bytes;
  }

  @EventPattern('event')
  async event(payload: unknown): Promise<void> {
    await work(payload);
  }
}

@Module({ controllers: [Routes] })
class ClinicModule {}

const warnings: { at: number; line: string }[] = [];
const logger = {
  log() {},
  error() {},
  warn: (line: string) => warnings.push({ at: Date.now(), line }),
};

let options: KinoOptions;
let server: ServerKino | undefined;
let client: ClientKino;

const ask = (pattern: string, data: unknown, timeoutMs?: number) =>
  outcomeOf(lastValueFrom(client.with({ timeoutMs }).send(pattern, data)));
const emit = (from: ClientKino, data: unknown) =>
  lastValueFrom(from.emit('event', data), { defaultValue: undefined });
const tally = async (calls: Promise<string>[]) =>
  (await Promise.all(calls)).reduce<Outcomes>(count, {});

const rows = (length: number) =>
  Array.from({ length }, (_, id) => ({ id, name: `row ${id}`, tags: ['a', 'b'], price: id / 7 }));

export const commands = obey({
  /** Resolves to its node's id. */
  async serve(given: KinoOptions) {
    const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(
      { module: ClinicModule, imports: [KinoModule.forRoot(given)] },
      { logger, inject: [ServerKino], useFactory: (strategy: ServerKino) => ({ strategy }) },
    );
    await app.listen();
    server = app.get<ServerKino>(ServerKino);
    return server.nodeId;
  },

  /** Resolves once each of these nodes has answered. */
  async connect(given: KinoOptions, nodes: string[]) {
    await NestFactory.createApplicationContext(ClinicModule, { logger });
    client = new ClientKino((options = given));
    for (const node of nodes) await lastValueFrom(client.with({ node }).send('ping', {}));
    // An event completes once the directory has, which keeps that wait out of the figures.
    await lastValueFrom(client.emit('started', {}), { defaultValue: undefined });
  },

  /** Passes the body of each HTTP request on as an upload. Resolves to its port. */
  async startGateway() {
    const gateway = createServer((body, response) => {
      client
        .with({ body })
        .send('upload', {})
        .subscribe((bytes) => response.end(String(bytes)));
    });
    await once(gateway.listen(0, '127.0.0.1'), 'listening');
    return (gateway.address() as AddressInfo).port;
  },

  become: (next: Condition) => void (condition = next),
  served: () => served,
  stats: () => (server ?? client).stats(),

  /** When it first logged a warning with these words, as `Date.now()` counts. */
  warnedAt: (words: string) => warnings.find(({ line }) => line.includes(words))?.at,

  /** Calls at a fixed rate, whether or not earlier calls have ended. */
  async callAtRate(perSecond: number, durationMs: number) {
    const calls: Promise<string>[] = [];
    for (const start = performance.now(); performance.now() - start < durationMs; await sleep(2)) {
      const due = ((performance.now() - start) * perSecond) / 1_000;
      while (calls.length < due) calls.push(ask('work', {}));
    }
    return tally(calls);
  },

  call: (calls: number, bytes: number, timeoutMs: number) =>
    tally(Array.from({ length: calls }, () => ask('work', 'x'.repeat(bytes), timeoutMs))),

  /** Resolves to their outcomes, and the CPU time that they took. */
  async callUnhandled(calls: number) {
    const before = process.cpuUsage();
    const outcomes = await tally(Array.from({ length: calls }, (_, n) => ask(`nobody ${n}`, {})));
    const { user, system } = process.cpuUsage(before);
    return { outcomes, cpuMs: (user + system) / 1_000 };
  },

  /** Awaits one event after another, for as long as they are taken. */
  startProducing(senders: number, rowsEach: number) {
    const data = rows(rowsEach);
    for (let sender = 0; sender < senders; sender++) {
      const from = sender === 0 ? client : new ClientKino(options);
      void (async () => {
        for (;;) await emit(from, data);
      })();
    }
  },

  /** Emits without waiting until one is refused. Resolves to how many were taken. */
  async emitUntilRefused(limit: number) {
    let refusal: string | undefined;
    let sent = 0;
    while (sent < limit) {
      if (refusal) break;
      client.emit('event', sent).subscribe({ error: ({ code }) => (refusal ??= code) });
      if (++sent % 1_000 === 0) await nextTurn();
    }
    return { sent, refusal };
  },

  /** What a virtual machine's pause does to the monotonic clock: that time never happened. */
  loseTime(lostMs: number) {
    const now = performance.now.bind(performance);
    const frozenAt = now();
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, lostMs);
    const lost = now() - frozenAt;
    performance.now = () => now() - lost;
  },
});
