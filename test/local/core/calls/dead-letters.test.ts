import { RpcException } from '@nestjs/microservices';
import { create } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { logs } from '../../../support/logs.js';
import { handles, hears, onNetworks, recorded, Stall } from '../../../support/scripted.js';
import { ask, Charge, Order, range, Receipt, roundTrip, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

const order = create(Order, { id: 7 });
const deadLetterLines = () => logs.filter((line) => line.includes('Dead letter'));

onNetworks('dead letters', (cluster) => {
  it('reports an event that nothing listens to, through server, client and hub', async () => {
    const { server, client, hub } = await cluster.serve('sender');
    const heard = [server, client, hub].map((source) => recorded(source, 'deadLetter'));
    await tell(client, 'news', { n: 1 });
    const error = { code: 'NO_ROUTE', route: 'news', mayHaveRun: false };
    expect(heard).toMatchObject(range(3).map(() => [{ route: 'news', message: { n: 1 }, error }]));
  });

  it('reports a typed message that finds no handler, as an instance', async () => {
    const { hub, deadLetters } = await cluster.serve('sender', [], { routeTimeoutMs: 20 });
    expect((await failureOf(hub.sendOneWay(order))).code).toBe('NO_ROUTE');
    expect(deadLetters).toMatchObject([{ route: 'order@1', error: { code: 'NO_ROUTE' } }]);
    expect(deadLetters[0]!.message).toStrictEqual(order);
  });

  it('reports an event that cannot be encoded', async () => {
    const { client, deadLetters } = await cluster.serve('sender', [hears('news', () => {})]);
    client.emit('news', { big: 1n });
    await until(() => deadLetters.length > 0);
    expect(deadLetters).toMatchObject([{ message: { big: 1n }, error: { code: 'BAD_MESSAGE' } }]);
  });

  it.each([
    ['whose handler throws', {}],
    ['that a guard refuses', { guard: { canActivate: () => false } }],
  ])('reports an event %s, once, at its receiver', async (_, options) => {
    const reader = await cluster.serve('reader', [
      hears('news', ({ card }) => Promise.reject(new RpcException(`bad card ${card}`)), options),
    ]);
    const sender = await cluster.serve('sender');
    await tell(sender.client, 'news', { card: 'gold-4111' });
    await roundTrip(sender.client, reader);
    const error = { code: 'HANDLER_FAILED', node: reader.id };
    expect(reader.deadLetters).toMatchObject([{ message: { card: 'gold-4111' }, error }]);
    expect(sender.deadLetters).toEqual([]);
    expect(deadLetterLines()).toEqual([expect.not.stringContaining('gold-4111')]);
  });

  it('counts every dead letter, and logs a burst once, without its payload', async () => {
    const { client, deadLetters } = await cluster.serve('sender');
    await Promise.all(range(50).map(() => tell(client, 'news', { password: 'hunter2' })));
    expect(deadLetters.length).toBe(50);
    expect(client.stats().counters.deadLetters).toBe(50);
    expect(deadLetterLines()).toEqual([expect.stringMatching(/"news".*NO_ROUTE/)]);
    expect(logs.join()).not.toContain('hunter2');
  });

  it('logs how many more a burst had, when the node closes', async () => {
    const sender = await cluster.serve('sender');
    await Promise.all(range(50).map(() => tell(sender.client, 'news')));
    await sender.close();
    expect(deadLetterLines()).toEqual([
      expect.not.stringContaining('more like it'),
      expect.stringContaining('(48 more like it since the last line)'),
    ]);
  });

  it('reports a step of a one-way flow that finds no handler', async () => {
    const charging = handles(Order, ({ id }) => create(Charge, { id }));
    const orders = await cluster.serve('orders', [charging], { routeTimeoutMs: 20 });
    await (await cluster.client()).sendOneWay(order);
    await until(() => orders.deadLetters.length > 0);
    expect(orders.deadLetters).toMatchObject([
      { route: 'charge@1', message: { id: 7 }, error: { code: 'NO_ROUTE', mayHaveRun: true } },
    ]);
  });

  it('reports a later step that fails after its caller has gone', async () => {
    const charge = new Stall(() => Promise.reject(new RpcException('declined')));
    const orders = await cluster.serve('orders', [handles(Order, (o) => create(Charge, o))]);
    const cards = await cluster.serve('cards', [handles(Charge, charge.script)]);
    const sender = await cluster.serve('sender');
    const caller = new AbortController();
    const call = sender.hub.request(order, { expect: Receipt, signal: caller.signal });
    await charge.run(1);
    caller.abort();
    await failureOf(call);

    charge.open();
    const all = () => [sender, orders, cards].flatMap(({ deadLetters }) => deadLetters);
    await until(() => all().length > 0);
    expect(all()).toMatchObject([{ route: 'charge@1', error: { code: 'HANDLER_FAILED' } }]);
  });

  it.each([
    ['its sender', { threshold: { messages: 1 } }, 'sender'],
    ['its receiver', { concurrency: 1 }, 'orders'],
  ] as const)('expires a message at %s only if it has a deadline', async (_, options, where) => {
    const work = new Stall(() => {});
    const apps = {
      orders: await cluster.serve('orders', [handles(Order, work.script, options)]),
      sender: await cluster.serve('sender', [], { timeoutMs: 20, routeTimeoutMs: 20 }),
    };
    const { hub } = apps.sender;
    await hub.sendOneWay(create(Order, { id: 0 }));
    await work.run(1);
    hub.sendOneWay(create(Order, { id: 1 }), { timeoutMs: 50 });
    hub.sendOneWay(create(Order, { id: 2 }));
    // A request with a later deadline shows that the message's has passed.
    await failureOf(hub.request(create(Order, { id: 3 }), { timeoutMs: 100 }));
    await ask(apps.sender.client.with({ to: 'orders', timeoutMs: 10_000 }), 'ping');

    work.open();
    await work.run(2);
    expect(work.started).toEqual([{ id: 0 }, { id: 2 }]);
    expect(work.runs[1]!.context.deadline).toBeUndefined();
    expect(apps[where].deadLetters).toMatchObject([
      { message: { id: 1 }, error: { code: 'TIMEOUT', mayHaveRun: false } },
    ]);
  });

  it('reports what still waits when its sender closes', async () => {
    const news = new Stall();
    const reader = await cluster.serve('reader', [
      hears('news', news.script, { threshold: { messages: 1 } }),
    ]);
    const sender = await cluster.serve('sender', [], { gracePeriodMs: 20 });
    for (const n of range(3)) sender.client.emit('news', n);
    await news.run(1);
    await roundTrip(sender.client, reader);
    await sender.close();
    expect(sender.deadLetters).toMatchObject(
      [1, 2].map((message) => ({ message, error: { code: 'CLOSED', mayHaveRun: false } })),
    );
  });

  it('keeps nothing for a service that is down', async () => {
    const news = new Stall();
    const first = await cluster.serve('reader', [hears('news', news.script)]);
    const { client, deadLetters } = await cluster.serve('sender');
    await first.close();
    await until(() => client.nodes().length === 1);
    await tell(client, 'news', 'missed');
    await cluster.serve('reader', [hears('news', news.script)]);
    await tell(client, 'news', 'heard');
    await news.run(1);
    expect(news.started).toEqual(['heard']);
    expect(deadLetters).toMatchObject([{ message: 'missed' }]);
  });

  it('goes on when a listener throws, and stops telling one that is removed', async () => {
    const { client, deadLetters } = await cluster.serve('sender');
    const stop = client.on('deadLetter', ({ message }) => {
      throw new Error(`broken by ${message}`);
    });
    await tell(client, 'news', 1);
    expect(logs).toContainEqual(expect.stringContaining('broken by 1'));
    stop();

    const heard: unknown[] = [];
    client.on('deadLetter', (letter) => heard.push(letter))();
    await tell(client, 'news', 2);
    expect(heard).toEqual([]);
    expect(deadLetters.map(({ message }) => message)).toEqual([1, 2]);
  });

  it('refuses to listen to an event that does not exist', async () => {
    const client = await cluster.client();
    expect(() => client.on('deadletter' as never, (() => {}) as never)).toThrow('deadLetter');
  });
});
