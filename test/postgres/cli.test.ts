import { RpcException } from '@nestjs/microservices';
import { expect, it } from 'vitest';
import { drained, ear, POSTGRES_URL, useDurable } from '../support/durable.js';
import { startKino } from '../support/processes.js';
import { hears, Stall } from '../support/scripted.js';
import { until } from '../support/waiting.js';

const world = useDurable();

async function kino(...args: string[]) {
  const child = startKino(['durable', ...args, '--schema', world.schema], {
    DATABASE_URL: POSTGRES_URL,
  });
  const { code } = await child.exited;
  return { code, text: [...child.stdout, ...child.stderr].join('\n') };
}

it('shows backlogs, lists, retries and discards parked messages, and forgets a subscription', async () => {
  const done: number[] = [];
  let isBroken = true;
  const script = (n: number) => {
    if (isBroken) throw new RpcException('bad \u001b[31m input');
    done.push(n);
  };
  await world.listener('mail', [hears('news', script, { durable: true })]);
  const old = await world.listener('old', [hears('news', () => {}, { durable: true })]);
  const { durable } = await world.producer({
    subscriptions: 2,
    durable: { retry: { attempts: 1 } },
  });
  await old.close();
  for (const n of [1, 2]) await durable.emit('news', n);
  await until(async () => (await durable.parked()).length === 2);

  const { text: status } = await kino();
  expect(status).toMatch(/orders +mail +news +0 +- +2/);
  expect(status).toMatch(/orders +old +news +2 +\d+ s +0/);
  expect((await kino('parked')).text).toContain('bad \\u001b[31m input');
  const [first] = JSON.parse((await kino('parked', '--json', '--service', 'mail')).text);

  isBroken = false;
  expect(await kino('retry')).toMatchObject({ code: 1, text: expect.stringContaining('--all') });
  expect((await kino('discard', first.messageId)).text).toBe('Discarded 1 message.');
  expect((await kino('retry', '--all')).text).toBe('Retrying 1 message.');
  expect((await kino('forget', 'nobody')).code).toBe(1);
  expect(await kino('forget', 'old')).toMatchObject({
    code: 1,
    text: expect.stringMatching(/2 unfinished.*--force/),
  });
  expect((await kino('forget', 'old', '--force')).text).toContain('Forgot 1 route of "old"');
  await drained(durable);
  expect(done).toEqual([2]);
}, 120_000);

it('tells the history of a key, pauses, replays, parks, cancels and renames', async () => {
  const mail = ear();
  await world.listener('mail', [hears('news', mail.script, { durable: true })]);
  const orders = await world.producer({ subscriptions: 1 });
  const { durable } = orders;
  const first = await durable.emit('news', { card: 'secret' }, { key: 'order 7' });
  await drained(durable);
  expect((await kino('pause', 'mail')).text).toBe('"mail" is paused.');
  const second = await durable.emit('news', 2, { key: 'order 7' });
  const timer = await durable.emit('news', 3, { key: 'order 7', delayMs: 3_600_000 });
  expect((await kino('park', second)).text).toBe('Parked it for 1 service.');

  const { text: history } = await kino('history', '--key', 'order 7');
  expect(history).toMatch(
    /news +from orders.*\n.*\n +mail +finished +1\n[^]*mail +parked +0 +Parked by[^]*timer/,
  );
  expect(history).not.toContain('secret');
  expect(JSON.parse((await kino('show', ` ${first} `, '--payload', '--json')).text)).toMatchObject({
    payload: { card: 'secret' },
  });
  expect((await kino('cancel', timer)).text).toBe('Cancelled it.');

  expect((await kino('replay', 'mail', '--since', '2027-01-01 08:00')).text).toContain(
    'with its zone',
  );
  for (const since of ['1h', '2020-01-01 08:00:00.5+00', '2020-01-01T08:00Z'])
    expect((await kino('replay', 'mail', '--since', since)).code).toBe(0);
  await kino('retry', second);
  await kino('resume', 'mail');
  await drained(durable);
  expect(mail.heard.map(String).toSorted()).toEqual(['2', '[object Object]', '[object Object]']);

  await kino('pause', 'mail');
  await orders.durable.emit('news', 'left behind');
  await orders.close();
  expect((await kino()).text).toMatch(/orphaned\nNo replica of "orders" runs/);
  expect((await kino('rename', 'nobody', 'shop')).code).toBe(1);
  expect((await kino('rename', 'orders', 'shop')).code).toBe(0);
  expect((await kino()).text).toMatch(/shop +mail +news/);
  expect((await kino('forget', 'orders')).text).toContain('"orders" no longer stands for "shop".');
}, 120_000);

it('says that a service is paused only when its handlers have finished', async () => {
  const stall = new Stall();
  await world.listener('search', [hears('news', stall.script, { durable: true })]);
  const { durable } = await world.producer({ subscriptions: 1 });
  for (const n of [1, 2]) await durable.emit('news', n, { key: 'k' });
  await stall.run(1);
  let hasReturned = false;
  const pausing = kino('pause', 'search').finally(() => (hasReturned = true));
  await until(async () => (await kino()).text.includes('pausing'));
  expect(hasReturned).toBe(false);
  stall.open();
  expect(await pausing).toEqual({ code: 0, text: '"search" is paused.' });
  expect(await durable.backlogs()).toMatchObject([{ state: 'paused', backlog: 1 }]);
  expect(stall.started).toEqual([1]);
}, 120_000);

it('says that a handler may still be at work if its producer has gone', async () => {
  const stall = new Stall();
  await world.listener('search', [hears('news', stall.script, { durable: true })]);
  const orders = await world.producer({ subscriptions: 1, kino: { gracePeriodMs: 0 } });
  await orders.durable.emit('news', 1);
  await stall.run(1);
  await orders.close();
  expect(await kino('pause', 'search')).toMatchObject({
    code: 1,
    text: expect.stringContaining('a handler may still be at work'),
  });
  stall.open();
}, 120_000);

it('says so when the schema has no tables', async () => {
  expect(await kino()).toMatchObject({
    code: 1,
    text: expect.stringContaining('no tables of nestjs-kino'),
  });
});
