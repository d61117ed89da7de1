import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Injectable, type OnModuleDestroy } from '@nestjs/common';
import { EventPattern, MessagePattern } from '@nestjs/microservices';
import { ActorResult, create, MessageHandler } from 'nestjs-kino';
import { Arrived, Relay, type Numbered } from '../messages.js';

/** A slow dependency, such as a database: it does 100 jobs a tick, in order, and can stall. */
@Injectable()
export class Backend {
  isStalled = false;
  readonly tally = { started: 0, finished: 0, outOfOrder: 0, peakUnfinished: 0, streamed: 0 };
  readonly #jobs: (() => void)[] = [];

  constructor() {
    setInterval(() => {
      if (!this.isStalled) for (const finish of this.#jobs.splice(0, 100)) finish();
    }, 10).unref();
  }

  async work(index: number): Promise<void> {
    const { tally } = this;
    if (index !== tally.started++) tally.outOfOrder++;
    tally.peakUnfinished = Math.max(tally.peakUnfinished, tally.started - tally.finished);
    await new Promise<void>((finish) => this.#jobs.push(finish));
    tally.finished++;
  }
}

/** It is of no use once its app has begun to close it. */
@Injectable()
export class Store implements OnModuleDestroy {
  #isClosed = false;

  /** Standard output outlasts the process, so the parent can count what each replica saved. */
  save(index: number): void {
    if (this.#isClosed) throw new Error('The store is closed.');
    process.stdout.write(`${index}\n`);
  }

  onModuleDestroy(): void {
    this.#isClosed = true;
  }
}

@Controller()
export class Routes {
  constructor(
    private readonly backend: Backend,
    private readonly store: Store,
  ) {}

  @MessagePattern('ping')
  ping(): string {
    return 'pong';
  }

  /** Like any real handler, it needs its payload until it is done. */
  @EventPattern('event')
  async event(event: Numbered): Promise<number> {
    await this.backend.work(event.index);
    return event.text.length;
  }

  @MessagePattern('call')
  async call(index: number): Promise<number> {
    await this.backend.work(index);
    return index;
  }

  @MessagePattern('idempotent call', { idempotent: true })
  idempotentCall(index: number): Promise<number> {
    return this.call(index);
  }

  @MessagePattern('save')
  async save(index: number): Promise<number> {
    await sleep(20);
    this.store.save(index);
    return index;
  }

  @MessagePattern('large')
  async large(bytes: number): Promise<string> {
    await this.backend.work(0);
    return 'x'.repeat(bytes);
  }

  @MessagePattern('download')
  async *download({ count, bytes }: { count: number; bytes: number }): AsyncIterable<Numbered> {
    for (let index = 0; index < count; index++) {
      this.backend.tally.streamed++;
      yield { index, text: 'x'.repeat(bytes) };
    }
  }

  @MessagePattern('block')
  block(durationMs: number): string {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, durationMs);
    return 'unblocked';
  }

  /** Only the last step of a flow needs the backend. */
  @MessageHandler(Relay)
  async relay({ path: [to, ...path], ...rest }: Relay): Promise<object | undefined> {
    if (to) return ActorResult.to(create(Relay, { ...rest, path }), { to });
    await this.backend.work(rest.index);
    return rest.isAwaited ? create(Arrived, {}) : undefined;
  }
}
