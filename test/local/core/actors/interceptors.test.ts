import { Controller, UseInterceptors, UsePipes } from '@nestjs/common';
import type { NestInterceptor, PipeTransform, Type } from '@nestjs/common';
import { MessagePattern, RpcException } from '@nestjs/microservices';
import { Actor, ServerKino, type HandlerOptions } from 'nestjs-kino';
import { finalize, mergeMap, Observable, of, retry, startWith, Subject, throwError } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { compile } from '../../../support/cluster.js';
import { answers, onNetworks, Stall } from '../../../support/scripted.js';
import { ask, range, roundTrip } from '../../../support/traffic.js';
import { failureOf, latch, until } from '../../../support/waiting.js';

const passThrough: NestInterceptor = { intercept: (_, next) => next.handle() };

/** An interceptor like one with RxJS's `timeout`, whose time is up when the test says so. */
function impatience() {
  const due = new Subject<void>();
  const failure = due.pipe(mergeMap(() => throwError(() => new RpcException('too slow'))));
  const limit = (source: Observable<unknown>) =>
    new Observable((subscriber) => {
      subscriber.add(failure.subscribe(subscriber));
      return source.subscribe(subscriber);
    });
  return { limit, expire: () => due.next() };
}

interface Spec {
  work: (data: any) => unknown;
  interceptors?: NestInterceptor[];
  pipes?: PipeTransform[];
}

/** Its handler takes no `@Ctx()`, as most do not. */
function controller(
  { work, interceptors = [passThrough], pipes = [] }: Spec,
  extras: HandlerOptions = {},
) {
  @Controller()
  @UseInterceptors(...interceptors)
  @UsePipes(...pipes)
  class Desk {
    @MessagePattern('work', extras)
    work(data: unknown) {
      return work(data);
    }
  }
  return Desk;
}

function actor(spec: Spec): Type {
  const Desk = controller(spec);
  Actor({ concurrency: 1 })(Desk);
  return Desk;
}

const EXCLUSIONS = [
  { name: '@Actor', deskOf: actor, key: undefined },
  {
    name: 'concurrency',
    deskOf: (spec: Spec) => controller(spec, { concurrency: 1 }),
    key: undefined,
  },
  { name: 'a key', deskOf: controller, key: 'account-7' },
];

const stalled = (stall: Stall) => (data: unknown) => stall.script(data, undefined as never);

onNetworks(
  'exclusion behind interceptors',
  (cluster) => {
    async function startStandalone(desk: Type) {
      const server = new ServerKino({ ...cluster.options, service: 'desk', gracePeriodMs: 0 });
      const module = await compile({ controllers: [desk, answers('ping', () => 'pong')] });
      await closeLater(module.createNestMicroservice({ strategy: server })).listen();
      return { id: server.nodeId };
    }

    describe.each(EXCLUSIONS)('by $name', ({ deskOf, key }) => {
      async function start(spec: Spec, { isStandalone = false } = {}) {
        const desk = deskOf(spec);
        const app = await (isStandalone ? startStandalone(desk) : cluster.serve('desk', [desk]));
        const client = await cluster.client();
        const keyed = client.with({ key });
        const abort = new AbortController();
        return {
          keyed,
          abortable: keyed.with({ signal: abort.signal }),
          cancel: () => abort.abort(),
          settle: () => roundTrip(client, app),
        };
      }

      it.each([
        ['KinoModule', false],
        ['a server of its own', true],
      ])('holds when a caller cancels, with %s', async (_, isStandalone) => {
        const stall = new Stall();
        const { keyed, abortable, cancel, settle } = await start(
          { work: stalled(stall) },
          { isStandalone },
        );
        const first = ask(abortable, 'work', 0);
        await stall.run(1);
        cancel();
        expect((await failureOf(first)).code).toBe('CANCELLED');
        const second = ask(keyed, 'work', 1);
        await settle();
        expect(stall.started).toEqual([0]);
        stall.open();
        expect(await second).toBe('done');
        expect(stall.peak).toBe(1);
      });

      it('holds when callers time out', async () => {
        const stall = new Stall();
        const { keyed, settle } = await start({ work: stalled(stall) });
        // On a busy machine a call may expire before it starts.
        while (stall.runs.length === 0)
          await failureOf(ask(keyed.with({ timeoutMs: 50 }), 'work', 0));
        for (const id of range(3)) {
          const failure = await failureOf(ask(keyed.with({ timeoutMs: 30 }), 'work', id + 1));
          expect(failure.code).toBe('TIMEOUT');
        }
        await settle();
        expect(stall.started).toEqual([0]);
      });

      it('holds when an interceptor has sent a value of its own', async () => {
        const stall = new Stall();
        const eager: NestInterceptor = {
          intercept: (_, next) => next.handle().pipe(startWith('soon')),
        };
        const { keyed, abortable, cancel, settle } = await start({
          work: stalled(stall),
          interceptors: [eager],
        });
        void ask(abortable, 'work', 0);
        await stall.run(1);
        cancel();
        const second = ask(keyed, 'work', 1);
        await settle();
        expect(stall.started).toEqual([0]);
        stall.open();
        expect(await second).toBe('done');
      });

      it('holds when an interceptor gives up, whose error the caller gets at once', async () => {
        const stall = new Stall();
        const { limit, expire } = impatience();
        const interceptors: NestInterceptor[] = [{ intercept: (_, next) => limit(next.handle()) }];
        const { keyed, settle } = await start({ work: stalled(stall), interceptors });
        const first = ask(keyed, 'work', 0);
        await stall.run(1);
        expire();
        expect(await failureOf(first)).toEqual({ status: 'error', message: 'too slow' });
        const second = ask(keyed, 'work', 1);
        await settle();
        expect(stall.started).toEqual([0]);
        stall.open();
        expect(await second).toBe('done');
      });

      it('holds when an interceptor gives up and tries again', async () => {
        const stall = new Stall();
        const { limit, expire } = impatience();
        const interceptors: NestInterceptor[] = [
          { intercept: (_, next) => limit(next.handle()).pipe(retry(1)) },
        ];
        const { keyed, settle } = await start({ work: stalled(stall), interceptors });
        const call = ask(keyed, 'work', 0);
        await stall.run(1);
        expire();
        await settle();
        stall.open();
        expect(await call).toBe('done');
        expect([stall.started, stall.peak]).toEqual([[0, 0], 1]);
      });

      it('does not start a handler whose caller went while a pipe ran', async () => {
        const stall = new Stall();
        const slow = new Stall((data) => data);
        const pipes = [{ transform: (data: number) => (data === 0 ? stalled(slow)(data) : data) }];
        const { keyed, abortable, cancel, settle } = await start({ work: stalled(stall), pipes });
        void ask(abortable, 'work', 0);
        await slow.run(1);
        cancel();
        void ask(keyed, 'work', 1);
        await stall.run(1);
        slow.open();
        await settle();
        expect(stall.started).toEqual([1]);
      });

      it.each([
        ['with', [passThrough]],
        ['without', []],
      ])(
        "unsubscribes a handler's silent Observable, %s an interceptor",
        async (_, interceptors) => {
          const silent = new Subject();
          const work = (id: number) => (id === 0 ? silent : 'done');
          const { keyed, abortable, cancel } = await start({ work, interceptors });
          void ask(abortable, 'work', 0);
          await until(() => silent.observed);
          cancel();
          expect(await ask(keyed, 'work', 1)).toBe('done');
          expect(silent.observed).toBe(false);
        },
      );

      it('drops an Observable that a handler returns after its caller has gone', async () => {
        const silent = new Subject();
        const stall = new Stall((id) => (id === 0 ? silent : 'done'));
        const { keyed, abortable, cancel, settle } = await start({ work: stalled(stall) });
        void ask(abortable, 'work', 0);
        await stall.run(1);
        cancel();
        await settle();
        stall.open();
        expect(await ask(keyed, 'work', 1)).toBe('done');
        expect(silent.observed).toBe(false);
      });
    });

    it('runs a handler that an interceptor has left to the background', async () => {
      const stall = new Stall();
      const detaching: NestInterceptor = {
        intercept: (_, next) => (next.handle().subscribe(), of('accepted')),
      };
      const desk = actor({ work: stalled(stall), interceptors: [detaching] });
      const { client } = await cluster.serve('desk', [desk]);
      expect(await ask(client, 'work', 7)).toBe('accepted');
      expect((await stall.run(1)).data).toBe(7);
    });

    it("serves every call behind an interceptor that queues them in another's context", async () => {
      const stall = new Stall((id) => id);
      const turns: (() => void)[] = [];
      const queueing: NestInterceptor = {
        intercept: (_, next) =>
          new Observable((subscriber) => {
            const leave = () => (turns.shift(), turns[0]?.());
            const turn = () => next.handle().pipe(finalize(leave)).subscribe(subscriber);
            if (turns.push(turn) === 1) turn();
          }),
      };
      const desk = controller({ work: stalled(stall), interceptors: [queueing] });
      const { client } = await cluster.serve('desk', [desk]);
      const calls = range(3).map((id) => ask(client.with({ key: `account-${id}` }), 'work', id));
      await until(() => turns.length === 3);
      stall.open();
      expect(await Promise.all(calls)).toEqual([0, 1, 2]);
    });

    it('lets a handler call itself', async () => {
      const { open, opened } = latch();
      @Controller()
      @Actor({ concurrency: 1 })
      @UseInterceptors(passThrough)
      class Counter {
        @MessagePattern('sum')
        async sum(upTo: number): Promise<number> {
          await opened;
          return upTo === 0 ? 0 : upTo + (await this.sum(upTo - 1));
        }
      }
      const { client } = await cluster.serve('counter', [Counter]);
      const sum = ask(client, 'sum', 3);
      open();
      expect(await sum).toBe(6);
    });
  },
  ['memory'],
);
