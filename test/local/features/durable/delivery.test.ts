import { create, KinoMessage } from 'nestjs-kino';
import { testContext } from 'nestjs-kino/testing';
import { describe, expect, it } from 'vitest';
import { drained, ear, useDurable } from '../../../support/durable.js';
import { answers, handles, hears, Stall } from '../../../support/scripted.js';
import { range, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

@KinoMessage('placed')
class Placed {
  id!: number;
  at?: Date;
  blob?: Buffer;
}

const durably = { durable: true };
const world = useDurable();

describe('a durable message', () => {
  it('is sent if its transaction commits, and only then', async () => {
    const mail = ear();
    await world.listener('mail', [handles(Placed, mail.script, durably)]);
    const { durable } = await world.producer({ subscriptions: 1 });
    const undone = world.transaction(async (transaction) => {
      await durable.emit(create(Placed, { id: 1 }), { transaction, key: 'a' });
      throw new Error('no stock');
    });
    await expect(undone).rejects.toThrow('no stock');
    const placed = create(Placed, { id: 2, at: new Date(5), blob: Buffer.from([0, 255]) });
    await world.transaction((transaction) => durable.emit(placed, { transaction, key: 'a' }));
    await durable.emit(create(Placed, { id: 3 }), { key: 'a' });
    await drained(durable);
    expect(mail.heard).toEqual([placed, create(Placed, { id: 3 })]);
    expect(mail.heard[0]).toBeInstanceOf(Placed);
  });

  it('takes a function as its transaction', async () => {
    const mail = ear();
    await world.listener('mail', [hears('news', mail.script, durably)]);
    const { durable } = await world.producer({ subscriptions: 1 });
    const text = `'); drop table x; -- \0 $1 \\ 😀`;
    await world.transaction(async (client) => {
      const transaction = async (sql: string, values: unknown[]) =>
        (await client.query(sql, values)).rows;
      await durable.emit('news', text, { transaction, key: "'$1" });
    });
    await drained(durable);
    expect(mail.heard).toEqual([text]);
  });

  it('is refused, and not stored, when it could not be sent as meant', async () => {
    const { durable } = await world.producer();
    const refusal = async (...args: unknown[]) =>
      (await failureOf((durable.emit as any)(...args))).message;
    expect(await refusal('news', 1, { transaction: world.database })).toContain('commit by itself');
    expect(await refusal('news', 1, { transaction: {} })).toContain('a function that runs SQL');
    expect(await refusal('news', 1, { transaction: null })).toContain('a function that runs SQL');
    expect(await refusal('news', 1, { transaction: () => {} })).toContain('resolve to its rows');
    expect(await refusal('news', 1, { transaction: () => [] })).toContain('resolve to its rows');
    const sequelize = () => [[{ value: '1' }], 1];
    expect(await refusal('news', 1, { transaction: sequelize })).toContain('and nothing else');
    expect(await refusal({ id: 1 }, { transaction: world.database })).toContain('create(Class');
    expect(await refusal('news', 1, { key: 'a\0' })).toContain('cannot store');
    expect(await refusal('news', 1, { timeoutMs: 1 })).toContain('Unknown key "timeoutMs"');
    expect(await refusal('news', 1n)).toContain('Cannot encode');
    expect(await durable.backlogs()).toEqual([]);
  });

  it('waits for a listener that is down, across a restart of its producer', async () => {
    const [mail, audit] = [ear(), ear()];
    const first = await world.listener('mail', [hears('orders.*', mail.script, durably)]);
    await world.listener('audit', [hears('orders.placed', audit.script, durably)]);
    const before = await world.producer({ subscriptions: 2 });
    await first.close();
    await before.close();

    const { durable, deadLetters, server } = await world.producer();
    for (const n of range(20)) await durable.emit('orders.placed', n, { key: 'k' });
    await drained(durable, 'audit');
    expect(audit.heard).toEqual(range(20));
    expect(await durable.backlogs({ service: 'mail' })).toMatchObject([
      { producer: 'orders', route: 'orders.*', backlog: 20, parked: 0 },
    ]);
    expect(server.stats().pendingCalls).toBe(0);

    const attempts = new Set();
    const back = ear((_, context) => attempts.add(`${context.attempt} ${context.getPattern()}`));
    await world.listener('mail', [hears('orders.*', back.script, durably)]);
    await drained(durable);
    expect([mail.heard, back.heard, deadLetters]).toEqual([[], range(20), []]);
    expect([...attempts]).toEqual(['1 orders.placed']);
  });

  it("keeps its key's order across the routes of a listener, and with timers", async () => {
    const mail = ear<string>();
    const controllers = () =>
      ['placed', 'cancelled'].map((route) => hears(route, mail.script, durably));
    const first = await world.listener('mail', controllers());
    const before = await world.producer({ subscriptions: 2 });
    await first.close();
    await before.server.drain();
    await world.untilNoProducer();
    for (const key of range(10)) {
      await world.transaction(async (transaction) => {
        await before.durable.emit('placed', `${key} 0`, { key, transaction });
        await before.durable.emit('cancelled', `${key} 1`, { key, transaction, delayMs: 0.001 });
      });
      await before.durable.emit('placed', `${key} 2`, { key });
      await before.durable.emit('cancelled', `${key} 3`, { key });
    }
    await world.listener('mail', controllers());
    await drained((await world.producer()).durable);
    expect(mail.heard.toSorted((a, b) => parseInt(a) - parseInt(b))).toEqual(
      range(10).flatMap((key) => range(4).map((n) => `${key} ${n}`)),
    );
  });

  it('reaches listeners that are not durable once, under the same id', async () => {
    const ids = new Set();
    const note = (_: unknown, context: any) => ids.add(context.messageId);
    const flaky = ear((_, context) => {
      note(_, context);
      if (context.attempt < 3) throw new Error('not yet');
    });
    const [plain, cache] = [ear(note), ear(note)];
    await world.listener('mail', [
      hears('news', flaky.script, durably),
      hears('news', cache.script, { everyReplica: true }),
    ]);
    await world.listener('feed', [hears('news', plain.script)]);
    const retry = { attempts: 5, delayMs: 1 };
    const { durable, deadLetters } = await world.producer({ subscriptions: 1, durable: { retry } });
    await durable.emit('news', 1);
    await drained(durable);
    expect([flaky.heard, plain.heard, cache.heard, deadLetters]).toEqual([[1, 1, 1], [1], [1], []]);
    expect(ids.size).toBe(1);
  });

  it('reaches a durable handler in its own app, which also hears plain events', async () => {
    const own = ear();
    const controllers = [hears('news', own.script, durably)];
    const { durable, client } = await world.producer({ controllers, subscriptions: 1 });
    await durable.emit('news', 1);
    await drained(durable);
    await tell(client, 'news', 2);
    await until(() => own.heard.length === 2);
    expect(own.heard).toEqual([1, 2]);
  });

  it('goes only to the service and the partition that it names', async () => {
    const [mail, audit, west] = [ear(), ear(), ear()];
    await world.listener('mail', [hears('news', mail.script, durably)]);
    await world.listener('audit', [
      hears('news', audit.script, durably),
      hears('news', west.script, { durable: true, partition: 'west' }),
    ]);
    const { durable } = await world.producer({ subscriptions: 3 });
    await durable.emit('news', 1, { to: 'mail' });
    await durable.emit('news', 2, { partition: 'west' });
    await drained(durable);
    expect([mail.heard, audit.heard, west.heard]).toEqual([[1], [], [2]]);
  });

  it('with delayMs waits for its time, across a restart', async () => {
    const mail = ear();
    await world.listener('mail', [hears('news', mail.script, durably)]);
    const first = await world.producer({ subscriptions: 1 });
    await first.durable.emit('news', 'late', { delayMs: 3_600_000, key: 'k' });
    await first.durable.emit('news', 'soon', { delayMs: 1, key: 'k' });
    await until(() => mail.heard.length === 1);
    await first.close();
    const { durable } = await world.producer();
    await durable.emit('news', 'now', { key: 'k' });
    await drained(durable);
    expect(mail.heard).toEqual(['soon', 'now']);
    await world.rows(`update ${world.schema}.timers set due_at = due_at - interval '1 hour'`);
    await until(() => mail.heard.length === 3);
    expect(mail.heard[2]).toBe('late');
  });

  it('stays in its table while its listener is at its threshold, and holds up no other', async () => {
    const [slow, quick] = [new Stall(), ear()];
    await world.listener('slow', [
      hears('news', slow.script, { durable: true, threshold: { messages: 3 } }),
    ]);
    await world.listener('quick', [hears('news', quick.script, durably)]);
    const { durable, server } = await world.producer({ subscriptions: 2 });
    for (const n of range(50)) await durable.emit('news', n);
    await drained(durable, 'quick');
    await slow.run(3);
    expect([quick.heard.length, slow.runs.length, server.stats().pendingCalls]).toEqual([50, 3, 3]);
    slow.open();
    await drained(durable);
    expect(slow.started.toSorted((a, b) => a - b)).toEqual(range(50));
  });

  it('is not mixed with those of another service in the same tables', async () => {
    const senders: string[] = [];
    const note = (data: string, { sender }: any) => senders.push(`${sender.service} ${data}`);
    const mail = await world.listener('mail', [hears('news', note, durably)]);
    const orders = await world.producer({ subscriptions: 1 });
    const stock = await world.producer({ service: 'stock', subscriptions: 1 });
    await mail.close();
    await orders.durable.emit('news', 'a', { key: 'k' });
    await stock.durable.emit('news', 'b', { key: 'k' });
    await orders.close();
    await world.listener('mail', [hears('news', note, durably)]);
    await drained(stock.durable);
    expect(await stock.durable.forget({ service: 'mail' })).toBe(1);
    expect(senders).toEqual(['stock b']);
    await drained((await world.producer()).durable);
    expect(senders).toEqual(['stock b', 'orders a']);
  });
});

describe('a durable handler', () => {
  it('with wildcards must hear events', async () => {
    await expect(world.listener('jobs', [answers('job.*', () => {}, durably)])).rejects.toThrow(
      'must be an @EventPattern',
    );
  });

  it.each([
    [[{ durable: true, everyReplica: true }], 'cannot have "everyReplica"'],
    [[{ durable: true, overflow: 'drop' as const }], 'cannot have'],
    [[durably, {}], 'all durable or none'],
  ])('is refused at start-up with %j', async (declarations, reason) => {
    const controllers = declarations.map((options) => hears('news', () => {}, options));
    await expect(world.listener('mail', controllers)).rejects.toThrow(reason);
  });
});

it("gives a durable event its parent's metadata and correlationId", async () => {
  const seen: unknown[] = [];
  const note = (_: unknown, context: any) =>
    void seen.push([context.getMetadata(), context.correlationId]);
  await world.listener('mail', [hears('news', note, durably)]);
  const { durable } = await world.producer({ subscriptions: 1 });
  const parent = testContext({ metadata: { tenant: 'acme' }, correlationId: 'flow-1' });
  await durable.emit('news', 1, { parent });
  expect(await until(() => seen[0])).toEqual([{ tenant: 'acme' }, 'flow-1']);
});

it('keeps apart, and in order, the messages of a backlog of several routes and sizes', async () => {
  const mail = ear();
  const controllers = ['a', 'b'].map((route) => hears(route, mail.script, durably));
  const first = await world.listener('mail', controllers);
  const { durable } = await world.producer({ subscriptions: 2 });
  await first.close();
  const sizes = [0, 1, 700, 3_000, 7_000, 9_000, 40_000];
  const texts = range(90).map((n) => (n % 11 ? `${n}${'é\x03"'.repeat(sizes[n % 7] / 8)}` : ''));
  await world.transaction(async (transaction) => {
    for (const [n, text] of texts.entries()) {
      const options = { transaction, key: '"\x03k', metadata: { note: '\x03'.repeat(n % 4) } };
      await durable.emit(n % 3 ? 'a' : 'b', text, options);
    }
  });
  await world.listener('mail', controllers);
  await drained(durable);
  expect(mail.heard).toEqual(texts);
});
