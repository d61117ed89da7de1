import { RpcException } from '@nestjs/microservices';
import { describe, expect, it } from 'vitest';
import { drained, ear, useDurable } from '../../../support/durable.js';
import { logs } from '../../../support/logs.js';
import { hears, Stall } from '../../../support/scripted.js';
import { range } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

const durably = { durable: true };
const world = useDurable();
const logged = async () =>
  (await world.rows(`select route from ${world.schema}.log order by pos`)).map(
    ({ route }) => route,
  );

describe('the option id', () => {
  it('makes one message of those of a route, from any replica, and one of each other route', async () => {
    const ids: string[] = [];
    const jobs = ear((_, { messageId }) => ids.push(messageId));
    await world.listener('jobs', [hears('report.*', jobs.script, durably)]);
    const [one, other] = [await world.producer({ subscriptions: 1 }), await world.producer()];
    const first = await world.transaction(async (transaction) => {
      await one.durable.emit('report.sales', 1, { id: '2027-01-01', transaction });
      return await other.durable.emit('report.sales', 2, { id: '2027-01-01', transaction });
    });
    await drained(one.durable);
    expect(await one.durable.emit('report.sales', 3, { id: '2027-01-01' })).toBe(first);
    const second = await one.durable.emit('report.stock', 4, { id: '2027-01-01' });
    await drained(one.durable);
    expect([jobs.heard, ids]).toEqual([
      [1, 4],
      [first, second],
    ]);
    expect(first).toBe('orders/report.sales/2027-01-01.0');
  });

  it('is taken by a timer, which shows in the backlog, until that is cancelled', async () => {
    const mail = ear();
    await world.listener('mail', [hears('remind', mail.script, durably)]);
    const { durable } = await world.producer({ subscriptions: 1 });
    const messageId = await durable.emit('remind', 1, { id: 7, delayMs: 3_600_000 });
    await durable.emit('remind', 2, { id: 7 });
    await drained(durable);
    expect((await durable.backlogs()).at(-1)).toMatchObject({
      route: 'remind',
      timers: 1,
      backlog: 0,
    });
    expect([await durable.cancel(messageId), await durable.cancel(messageId)]).toEqual([
      true,
      false,
    ]);
    await durable.emit('remind', 3, { id: 7, delayMs: 1 });
    await until(() => mail.heard.length > 0);
    expect([mail.heard, await durable.cancel(messageId)]).toEqual([[3], false]);
  });
});

it('tells what has become of each message of a key, in each service', async () => {
  const flaky = (n: number, { attempt }: any) => {
    if (n === 1 || attempt === 1) throw new RpcException(`no stock for ${n}`);
  };
  await world.listener('stock', [hears('news', flaky, durably)]);
  await world.listener('mail', [hears('news', () => {}, durably)]);
  const audit = await world.listener('audit', [hears('news', () => {}, durably)]);
  const { durable } = await world.producer({
    subscriptions: 3,
    durable: { retry: { attempts: 2, delayMs: 1 } },
  });
  await audit.close();
  const ids = [];
  for (const n of range(3)) ids.push(await durable.emit('news', n, { key: 42 }));
  await durable.emit('news', 3, { key: 42, delayMs: 3_600_000 });
  await until(async () => (await durable.parked()).length === 1);
  await drained(durable, 'mail');

  const history = await durable.history({ key: 42, payload: true });
  expect(
    history.map(({ payload, deliveries }) => [
      payload,
      ...deliveries.map(({ service, state, attempts }) => `${service} ${state} ${attempts}`),
    ]),
  ).toEqual([
    [0, 'audit pending 0', 'mail finished 1', 'stock finished 2'],
    [1, 'audit pending 0', 'mail finished 1', 'stock parked 2'],
    [2, 'audit pending 0', 'mail finished 1', 'stock held 0'],
    [3],
  ]);
  const shown = await durable.show(ids[0]);
  expect(shown).toMatchObject({
    messageId: ids[0],
    routes: ['news'],
    key: '42',
    producer: 'orders',
  });
  expect(shown!.deliveries[2].error).toContain('no stock for 0');
  expect(['payload' in shown!, await durable.show('unknown')]).toEqual([false, undefined]);
  expect(logs).toContain(
    `warn: Attempt 1 at a durable "news" failed (HANDLER_FAILED). [messageId ${ids[1]}]`,
  );
});

describe('park and discard', () => {
  it('take a message that its service has yet to get', async () => {
    const mail = ear();
    const first = await world.listener('mail', [hears('news', mail.script, durably)]);
    const { durable } = await world.producer({ subscriptions: 1 });
    await first.close();
    const ids = [];
    for (const n of range(5)) ids.push(await durable.emit('news', n, { key: 'k' }));
    expect([
      await durable.discard({ messageId: ids[1] }),
      await durable.park({ messageId: ids[3] }),
    ]).toEqual([1, 1]);
    await world.listener('mail', [hears('news', mail.script, durably)]);
    await until(async () => (await durable.backlogs())[0].backlog === 1);
    expect(mail.heard).toEqual([0, 2]);
    expect((await durable.show(ids[1]))!.deliveries).toMatchObject([{ state: 'discarded' }]);
    await durable.retry();
    await drained(durable);
    expect([mail.heard, await durable.park({ messageId: ids[0] })]).toEqual([[0, 2, 3, 4], 0]);
  });

  it('do not take a message from a service that is only behind, unless that is named', async () => {
    await world.listener('mail', [hears('news', () => Promise.reject(new Error('no')), durably)]);
    const audit = await world.listener('audit', [hears('news', () => {}, durably)]);
    const { durable } = await world.producer({
      subscriptions: 2,
      durable: { retry: { attempts: 1 } },
    });
    await audit.close();
    const messageId = await durable.emit('news', 1);
    await until(async () => (await durable.parked())[0]);
    expect(await durable.discard({ messageId })).toBe(1);
    await expect(durable.discard({ messageId })).rejects.toThrow('to do without it: "audit"');
    expect(await durable.discard({ messageId, service: 'audit' })).toBe(1);
  });

  it('send nothing again that is in flight', async () => {
    const stall = new Stall();
    await world.listener('mail', [hears('news', stall.script, durably)]);
    const { durable } = await world.producer({ subscriptions: 1 });
    for (const n of range(3)) await durable.emit('news', n, { key: n });
    await stall.run(3);
    await durable.discard({ messageId: await durable.emit('news', 3, { key: 0 }) });
    stall.open();
    await drained(durable);
    expect(stall.started.toSorted()).toEqual(range(3));
  });
});

it('replays from a time on to one service, which can be paused meanwhile', async () => {
  const [mail, search] = [ear(), ear()];
  await world.listener('mail', [hears('news', mail.script, durably)]);
  await world.listener('search', [hears('news', search.script, durably)]);
  const { durable } = await world.producer({ subscriptions: 2 });
  for (const n of range(3)) await durable.emit('news', n, { key: 'k' });
  await drained(durable);
  await world.rows(
    `update ${world.schema}.log set logged_at = logged_at - interval '1 hour' where pos = 1`,
  );

  expect([
    await durable.pause({ service: 'search' }),
    await durable.pause({ service: 'nobody' }),
  ]).toEqual([true, false]);
  await durable.replay({ service: 'search', since: new Date(Date.now() - 1_800_000) });
  await durable.emit('news', 3, { key: 'k' });
  await drained(durable, 'mail');
  await expect
    .poll(() => durable.backlogs({ service: 'search' }))
    .toMatchObject([{ state: 'paused', backlog: 3 }]);
  await durable.resume({ service: 'search' });
  await drained(durable);
  expect([mail.heard, search.heard]).toEqual([range(4), [0, 1, 2, 1, 2, 3]]);
});

describe('retain', () => {
  it.each([{ ms: 0 }, { bytes: 0 }])(
    '%j removes what is finished, and nothing that is owed, parked or has an id',
    async (limit) => {
      await world.listener('mail', [
        hears('done', () => {}, durably),
        hears('failing', () => Promise.reject(new RpcException('no')), durably),
      ]);
      const audit = ear();
      const first = await world.listener('audit', [hears('owed', audit.script, durably)]);
      const options = { retain: { ms: 2_000, ...limit }, retry: { attempts: 1 } };
      const { durable } = await world.producer({ subscriptions: 3, durable: options });
      await first.close();
      for (const route of ['done', 'owed', 'done', 'failing', 'unheard', 'done'])
        await durable.emit(route, route);
      await durable.emit('done', 'with an id', { id: 1 });
      await durable.emit('done', 'the newest');
      await until(async () => (await logged()).join() === 'owed,failing,unheard,done,done');
      await world.listener('audit', [hears('owed', audit.script, durably)]);
      await until(async () => (await logged()).join() === 'failing,unheard,done,done');
      expect(audit.heard).toEqual(['owed']);
    },
  );
});

describe('a long backlog', () => {
  /** More than a courier reads ahead. */
  const MANY = 5_000;

  async function behind(route: string, key: string | undefined) {
    const [stall, other] = [new Stall(), ear()];
    const controllers = () => [
      hears(
        'slow',
        (n, context) => (n === 'other' ? other.script(n, context) : stall.script(n, context)),
        { durable: true, threshold: { messages: 2 } },
      ),
      hears('quick', other.script, durably),
    ];
    const first = await world.listener('mail', controllers());
    const { durable } = await world.producer({ subscriptions: 2 });
    await first.close();
    await world.multiply(MANY, (transaction) => durable.emit('slow', 0, { key, transaction }));
    await durable.emit(route, 'other', { key: 'another' });
    await world.listener('mail', controllers(), { gracePeriodMs: 0 });
    await until(() => other.heard.length === 1);
    await until(async () => (await durable.backlogs({ route: 'slow' }))[0].backlog === MANY);
    await durable.pause({ service: 'mail' });
    const started = stall.runs.length;
    stall.open();
    return started;
  }

  it('of one key holds up no other key', async () => {
    expect(await behind('slow', 'hot')).toBe(1);
  });

  it('of one route holds up no other route', async () => {
    expect(await behind('quick', undefined)).toBe(2);
  });
});

it('replays a key from its oldest message, although a later one is unfinished, and counts that once', async () => {
  let isBroken = true;
  const search = ear((n) => isBroken && n === 3 && Promise.reject(new Error('no')));
  await world.listener('search', [hears('news', search.script, durably)]);
  const { durable } = await world.producer({
    subscriptions: 1,
    durable: { retry: { attempts: 1_000, delayMs: 20 } },
  });
  for (const n of range(6)) await durable.emit('news', n, { key: 'k' });
  await until(async () => (await durable.backlogs())[0].retrying === 1);
  await durable.pause({ service: 'search' });
  await durable.replay({ service: 'search', since: new Date(0) });
  expect(await durable.backlogs()).toMatchObject([{ backlog: 6 }]);
  await world.cluster.client();
  isBroken = false;
  search.heard.length = 0;
  await durable.resume({ service: 'search' });
  await drained(durable);
  expect(search.heard).toEqual(range(6));
});
