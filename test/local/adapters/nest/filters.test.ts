import { Catch, Controller, UseFilters, type ExceptionFilter } from '@nestjs/common';
import { EventPattern, RpcException } from '@nestjs/microservices';
import { ActorResult, create, ServerKino } from 'nestjs-kino';
import { catchError, EMPTY, of, tap } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { compile, useCluster } from '../../../support/cluster.js';
import { answers, handles, hears, recorded } from '../../../support/scripted.js';
import { ask, Charge, Order, Receipt, Ship, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

const cluster = useCluster('memory', { newestFirst: true });
const order = create(Order, { id: 1 });
const passing = { intercept: (_: unknown, next: any) => next.handle().pipe(tap()) };
const fail = () => {
  throw new RpcException('no');
};

function filterThat(answer: () => unknown): ExceptionFilter {
  @Catch()
  class Hiding {
    catch = answer;
  }
  return new Hiding();
}

const serve = (answer: () => unknown, controllers: any[]) =>
  cluster.app('api', { controllers, configure: (app) => app.useGlobalFilters(filterThat(answer)) });

describe.each([
  ['only logs', async () => {}],
  ['returns a value', () => of({ ok: false })],
  ['returns no value', () => EMPTY],
])('behind a filter that %s', (_, answer) => {
  it.each([
    ['handler throws', fail, {}],
    ['handler throws behind an interceptor', fail, { interceptor: passing }],
    ['guard refuses', () => {}, { guard: { canActivate: () => false } }],
    ['Observable fails', () => of(1).pipe(tap(fail)), {}],
    [
      'generator throws',
      async function* () {
        yield fail();
      },
      {},
    ],
  ])(
    'an event whose %s is retried, fails its receipt and is a dead letter',
    async (_how, script, options) => {
      const retry = { attempts: 2, delayMs: 1 };
      const api = await serve(answer, [hears('news', script, { ...options, retry })]);
      const error = await failureOf(tell(api.client.with({ receipt: true }), 'news'));
      expect([error.code, api.server.stats().counters.retries]).toEqual(['HANDLER_FAILED', 1]);
      expect(api.deadLetters).toMatchObject([{ error: { code: 'HANDLER_FAILED' } }]);
    },
  );

  it.each(['one-way', 'awaited'])(
    'a step of a %s flow that throws undoes the flow',
    async (how) => {
      const undone: unknown[] = [];
      const { hub } = await serve(answer, [
        handles(Order, ({ id }) => [
          create(Charge, { id }),
          ActorResult.undo(create(Ship, { id })),
        ]),
        handles(Charge, fail),
        handles(Ship, ({ id }) => void undone.push(id)),
      ]);
      if (how === 'one-way') await hub.sendOneWay(order);
      else
        expect((await failureOf(hub.request(order, { expect: Receipt }))).code).toBe(
          'HANDLER_FAILED',
        );
      expect(await until(() => undone[0])).toBe(1);
    },
  );

  it('a handler of a bare ServerKino that throws has failed too', async () => {
    @Controller()
    @UseFilters(filterThat(answer))
    class Listener {
      @EventPattern('news')
      hear() {
        fail();
      }
    }
    const strategy = new ServerKino({ ...cluster.options, service: 'bare' });
    const letters = recorded(strategy, 'deadLetter');
    const module = await compile({ controllers: [Listener] });
    await closeLater(module.createNestMicroservice({ strategy })).listen();
    await failureOf(tell(await cluster.client({ receipt: true }), 'news'));
    expect(letters).toHaveLength(1);
  });
});

it("lets a filter make a request's reply", async () => {
  const { client } = await serve(() => of({ ok: false }), [answers('ask', fail)]);
  expect(await ask(client, 'ask')).toEqual({ ok: false });
});

it("lets a filter answer a flow's caller, and undoes the flow all the same", async () => {
  const undone: unknown[] = [];
  const { hub } = await serve(
    () => of(create(Receipt, { id: 0 })),
    [
      handles(Order, ({ id }) => [create(Charge, { id }), ActorResult.undo(create(Ship, { id }))]),
      handles(Charge, fail),
      handles(Ship, ({ id }) => void undone.push(id)),
    ],
  );
  expect(await hub.request(order, { expect: Receipt })).toEqual({ id: 0 });
  expect(await until(() => undone[0])).toBe(1);
});

it('takes an error that an interceptor has recovered from for a success', async () => {
  const interceptor = {
    intercept: (_: unknown, next: any) => next.handle().pipe(catchError(() => EMPTY)),
  };
  const api = await serve(async () => {}, [hears('news', fail, { interceptor })]);
  await tell(api.client.with({ receipt: true }), 'news');
  expect(api.deadLetters).toEqual([]);
});
