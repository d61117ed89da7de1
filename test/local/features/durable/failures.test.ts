import { Controller } from '@nestjs/common';
import { Ctx, EventPattern, RpcException } from '@nestjs/microservices';
import { create, KinoMessage } from 'nestjs-kino';
import type { DurableHub } from 'nestjs-kino/postgres';
import { describe, expect, it } from 'vitest';
import { BacklogWatch } from '../../../../lib/features/durable/backlog-watch.js';
import { Log } from '../../../../lib/core/runtime/log.js';
import { VirtualTime } from '../../../simulation/virtual-time.js';
import { drained, ear, useDurable } from '../../../support/durable.js';
import { logs, recordingLogger } from '../../../support/logs.js';
import { handles, hears, Stall } from '../../../support/scripted.js';
import { range } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

const durably = { durable: true };
const quickly = { retry: { attempts: 3, delayMs: 1 } };
const world = useDurable();

const parkedOne = (durable: DurableHub) => until(async () => (await durable.parked())[0]);

describe("a handler's failure", () => {
  async function poison(kino = {}) {
    const state = { isBroken: true, tries: [] as unknown[], done: [] as string[] };
    const script = (data: string, context: any) => {
      if (data === 'a1')
        state.tries.push([context.messageId, context.getMetadata(), context.attempt]);
      if (data === 'a1' && state.isBroken) throw new RpcException('no such \0 user');
      state.done.push(data);
    };
    await world.listener('mail', [hears('news', script, durably)], kino);
    const { durable } = await world.producer({ subscriptions: 1, durable: quickly });
    for (const data of ['a0', 'a1', 'b0', 'a2', 'b1'])
      await durable.emit('news', data, { key: data[0], metadata: { tenant: 'acme' } });
    const parked = await parkedOne(durable);
    await until(() => state.done.length >= 3);
    return { state, durable, parked };
  }

  it('is retried, then parked with its error, and holds back only its own key', async () => {
    const { state, durable, parked } = await poison();
    expect(parked).toMatchObject({ service: 'mail', route: 'news', key: 'a', attempts: 3 });
    expect(parked.error).toMatch(/^HANDLER_FAILED.*no such +user/);
    expect(state.tries).toEqual([1, 2, 3].map((n) => [parked.messageId, { tenant: 'acme' }, n]));
    expect(state.done.toSorted()).toEqual(['a0', 'b0', 'b1']);
    await until(async () => (await durable.backlogs())[0]!.backlog === 1);
    expect(logs.join('\n')).toContain('Parked a message of "news" for "mail" at attempt 3');
    expect(logs.filter((line) => line.startsWith('warn')).join()).not.toContain('no such');

    state.isBroken = false;
    expect(await durable.retry({ service: 'other' })).toBe(0);
    expect(await durable.retry({ messageId: parked.messageId })).toBe(1);
    await drained(durable);
    expect(state.done.slice(3)).toEqual(['a1', 'a2']);
  });

  it('lets its key go on when the parked message is discarded', async () => {
    const { state, durable, parked } = await poison();
    await expect(durable.discard({} as any)).rejects.toThrow('messageId');
    expect(await durable.discard({ messageId: parked.messageId })).toBe(1);
    await drained(durable);
    expect([state.done.slice(3), await durable.parked()]).toEqual([['a2'], []]);
  });

  it("is a failure behind the listener's own serializer too", async () => {
    const { parked } = await poison({
      serializer: { serialize: (packet: unknown) => ({ packet }) },
    });
    expect(parked.error).toContain('no such');
  });

  it('includes running past its timeoutMs', async () => {
    const stall = new Stall();
    await world.listener('mail', [hears('news', stall.script, { durable: true, timeoutMs: 10 })]);
    const { durable } = await world.producer({ subscriptions: 1, durable: quickly });
    await durable.emit('news', 1);
    expect(await parkedOne(durable)).toMatchObject({ error: expect.stringMatching(/^TIMEOUT/) });
    stall.open();
  });

  it('is retried on another replica, although its key picks the sick one', async () => {
    const healthy = ear();
    await world.listener('mail', [hears('news', () => Promise.reject(new Error('sick')), durably)]);
    await world.listener('mail', [hears('news', healthy.script, durably)]);
    const { durable } = await world.producer({ subscriptions: 1, durable: quickly });
    for (const key of range(20)) await durable.emit('news', key, { key });
    await drained(durable);
    expect([healthy.heard.length, await durable.parked()]).toEqual([20, []]);
  });

  it('is parked at once if "when" says so', async () => {
    const mail = ear(() => Promise.reject(new RpcException('never')));
    await world.listener('mail', [hears('news', mail.script, durably)]);
    const retry = { attempts: 9, when: () => false };
    const { durable } = await world.producer({ subscriptions: 1, durable: { retry } });
    await durable.emit('news', 1);
    expect(await parkedOne(durable)).toMatchObject({ attempts: 1 });
  });
});

describe('a next step that has no handler', () => {
  @KinoMessage('paid')
  class Paid {}
  @KinoMessage('ship')
  class Ship {}

  it.each([
    ['returned', () => create(Ship, {})],
    [
      'yielded',
      async function* () {
        yield create(Ship, {});
      },
    ],
  ])('is a dead letter if it was %s, and its event is done', async (_, steps) => {
    let runs = 0;
    const script = () => (runs++, steps());
    const mail = await world.listener('mail', [handles(Paid, script, durably)], {
      routeTimeoutMs: 10,
    });
    const { durable } = await world.producer({ subscriptions: 1, durable: quickly });
    await durable.emit(create(Paid, {}));
    await drained(durable);
    await until(() => mail.deadLetters.length > 0);
    expect(mail.deadLetters).toMatchObject([{ route: 'ship@1', error: { code: 'NO_ROUTE' } }]);
    expect([runs, await durable.parked()]).toEqual([1, []]);
  });
});

describe('a listener that goes while it works', () => {
  it('uses up no attempt', async () => {
    const stall = new Stall();
    const first = await world.listener('mail', [hears('news', stall.script, durably)], {
      gracePeriodMs: 0,
    });
    const retry = { attempts: 1 };
    const { durable } = await world.producer({ subscriptions: 1, durable: { retry } });
    await durable.emit('news', 1);
    await stall.run(1);
    await first.close();
    stall.open();
    const back = ear();
    await world.listener('mail', [hears('news', back.script, durably)]);
    await drained(durable);
    expect([back.heard, await durable.parked()]).toEqual([[1], []]);
  });
});

describe('a producer that shuts down', () => {
  it('records what is finished within its grace period, so that nothing comes twice', async () => {
    const stall = new Stall();
    await world.listener('mail', [hears('news', stall.script, durably)]);
    const first = await world.producer({ subscriptions: 1, kino: { gracePeriodMs: 15_000 } });
    for (const n of range(5)) await first.durable.emit('news', n, { key: 'k' });
    await stall.run(1);
    const closing = first.close();
    stall.open();
    await closing;
    await drained((await world.producer()).durable);
    expect(stall.started).toEqual(range(5));
  });
});

describe('once', () => {
  it('is true one time for each message, service and name, among transactions that commit', async () => {
    const effects: string[] = [];
    const hubs = new Map<string, DurableHub>();
    const effect = (service: string, name: string) => async (data: number, context: any) => {
      const isFirst = await world.transaction(async (transaction) => {
        const result = await hubs.get(service)!.once(context, transaction, name);
        if (context.attempt === 1) throw new Error('rolled back');
        return result;
      });
      if (isFirst) effects.push(`${name} ${data} ${context.attempt}`);
      if (context.attempt === 2) throw new Error('lost after its commit');
    };
    const services = {
      mail: [
        hears('a.b', effect('mail', 'exact'), durably),
        hears('a.*', effect('mail', 'wild'), durably),
      ],
      audit: [hears('a.b', effect('audit', 'audit'), durably)],
    };
    for (const [service, controllers] of Object.entries(services))
      hubs.set(service, (await world.producer({ service, controllers })).durable);
    const { durable } = await world.producer({ subscriptions: 3, durable: quickly });
    for (const n of [1, 2]) await durable.emit('a.b', n);
    await drained(durable);
    expect(effects.toSorted()).toEqual(
      ['audit', 'exact', 'wild'].flatMap((name) => [`${name} 1 2`, `${name} 2 2`]),
    );
  });

  it('gives two handlers a mark each, and forgets old marks', async () => {
    const results: unknown[] = [];
    const script = async (_: unknown, context: any) => {
      const ask = () => world.transaction((transaction) => durable.once(context, transaction));
      results.push(await ask(), await ask());
    };
    const controllers = [hears('news', script, durably), hears('news', script, durably)];
    const { durable } = await world.producer({
      controllers,
      subscriptions: 1,
      durable: { keepMarksMs: 3_000 },
    });
    await durable.emit('news', 1);
    await drained(durable);
    expect(results.toSorted()).toEqual([false, false, true, true]);
    await until(async () => (await world.rows(`select from ${world.schema}.marks`)).length === 0);
  });

  it('is true one time for a method that hears a message on two routes', async () => {
    const results: boolean[] = [];
    @Controller()
    class Billing {
      @EventPattern<string[]>(['order.placed', 'order.*'], durably)
      async bill(@Ctx() context: any) {
        results.push(await world.transaction((transaction) => durable.once(context, transaction)));
      }
    }
    const { durable } = await world.producer({ controllers: [Billing], subscriptions: 2 });
    await durable.emit('order.placed', 1);
    await drained(durable);
    expect(results.toSorted()).toEqual([false, true]);
  });

  it('keeps a mark for each name that one handler asks under', async () => {
    const results: boolean[] = [];
    const script = async (_: unknown, context: any) => {
      for (const name of [undefined, 'points', 'points', undefined])
        results.push(
          await world.transaction((transaction) => durable.once(context, transaction, name)),
        );
    };
    const controllers = [hears('news', script, durably)];
    const { durable } = await world.producer({ controllers, subscriptions: 1 });
    await durable.emit('news', 1);
    await drained(durable);
    expect(results).toEqual([true, true, false, false]);
  });

  it.each([
    ['is rolled back', ['invoice'], ['invoice true', 'points true']],
    ['is rolled back, beside a wildcard', ['invoice'], ['invoice true', 'points true'], '*'],
    ['stays', ['points', 'invoice'], ['invoice true', 'points false', 'points true']],
    ['is renamed', ['bonus', 'invoice'], ['bonus false', 'invoice true', 'points true']],
  ])(
    'does the work of a failed handler when a new one that came first %s',
    async (_, next, wanted, invoiceRoute = 'news') => {
      const results: string[] = [];
      let mail: Awaited<ReturnType<typeof world.producer>>;
      let isBroken = true;
      const deploy = async (names: string[]) => {
        const controllers = names.map((name) => {
          const ask = async (_data: unknown, context: any) => {
            if (name === 'invoice' && isBroken) throw new Error('not yet');
            const isFirst = await world.transaction((each) => mail.durable.once(context, each));
            results.push(`${name} ${isFirst}`);
          };
          const route = name === 'invoice' ? invoiceRoute : 'news';
          return Object.defineProperty(hears(route, ask, durably), 'name', { value: name });
        });
        mail = await world.producer({ service: 'mail', controllers });
      };
      await deploy(['points', 'invoice']);
      const { durable } = await world.producer({
        subscriptions: 1,
        durable: { retry: { attempts: 1 } },
      });
      await durable.emit('news', 1);
      await parkedOne(durable);
      await mail!.close();
      isBroken = false;
      await deploy(next);
      await durable.retry();
      await drained(durable);
      expect(results.toSorted()).toEqual(wanted);
    },
  );

  it('keeps its answers when a deploy adds a handler before its own', async () => {
    const results: string[] = [];
    let mail: Awaited<ReturnType<typeof world.producer>>;
    const asking = (name?: string) => async (_: unknown, context: any) => {
      const isFirst = await world.transaction((transaction) =>
        mail.durable.once(context, transaction, name),
      );
      results.push(`${name ?? 'invoice'} ${isFirst}`);
      if (results.length === 1) throw new Error('lost after its commit');
    };
    const invoice = hears('news', asking(), durably);
    mail = await world.producer({ service: 'mail', controllers: [invoice] });
    const { durable } = await world.producer({
      subscriptions: 1,
      durable: { retry: { attempts: 1 } },
    });
    await durable.emit('news', 1);
    await parkedOne(durable);
    await mail.close();
    class Points {
      @EventPattern<string>('news', durably)
      award(@Ctx() context: unknown) {
        return asking('points')(0, context);
      }
    }
    Controller()(Points);
    mail = await world.producer({
      service: 'mail',
      controllers: [Points, invoice],
    });
    await durable.retry();
    await drained(durable);
    expect(results.toSorted()).toEqual(['invoice false', 'invoice true', 'points true']);
  });
});

describe('a backlog', () => {
  it('is in the stats of its producer', async () => {
    const mail = await world.listener('mail', [hears('news', () => {}, durably)]);
    const { durable, server } = await world.producer({ subscriptions: 1 });
    await mail.close();
    await durable.emit('news', 1);
    const { oldestMs } = await until(() =>
      server.stats().durable!.find(({ service, backlog }) => service === 'mail' && backlog === 1),
    );
    expect(oldestMs).toBeGreaterThanOrEqual(0);
  });

  it.each([
    [[10, 20], 40_000, 1],
    [[20, 10], 40_000, 0],
    [[10, 20], 100, 0],
  ])('that goes %j with a message %i ms old is logged %i times', async (sizes, oldestMs, lines) => {
    const clock = new VirtualTime();
    const runtime = { clock, log: new Log(recordingLogger, clock), random: Math.random };
    const left = [...sizes];
    const row = { producer: 'p', service: 'mail', route: 'news', oldestMs, parked: 0 };
    const watch = new BacklogWatch({
      runtime,
      restartGraceMs: 30_000,
      read: async () => [
        { ...row, backlog: left.shift()!, retrying: 0, timers: 0, state: 'active' },
      ],
      readOrphans: async () => [],
      hasUntaken: async () => {},
    });
    await watch.measure();
    await clock.run(30_000);
    await watch.measure();
    expect(logs.filter((line) => line.includes('"news" for "mail" keeps growing'))).toHaveLength(
      lines,
    );
  });
});

it('retries and parks an event whose failure an exception filter has swallowed', async () => {
  await world.cluster.app('mail', {
    controllers: [hears('news', () => Promise.reject(new Error('no')), durably)],
    configure: (app) => app.useGlobalFilters({ catch: async () => {} }),
  });
  const { durable } = await world.producer({ subscriptions: 1, durable: quickly });
  await durable.emit('news', 1);
  expect(await parkedOne(durable)).toMatchObject({ attempts: 3 });
});
