import { create, KinoMessage } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { drained, ear, recorded, useDurable } from '../../../support/durable.js';
import { logs } from '../../../support/logs.js';
import { handles, hears } from '../../../support/scripted.js';
import { range } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

@KinoMessage('paid')
class PaidV1 {
  n!: number;
}
@KinoMessage('paid', { version: 2 })
class PaidV2 {
  n!: number;
  cents!: number;
}

const durably = { durable: true };
const fromBeginning = { durable: { from: 'beginning' as const } };
const patient = { restartGraceMs: 60_000 };
const world = useDurable();
const bothVersions = (n: number) => [create(PaidV2, { n, cents: 5 }), create(PaidV1, { n })];
const logged = (text: string) => until(() => logs.some((line) => line.includes(text)));

describe.each([0, 60_000])(
  'a deploy that swaps a route for a wildcard, with a grace of %i ms',
  (restartGraceMs) => {
    it('gives the new handler the backlog, once and in order', async () => {
      const mail = ear();
      const old = await world.listener('mail', [hears('order.placed', mail.script, durably)]);
      const { durable } = await world.producer({ subscriptions: 1, kino: { restartGraceMs } });
      await old.close();
      for (const n of range(30)) await durable.emit('order.placed', n, { key: 'k' });
      await world.listener('mail', [hears('order.*', mail.script, durably)]);
      for (const n of range(20)) await durable.emit('order.placed', 30 + n, { key: 'k' });
      await drained(durable);
      expect([mail.heard, await durable.parked()]).toEqual([range(50), []]);
    });

    it('gives each message to one replica while it rolls, and again while it is rolled back', async () => {
      const mail = ear();
      const start = (route: string) => world.listener('mail', [hears(route, mail.script, durably)]);
      let running = await start('order.placed');
      const { durable } = await world.producer({ subscriptions: 1, kino: { restartGraceMs } });
      let sent = 0;
      const emit = async () => {
        for (const _ of range(10)) await durable.emit('order.placed', sent++, { key: 'k' });
      };
      for (const route of ['order.*', 'order.placed']) {
        const [next] = await Promise.all([start(route), emit()]);
        await emit();
        await Promise.all([running.close(), emit()]);
        await emit();
        running = next;
      }
      await drained(durable);
      expect([mail.heard, await durable.parked()]).toEqual([range(80), []]);
    });
  },
);

describe('a route that a deploy drops', () => {
  it('is retired, holds no key, and gets what it missed when the deploy is rolled back', async () => {
    const mail = ear();
    const start = (...routes: string[]) =>
      world.listener(
        'mail',
        routes.map((route) => hears(route, mail.script, durably)),
      );
    const first = await start('old', 'new');
    const { durable } = await world.producer({ subscriptions: 2, kino: { restartGraceMs: 100 } });
    await first.close();
    for (const [n, route] of ['old', 'new', 'old', 'new'].entries())
      await durable.emit(route, n, { key: 'k' });
    const bad = await start('new');
    await logged('"mail" runs without its durable handler of "old", so that route is retired');
    await drained(durable);
    expect(mail.heard).toEqual([1, 3]);
    expect(await durable.backlogs({ route: 'old' })).toMatchObject([
      { state: 'retired', parked: 2 },
    ]);

    for (const [n, route] of ['old', 'new', 'old'].entries())
      await durable.emit(route, 4 + n, { key: 'k' });
    await drained(durable);
    await bad.close();
    await start('old', 'new');
    await until(() => mail.heard.length === 7);
    await drained(durable);
    expect([mail.heard, await durable.parked()]).toEqual([[1, 3, 5, 0, 2, 4, 6], []]);
  });

  it('stays while its service has no replica', async () => {
    const mail = await world.listener('mail', [hears('news', () => {}, durably)]);
    const audit = ear();
    await world.listener('audit', [hears('news', audit.script, durably)]);
    const { durable } = await world.producer({ subscriptions: 2 });
    await mail.close();
    await durable.emit('news', 1);
    await drained(durable, 'audit');
    expect(await durable.backlogs({ service: 'mail' })).toMatchObject([
      { state: 'active', backlog: 1 },
    ]);
  });
});

describe('a new subscription', () => {
  async function afterThreeEvents() {
    await world.listener('audit', [hears('order.*', () => {}, durably)]);
    const orders = await world.producer({ subscriptions: 1 });
    for (const n of range(3)) await orders.durable.emit('order.placed', n, { key: 'k' });
    await drained(orders.durable);
    return orders;
  }

  it.each([
    [durably, [3]],
    [fromBeginning, range(4)],
  ])('with %j gets %j', async (options, expected) => {
    const { durable } = await afterThreeEvents();
    const search = ear();
    await world.listener('search', [hears('order.placed', search.script, options)]);
    await durable.emit('order.placed', 3, { key: 'k' });
    await drained(durable);
    expect(search.heard).toEqual(expected);
  });

  it.each([
    ['gets', false, [1]],
    ['is not brought back for', true, undefined],
  ])(
    '%s what a new producer emits while it restarts; forgotten: %s',
    async (_, isForgotten, backlog) => {
      const service = `restarting-${isForgotten}`;
      const [mail, route] = [ear(), `${service}.news`];
      const listen = () => world.listener(service, [hears(route, mail.script, durably)]);
      const first = await listen();
      const earlier = isForgotten ? await world.producer({ subscriptions: 1 }) : undefined;
      await first.close();
      await earlier?.durable.forget({ service });
      await earlier?.close();
      const { durable } = await world.producer({ kino: patient });
      const id = await durable.emit(route, 1);
      await until(async () => (await world.rows(`select from ${world.schema}.log`)).length > 0);
      const rows = await durable.backlogs({ service });
      expect(rows.map((row) => row.backlog)).toEqual(backlog ?? []);
      if (isForgotten) return;
      await listen();
      await until(async () => (await durable.show(id))!.deliveries[0].state === 'finished');
      expect(mail.heard).toEqual([1]);
    },
  );

  it('starts from when its process did, however late the producer hears of it', async () => {
    const { durable } = await afterThreeEvents();
    const search = ear();
    const onModuleInit = async () => {
      await durable.emit('order.placed', 3);
      await drained(durable);
    };
    await world.cluster.app('search', {
      controllers: [hears('order.placed', search.script, durably)],
      providers: [{ provide: 'slow start', useValue: { onModuleInit } }],
    });
    await recorded(durable, 2);
    await drained(durable);
    expect(search.heard).toEqual([3]);
  });

  it('gives a route from the beginning what a handler beside it has had, and that one nothing twice', async () => {
    const [exact, wild] = [ear(), ear()];
    const first = await world.listener('mail', [hears('order.placed', exact.script, durably)]);
    const { durable } = await afterThreeEvents();
    await first.close();
    await world.listener('mail', [
      hears('order.placed', exact.script, durably),
      hears('order.*', wild.script, fromBeginning),
    ]);
    await durable.emit('order.placed', 3, { key: 'k' });
    await drained(durable);
    expect([exact.heard, wild.heard]).toEqual([range(4), range(4)]);
  });
});

describe('a message that no listener takes', () => {
  it('is parked, and goes in order to each subscription that appears within an hour', async () => {
    const [mail, audit] = [ear(), ear()];
    const { durable } = await world.producer();
    for (const n of range(5)) await durable.emit('news', n, { key: 'k' });
    await logged('Parked a message of "news". NO_ROUTE');
    await until(async () => (await durable.parked()).length === 5);
    await world.listener('mail', [hears('news', mail.script, durably)]);
    await world.listener('audit', [hears('*', audit.script, durably)]);
    await durable.emit('news', 5, { key: 'k' });
    await drained(durable);
    expect([mail.heard, audit.heard, await durable.parked()]).toEqual([range(6), range(6), []]);
  });

  it('waits for a retry after that hour', async () => {
    const mail = ear();
    const { durable } = await world.producer();
    const messageId = await durable.emit('news', 1);
    await until(async () => (await durable.parked())[0]);
    await world.rows(
      `update ${world.schema}.untaken set parked_at = parked_at - interval '61 minutes'`,
    );
    await world.listener('mail', [hears('news', mail.script, durably)]);
    await recorded(durable, 1);
    expect(await durable.parked()).toMatchObject([{ messageId, service: undefined }]);
    expect(await durable.retry({ messageId })).toBe(1);
    await drained(durable);
    expect([mail.heard, await durable.parked()]).toEqual([[1], []]);
  });

  it('is not one that a plain listener has taken', async () => {
    const feed = ear();
    await world.listener('feed', [hears('news', feed.script)]);
    const { durable } = await world.producer();
    await durable.emit('news', 1);
    await until(() => feed.heard.length === 1);
    expect(await durable.parked()).toEqual([]);
  });
});

describe('an event with two versions', () => {
  it('reaches each service once, in the first version that it handles, while a listener rolls', async () => {
    const ids: string[] = [];
    const billing = ear((_, { messageId }) => ids.push(messageId));
    const [feed, cache] = [ear(), ear()];
    await world.listener('feed', [handles(PaidV1, feed.script)]);
    await world.listener('cache', [handles(PaidV1, cache.script), handles(PaidV2, cache.script)]);
    const old = await world.listener('billing', [handles(PaidV1, billing.script, durably)]);
    const { durable, deadLetters } = await world.producer({ subscriptions: 1 });
    const sent = [await durable.emit(bothVersions(0), { key: 'k' })];
    await drained(durable);
    await world.listener('billing', [handles(PaidV2, billing.script, durably)]);
    for (const n of range(8)) sent.push(await durable.emit(bothVersions(1 + n), { key: 'k' }));
    await old.close();
    sent.push(await durable.emit(bothVersions(9), { key: 'k' }));
    await drained(durable);
    await until(() => feed.heard.length >= 10 && cache.heard.length >= 10);
    expect(ids).toEqual(sent);
    expect([billing.heard[0], billing.heard[9]]).toStrictEqual([
      bothVersions(0)[1],
      bothVersions(9)[0],
    ]);
    expect(feed.heard).toStrictEqual(range(10).map((n) => bothVersions(n)[1]));
    expect(cache.heard).toStrictEqual(range(10).map((n) => bothVersions(n)[0]));
    expect(deadLetters).toEqual([]);
  });

  it('is refused if they are not versions of one identity', async () => {
    @KinoMessage('other')
    class Other {}
    const { durable } = await world.producer();
    for (const second of [create(Other, {}), create(PaidV1, { n: 2 }), { n: 2 }])
      await expect(durable.emit([create(PaidV1, { n: 1 }), second])).rejects.toThrow();
    expect(await durable.backlogs()).toEqual([]);
  });
});

it('keeps an event in a version that its service lacks, with its key, until the service can take it', async () => {
  const billing = ear();
  const old = await world.listener('billing', [handles(PaidV1, billing.script, durably)]);
  const { durable } = await world.producer({ subscriptions: 1 });
  await durable.emit(create(PaidV2, { n: 0, cents: 5 }), { key: 'k' });
  await durable.emit(create(PaidV1, { n: 1 }), { key: 'k' });
  await logged('"billing" listens to "paid@1", but this message has only "paid@2"');
  await expect.poll(() => durable.backlogs()).toMatchObject([{ backlog: 2, parked: 0 }]);

  await old.close();
  const next = await world.listener('billing', [handles(PaidV2, billing.script, durably)]);
  await logged('"billing" listens to "paid@2", but this message has only "paid@1"');
  await until(async () => (await durable.backlogs())[0].backlog === 1);
  expect(await durable.backlogs({ route: 'paid@1' })).toMatchObject([
    { parked: 0, state: 'active' },
  ]);
  await next.close();
  await world.listener(
    'billing',
    [PaidV1, PaidV2].map((type) => handles(type, billing.script, durably)),
  );
  await drained(durable);
  expect(billing.heard.map(({ n }) => n)).toEqual([0, 1]);
});

describe('a laptop that joins once', () => {
  it('under the name of a service, with another route, stops nothing of that service', async () => {
    const mail = ear();
    await world.listener('mail', [hears('order.placed', mail.script, durably)]);
    const { durable } = await world.producer({ subscriptions: 1, kino: { restartGraceMs: 50 } });
    const laptop = await world.listener('mail', [hears('order.viewed', () => {}, durably)]);
    await recorded(durable, 2);
    await laptop.close();
    for (const n of range(20)) {
      await durable.emit('order.viewed', n, { key: n % 3 });
      await durable.emit('order.placed', n, { key: n % 3 });
    }
    await drained(durable);
    expect(mail.heard.toSorted((a, b) => a - b)).toEqual(range(20));
  });

  it.each([0, 1])(
    'under another name takes no sendOneWay, after %i earlier ones',
    async (earlier) => {
      const [billing, laptop] = [ear(), ear()];
      const real = await world.listener('billing', [handles(PaidV1, billing.script, durably)]);
      const { durable } = await world.producer({ subscriptions: 1, kino: patient });
      const send = (n: number) => durable.sendOneWay(create(PaidV1, { n }), { key: 'k' });
      for (const n of range(earlier)) await send(n);
      await drained(durable);
      const visitor = await world.listener('billing-pr-42', [
        handles(PaidV1, laptop.script, durably),
      ]);
      await recorded(durable, 2);
      await send(earlier);
      await drained(durable);
      await visitor.close();
      await send(earlier + 1);
      await until(() => billing.heard.length === earlier + 2);
      await drained(durable);

      await real.close();
      await world.listener('billing-pr-42', [handles(PaidV1, laptop.script, durably)]);
      await send(earlier + 2);
      await until(async () => (await durable.backlogs({ service: 'billing' }))[0].backlog === 1);
      await world.listener('billing', [handles(PaidV1, billing.script, durably)]);
      await drained(durable);
      expect([billing.heard.map(({ n }) => n), laptop.heard]).toEqual([range(earlier + 3), []]);
    },
  );
});

it('parks a first sendOneWay that two running services could take, until one is forgotten', async () => {
  const [billing, audit, rival] = [ear(), ear(), ear()];
  await world.listener('audit', [handles(PaidV1, audit.script, { ...durably, eventsOnly: true })]);
  const first = await world.listener('rival', [handles(PaidV1, rival.script, durably)]);
  const { durable } = await world.producer({ subscriptions: 2 });
  await world.listener('billing', [handles(PaidV1, billing.script, durably)]);
  await durable.sendOneWay(create(PaidV1, { n: 1 }));
  await durable.sendOneWay(create(PaidV1, { n: 2 }), { to: 'rival' });
  await drained(durable);
  expect(await durable.parked()).toMatchObject([
    { error: expect.stringMatching(/^AMBIGUOUS_ROUTE.*"rival", "billing"/) },
  ]);
  await first.close();
  await durable.forget({ service: 'rival' });
  await drained(durable);
  expect([billing.heard, audit.heard, rival.heard]).toMatchObject([[{ n: 1 }], [], [{ n: 2 }]]);
  expect(logs.filter((line) => line.includes('both handle'))).toEqual([]);
});

describe('rename', () => {
  it('moves the position and the marks of a listener, whose old replicas go on meanwhile', async () => {
    const effects: number[] = [];
    const start = async (service: string) => {
      const script = async (n: number, context: any) => {
        const isFirst = await world.transaction((transaction) =>
          app.durable.once(context, transaction),
        );
        if (isFirst) effects.push(n);
      };
      const app = await world.producer({ service, controllers: [hears('news', script, durably)] });
      return app;
    };
    const { durable } = await world.producer();
    const since = new Date();
    const old = await start('mail');
    const emit = (n: number) => durable.emit('news', n, { key: 'k' });
    await emit(0);
    await drained(durable);
    expect(await durable.rename('mail', 'mailer')).toBe(true);
    await emit(1);
    await drained(durable);
    await old.close();
    await emit(2);
    await start('mailer');
    await durable.replay({ service: 'mailer', since });
    await drained(durable);
    expect(effects).toEqual(range(3));
    expect(await durable.backlogs()).toMatchObject([{ service: 'mailer' }]);
    expect(await durable.rename('nobody', 'mailer')).toBe(false);
  });

  it("gives a listener that has already started under its new name the old one's backlog, and nothing twice", async () => {
    const mail = ear();
    const old = await world.listener('mail', [hears('news', mail.script, durably)]);
    const { durable } = await world.producer({ subscriptions: 1 });
    await old.close();
    for (const n of [0, 1]) await durable.emit('news', n, { key: 'a' });
    await durable.sendOneWay('news', 2, { key: 'a' });
    await until(async () => (await durable.backlogs({ service: 'mail' }))[0].backlog === 3);
    await world.listener('mailer', [hears('news', mail.script, durably)]);
    await durable.emit('news', 3, { key: 'b' });
    await durable.sendOneWay('news', 4, { key: 'a' });
    await drained(durable, 'mailer');
    await durable.rename('mail', 'mailer');
    await durable.sendOneWay('news', 5, { key: 'a' });
    await drained(durable);
    expect(mail.heard).toEqual([3, 0, 1, 2, 4, 5]);
  });

  it("keeps a renamed listener's messages apart from those of another service that takes its old name", async () => {
    const [mail, post] = [ear(), ear()];
    const old = [
      await world.listener('mail', [hears('news', mail.script, durably)]),
      await world.listener('post', [hears('news', post.script, durably)]),
    ];
    const { durable } = await world.producer({ subscriptions: 2 });
    for (const listener of old) await listener.close();
    const backlogs = async () =>
      (await durable.backlogs()).map(({ service, backlog }) => `${service} ${backlog}`).join();
    await durable.emit('news', 'for the first', { to: 'mail' });
    await until(async () => (await backlogs()) === 'mail 1,post 0');
    await durable.rename('mail', 'mailer');
    await durable.rename('post', 'mail');
    await durable.emit('news', 'for the second', { to: 'mail' });
    await until(async () => (await backlogs()) === 'mail 1,mailer 1');
    await world.listener('mailer', [hears('news', mail.script, durably)]);
    await world.listener('mail', [hears('news', post.script, durably)]);
    await drained(durable);
    expect([mail.heard, post.heard]).toEqual([['for the first'], ['for the second']]);
  });

  it('keeps apart the logs, and the ids, of producers that have had one name in turn', async () => {
    const seen: [string, string][] = [];
    const note = (text: string, context: any) => void seen.push([text, context.messageId]);
    const listen = () => world.listener('mail', [hears('news', note, durably)]);
    const names = ['sales', 'shop', 'store'];
    const ids = [];
    for (const name of names) {
      const mail = await listen();
      const orders = await world.producer({ subscriptions: 1 });
      await mail.close();
      ids.push(await orders.durable.emit('news', name, { id: '1' }));
      await until(async () => (await orders.durable.backlogs())[0].backlog === 1);
      await orders.close();
      const renamed = await world.producer({ service: name });
      await renamed.durable.rename('orders', name);
      await renamed.durable.forget({ service: 'orders' });
      expect(await renamed.durable.backlogs()).toMatchObject([{ producer: name, backlog: 1 }]);
      await renamed.close();
    }
    expect(ids).toEqual(['orders/news/1.0', 'orders#2/news/1.0', 'orders#3/news/1.0']);
    await listen();
    for (const service of names) await drained((await world.producer({ service })).durable);
    expect(seen).toEqual(names.map((name, index) => [name, ids[index]]));
  });

  it('leaves a timer to be cancelled by the messageId of its duplicate, but not by that of another producer', async () => {
    const remind = ({ durable }: any) => durable.emit('remind', 1, { id: 'a', delayMs: 3_600_000 });
    const count = async (table: string) =>
      (await world.rows(`select from ${world.schema}.${table}`)).length;
    const orders = await world.producer();
    await remind(orders);
    await until(async () => (await count('timers')) === 1);
    await orders.durable.rename('orders', 'sales');
    await orders.close();
    const sales = await world.producer({ service: 'sales' });
    const duplicate = await remind(sales);
    await until(async () => (await count('messages')) === 0);
    expect(await sales.durable.cancel('stock/remind/a.0')).toBe(false);
    expect([await sales.durable.cancel(duplicate), await count('timers')]).toEqual([true, 0]);
  });

  it.each(['renamed', 'new'])(
    'brings back no service that has just been forgotten, for a %s producer',
    async (how) => {
      const [service, route] = [`legacy-${how}`, `job-${how}`];
      const legacy = await world.listener(service, [hears(route, () => {}, durably)]);
      const orders = await world.producer({ subscriptions: 1, kino: patient });
      await legacy.close();
      await orders.durable.forget({ service });
      if (how === 'renamed') await orders.durable.rename('orders', 'sales');
      const { durable } = await world.producer({ service: 'sales', kino: patient });
      const billing = ear();
      await world.listener('billing', [hears(route, billing.script, durably)]);
      await durable.sendOneWay(route, 1);
      await until(() => billing.heard.length === 1);
      expect(await durable.backlogs({ service })).toEqual([]);
    },
  );

  it('keeps the pause of the old name when the new one has run first', async () => {
    for (const service of ['mail', 'mailer'])
      await world.listener(service, [hears('news', () => {}, durably)]);
    const { durable } = await world.producer({ subscriptions: 2 });
    await durable.pause({ service: 'mail' });
    await durable.rename('mail', 'mailer');
    await expect
      .poll(() => durable.backlogs())
      .toMatchObject([{ service: 'mailer', state: 'paused' }]);
  });

  it('sends nothing again that the old name has finished since the new one was tried and rolled back', async () => {
    const mail = ear();
    await world.listener('mail', [hears('news', mail.script, durably)]);
    const tried = await world.listener('mailer', [hears('news', () => {}, durably)]);
    const { durable } = await world.producer({ subscriptions: 2 });
    await tried.close();
    for (const n of range(3)) await durable.emit('news', n, { key: 'k' });
    await drained(durable, 'mail');
    await durable.rename('mail', 'mailer');
    await durable.emit('news', 3, { key: 'k' });
    await drained(durable);
    expect(mail.heard).toEqual(range(4));
    const history = await durable.history({ key: 'k' });
    expect(history.map(({ deliveries }) => deliveries)).toMatchObject(
      range(4).map(() => [{ service: 'mailer', state: 'finished' }]),
    );
  });

  it.each([
    ['is down', [0, 1, 2, 3, 4]],
    ['has returned', [0, 2, 3, 1, 4]],
  ])(
    'of a producer that has run under its new name doubles nothing for a listener that %s',
    async (state, order) => {
      const mail = ear();
      const listen = () => world.listener('mail', [hears('news', mail.script, durably)]);
      const first = await listen();
      const old = await world.producer({ subscriptions: 1 });
      await old.durable.emit('news', 0, { key: 'k' });
      await drained(old.durable);
      await first.close();
      await old.durable.emit('news', 1, { key: 'k' });
      await until(async () => (await old.durable.backlogs({ service: 'mail' }))[0].backlog === 1);
      await old.close();
      const { durable } = await world.producer({ service: 'shop' });
      for (const n of [2, 3]) await durable.emit('news', n, { key: 'k' });
      await until(async () => (await durable.parked()).length === 2);
      if (state === 'has returned') {
        await listen();
        await until(() => mail.heard.length === 3);
        await drained(durable);
      }
      await durable.rename('orders', 'shop');
      if (state === 'is down') await listen();
      await durable.emit('news', 4, { key: 'k' });
      await drained(durable);
      expect(mail.heard).toEqual(order);
      const history = await durable.history({ key: 'k' });
      expect(history.map(({ deliveries }) => deliveries[0]?.state)).toEqual(
        range(5).map(() => 'finished'),
      );
    },
  );

  it.each(['before', 'after'])(
    "moves a producer's log and timers %s the new name has started",
    async (when) => {
      const [mail, audit] = [ear(), ear()];
      const first = await world.listener('mail', [hears('news', mail.script, durably)]);
      await world.listener('audit', [hears('news', audit.script, durably)]);
      const old = await world.producer({ subscriptions: 2 });
      await first.close();
      for (const n of range(3)) await old.durable.emit('news', n, { key: 'k' });
      const timer = await old.durable.emit('news', 'late', { delayMs: 3_600_000 });
      await drained(old.durable, 'audit');
      if (when === 'before') await old.durable.rename('orders', 'shop');
      await old.close();

      const { durable } = await world.producer({ service: 'shop' });
      await durable.emit('news', 3, { key: 'k' });
      await drained(durable, 'audit');
      if (when === 'after') {
        await logged('"orders" has 4 durable messages unfinished in this database, and no replica');
        await durable.rename('orders', 'shop');
      }
      await world.listener('mail', [hears('news', mail.script, durably)]);
      await durable.emit('news', 4, { key: 'k' });
      await drained(durable);
      expect([mail.heard, audit.heard]).toEqual([range(5), range(5)]);
      expect([(await durable.history({ key: 'k' })).length, await durable.cancel(timer)]).toEqual([
        5,
        true,
      ]);
    },
  );
});

it('refuses to forget a backlog, with its count, unless that is forced', async () => {
  const old = await world.listener('old', [hears('news', () => {}, durably)]);
  const mail = ear();
  await world.listener('mail', [hears('news', mail.script, durably)]);
  const { durable } = await world.producer({ subscriptions: 2 });
  await old.close();
  for (const n of range(3)) await durable.emit('news', n);
  await drained(durable, 'mail');
  await expect(durable.forget({ service: 'old' })).rejects.toThrow(
    '"old" has 3 unfinished messages',
  );
  expect(await durable.forget({ service: 'old', force: true })).toBe(1);
  // A service that still runs is recorded again, and gets nothing that it has had.
  expect(await durable.forget({ service: 'mail' })).toBe(1);
  await recorded(durable, 1);
  await drained(durable);
  expect([await durable.backlogs(), mail.heard]).toMatchObject([[{ service: 'mail' }], range(3)]);
});
