import { ClassSerializerInterceptor, type CallHandler } from '@nestjs/common';
import { Reflector } from '@nestjs/core';
import { ActorResult, create } from 'nestjs-kino';
import { concatMap, map, of, type OperatorFunction } from 'rxjs';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { handles, onNetworks, Stall } from '../../../../support/scripted.js';
import { Charge, Order, range, Receipt } from '../../../../support/traffic.js';
import { failureOf, latch, until } from '../../../../support/waiting.js';

const order = create(Order, { id: 1 });
const charge = (id = 1) => create(Charge, { id });
const serializer = new ClassSerializerInterceptor(new Reflector());
const piping = (operator: OperatorFunction<any, unknown>) => ({
  intercept: (_: unknown, next: CallHandler) => next.handle().pipe(operator),
});
const wrapper = piping(map((data) => ({ data })));

const RESULTS = {
  'a message': charge,
  'a promised ActorResult': async () => ActorResult.of(charge()),
  'an Observable': () => of(charge()),
  async *'a generator'() {
    yield charge();
  },
};

onNetworks(
  'the outputs of a step',
  (cluster) => {
    async function shop(step: (order: Order) => unknown, options = {}, interceptors: any[] = []) {
      const charged: number[] = [];
      const app = await cluster.app('shop', {
        controllers: [
          handles(Order, step, options),
          handles(Charge, ({ id }) => charged.push(id) && create(Receipt, { id })),
        ],
        configure: (nest) => nest.useGlobalInterceptors(...interceptors),
      });
      return { ...app, charged };
    }

    describe.each([
      ['ClassSerializerInterceptor', [serializer]],
      ['an interceptor that wraps', [wrapper]],
      ['both', [wrapper, serializer]],
    ])('pass %s', (_, interceptors) => {
      // Both leave nothing of a generator by which to know it.
      it.each(Object.entries(RESULTS).slice(0, interceptors.length > 1 ? -1 : undefined))(
        'as %s',
        async (__, step) => {
          const { hub } = await shop(() => step(), {}, interceptors);
          expect(await hub.request(order, { expect: Receipt })).toStrictEqual(
            create(Receipt, order),
          );
        },
      );
    });

    it('of an Observable all pass an asynchronous interceptor', async () => {
      const slow = piping(concatMap(async (data) => ({ data })));
      const { hub, charged } = await shop(() => of(charge(1), charge(2), 'done'), {}, [slow]);
      await hub.sendOneWay(order);
      await expect.poll(() => charged).toEqual([1, 2]);
    });

    it('of a generator with a slot are held back by a slow step that needs another slot', async () => {
      const slow = new Stall();
      let yielded = 0;
      async function* produce() {
        for (; yielded < 100; yielded++) yield charge(yielded);
      }
      const { hub } = await cluster.serve('shop', [
        handles(Order, produce, { concurrency: 1 }),
        handles(Charge, slow.script, { concurrency: 1, threshold: { messages: 3 } }),
      ]);
      vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
      onTestFinished(() => void vi.useRealTimers());
      await hub.sendOneWay(order);
      await slow.run(1);
      await vi.advanceTimersByTimeAsync(1_000);
      vi.useRealTimers();
      expect(yielded).toBe(3);
    });

    it('leave a reply to the interceptors', async () => {
      const { hub } = await shop(() => charge(), {}, [wrapper]);
      expect(await hub.request(order)).toEqual({ data: { id: 1 } });
    });

    it('are not sent if an interceptor replaces them, and that is reported', async () => {
      const { hub, charged } = await shop(() => Object.create(Charge.prototype), {}, [
        piping(map(() => ({ ok: false, details: {} }))),
      ]);
      expect(await failureOf(hub.sendOneWay(order, { receipt: true }))).toMatchObject({
        code: 'FLOW_ENDED',
        message: expect.stringContaining('An interceptor or a filter replaced'),
      });
      expect(charged).toEqual([]);
    });

    it('may have gaps', async () => {
      const { hub } = await shop(() => [undefined, charge(), false]);
      expect(await hub.request(order, { expect: Receipt })).toBeInstanceOf(Receipt);
    });

    class Undecorated extends Charge {}
    it.each([
      ['an undecorated subclass', new Undecorated(), 'Undecorated is not a message class'],
      ['a list with a stranger', [charge(), { id: 2 }], 'Object is not a message class'],
    ])('are a dead letter as %s', async (_, result, message) => {
      const { hub, deadLetters } = await shop(() => result);
      await hub.sendOneWay(order);
      expect((await until(() => deadLetters[0])).error.message).toContain(message);
    });

    it('of a generator all go on after its caller has given up', async () => {
      const [resume, stop] = [latch(), new AbortController()];
      const { hub, charged } = await shop(async function* () {
        yield ActorResult.of(charge(0));
        await resume.opened;
        for (const id of [1, 2, 3]) yield ActorResult.of(charge(id));
      });
      const failure = failureOf(hub.request(order, { signal: stop.signal }));
      await until(() => charged.length === 1);
      stop.abort();
      await failure;
      await hub.request(charge(9));
      resume.open();
      await expect.poll(() => charged).toEqual([0, 9, 1, 2, 3]);
    });

    it('of a generator all go on after its reply', async () => {
      const { hub, charged } = await shop(async function* () {
        yield* [ActorResult.of(charge(1)), 'accepted', ActorResult.of(charge(2))];
      });
      expect(await hub.request(order)).toBe('accepted');
      await expect.poll(() => charged).toEqual([1, 2]);
    });

    it.each([
      ['a concurrency of 1', { concurrency: 1 }, {}],
      ['one key', {}, { key: 'k' }],
    ])('of a generator with %s may form a ring', async (_, options, call) => {
      const ran: number[] = [];
      async function* spread({ id }: Order) {
        ran.push(id);
        for (const next of id === 0 ? range(20) : [])
          yield ActorResult.to(create(Order, { id: next + 1 }), call);
      }
      const { hub } = await shop(spread, { ...options, threshold: { messages: 2 } });
      await hub.sendOneWay(create(Order, { id: 0 }), call);
      await until(() => ran.length === 21);
      expect(ran).toEqual(range(21));
    });
  },
  ['memory'],
);
