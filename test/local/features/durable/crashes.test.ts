import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { drained, ear, useDurable } from '../../../support/durable.js';
import { durableNetwork } from '../../../support/durable-network.js';
import { hears } from '../../../support/scripted.js';
import { range } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

const durably = { durable: true };
const world = useDurable();
const never = new Promise(() => {});

it.each([
  [0, 3],
  [60, 4],
])(
  'parks a message that crashes its listener, beside %i others that lose no attempt',
  async (others, expected) => {
    const { start } = durableNetwork();
    const done = new Set<number>();
    const attempts = new Set<number>();
    let crashes = 0;
    async function listen() {
      let isUp = true;
      const script = async (n: number, { attempt }: any) => {
        attempts.add(attempt);
        await new Promise(setImmediate);
        if (!isUp) return never;
        if (n >= 0) return done.add(n);
        isUp = false;
        crashes++;
        (await starting).crash();
        await listen();
      };
      const starting = start('mail', [hears('news', script, durably)]);
      await starting;
    }
    await listen();
    const { durable } = await start('orders', [], { ...world.options, retry: { attempts: 1 } });
    await world.transaction(async (transaction) => {
      for (const n of range(others + 1)) await durable.emit('news', n - 1, { transaction });
    });
    await drained(durable);
    expect(await durable.parked()).toMatchObject([
      { attempts: 0, error: expect.stringContaining('died 3 times') },
    ]);
    expect([done.size, crashes, [...attempts]]).toEqual([others, expected, [1]]);
  },
);

it("does not park one producer's slow job for the crashes that another's message causes", async () => {
  const { start } = durableNetwork();
  let [crashes, isReported] = [0, false];
  let jobStarted = false;
  async function listen() {
    let isUp = true;
    const job = async () => {
      jobStarted = true;
      await (crashes === 0 ? never : sleep(1_500));
      if (!isUp) return never;
      return (isReported = true);
    };
    const poison = async () => {
      await new Promise(setImmediate);
      isUp = false;
      crashes++;
      (await starting).crash();
      await listen();
    };
    const starting = start('mail', [hears('job', job, durably), hears('news', poison, durably)]);
    await starting;
  }
  await listen();
  const reports = await start('reports', [], world.options);
  const orders = await start('orders', [], world.options);
  await reports.durable.emit('job', {});
  await until(() => jobStarted);
  await orders.durable.emit('news', {});
  await drained(orders.durable);
  await drained(reports.durable);
  expect([
    (await orders.durable.parked()).length,
    await reports.durable.parked(),
    isReported,
  ]).toEqual([1, [], true]);
});

it('has network.idle() wait for what can be delivered now, through a chain of services, and for nothing else', async () => {
  const { network, start } = durableNetwork();
  const [mail, failing] = [ear(), ear(() => Promise.reject(new Error('no')))];
  const billing = await start(
    'billing',
    [
      hears(
        'placed',
        (n: number): unknown => billing.durable.emit('invoiced', n, { key: 'k' }),
        durably,
      ),
    ],
    world.options,
  );
  await start('mail', [
    hears('invoiced', mail.script, durably),
    hears('placed', failing.script, durably),
  ]);
  const audit = await start('audit', [hears('placed', () => {}, durably)]);
  const { durable } = await start('orders', [], {
    ...world.options,
    retry: { attempts: 9, delayMs: 60_000 },
  });
  await network.idle();
  await audit.close();
  for (const n of range(5)) await durable.emit('placed', n, { key: 'k' });
  await durable.emit('placed', 5, { delayMs: 3_600_000 });
  await network.idle({ timeoutMs: 15_000 });
  expect([mail.heard, failing.heard]).toEqual([range(5), [0]]);
});

it('has another replica take over from a producer that the test network crashes', async () => {
  const { network, start } = durableNetwork();
  const mail = ear();
  await start('mail', [hears('news', mail.script, durably)]);
  const first = await start('orders', [], world.options);
  await first.durable.emit('news', 0, { key: 'k' });
  await until(() => mail.heard.length === 1);
  const { durable } = await start('orders', [], world.options);
  first.crash();
  await durable.emit('news', 1, { key: 'k' });
  await network.idle({ timeoutMs: 15_000 });
  expect(mail.heard).toEqual([0, 1]);
});
