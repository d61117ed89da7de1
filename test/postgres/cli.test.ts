import { RpcException } from '@nestjs/microservices';
import { expect, it } from 'vitest';
import { drained, POSTGRES_URL, useDurable } from '../support/durable.js';
import { startKino } from '../support/processes.js';
import { hears } from '../support/scripted.js';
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
  expect((await kino('discard', first.messageId)).text).toBe('Discarded 1 parked message.');
  expect((await kino('retry', '--all')).text).toBe('Retrying 1 parked message.');
  expect((await kino('forget', 'nobody')).code).toBe(1);
  expect((await kino('forget', 'old')).text).toContain('Forgot 1 subscription of "old"');
  await drained(durable);
  expect(done).toEqual([2]);
}, 120_000);

it('says so when the schema has no tables', async () => {
  expect(await kino()).toMatchObject({
    code: 1,
    text: expect.stringContaining('no tables of nestjs-kino'),
  });
});
