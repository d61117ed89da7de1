import { setTimeout as sleep } from 'node:timers/promises';
import { ClientKino, create, ServerKino } from 'nestjs-kino';
import { firstValueFrom } from 'rxjs';
import { expect, it } from 'vitest';
import { compile, type App } from '../../../support/cluster.js';
import { answers, handles, hears, onNetworks, recorded, Stall } from '../../../support/scripted.js';
import { ask, Charge, Order, range, Receipt, roundTrip, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { outcomeOf } from '../../../support/replies.js';

/** Longer than any test, so that a shutdown ends only because its work has. */
const PATIENT = { gracePeriodMs: 60_000 };

/** Resolves when the client has heard that the node takes no more messages. */
const withdrawn = (client: ClientKino, node: string) =>
  until(() => !client.nodes().some(({ id, routes }) => id === node && routes.length > 0));

/** A provider with these life-cycle hooks. */
const hooks = (make: (client: ClientKino) => object) => ({
  provide: 'HOOKS',
  inject: [ClientKino],
  useFactory: make,
});

onNetworks('shutting down', (cluster) => {
  it('gives back what has not started when the grace period ends, for another replica', async () => {
    const [work, heard] = [new Stall(), [] as number[]];
    const leaving = await cluster.serve('worker', [hears('job', work.script, { concurrency: 1 })]);
    const client = await cluster.client();
    const deadLetters = recorded(client, 'deadLetter');
    for (const index of range(5)) await tell(client, 'job', index);
    await roundTrip(client, leaving);
    await cluster.serve('worker', [hears('job', (index) => heard.push(index))]);
    await leaving.close();

    await expect.poll(() => heard).toEqual([1, 2, 3, 4]);
    work.open();
    expect([...leaving.deadLetters, ...deadLetters].map(({ message }) => message)).toEqual([0]);
    expect(work.started).toEqual([0]);
  });

  it('keeps a subscription for a handler that awaits it', async () => {
    const work = new Stall(() => tell(shop.client, 'done', 'ok'));
    const place = () => {
      const done = firstValueFrom(shop.hub.observe('done'));
      void tell(shop.client, 'work');
      return done;
    };
    const shop: App = await cluster.serve(
      'shop',
      [answers('place', place), hears('work', work.script)],
      PATIENT,
    );
    const client = await cluster.client();
    const reply = ask(client, 'place');
    await work.run(1);
    const closing = shop.close();
    await withdrawn(client, shop.id);
    work.open();
    expect(await reply).toBe('ok');
    await closing;
  });

  it('ends a stream of observed events at once', async () => {
    const feed = await cluster.serve(
      'feed',
      [answers('feed', (): unknown => feed.hub.observe('news'))],
      PATIENT,
    );
    const outcome = outcomeOf((await cluster.client()).send('feed', {}));
    await until(() => feed.client.nodes()[0]!.routes.includes('news'));
    await feed.close();
    expect(await outcome).toEqual({ values: [] });
  });

  it("finishes what it accepted before the app's own onModuleDestroy hooks", async () => {
    const steps: string[] = [];
    const work = new Stall(() => steps.push('handled'));
    const worker = await cluster.app('worker', {
      controllers: [answers('work', work.script)],
      providers: [hooks(() => ({ onModuleDestroy: () => steps.push('destroyed') }))],
      options: PATIENT,
    });
    const client = await cluster.client();
    const reply = ask(client, 'work');
    await work.run(1);
    const closing = worker.close();
    await withdrawn(client, worker.id);
    work.open();
    await closing;
    expect(await reply).toBe(1);
    expect(steps).toEqual(['handled', 'destroyed']);
  });

  it('has its senders reroute what it has not accepted', async () => {
    const [old, fresh] = [new Stall((n) => n), new Stall((n) => n)];
    const threshold = { messages: 2 };
    const leaving = await cluster.serve(
      'worker',
      [answers('work', old.script, { threshold })],
      PATIENT,
    );
    const client = await cluster.client();
    const replies = range(10).map((n) => ask(client, 'work', n));
    await old.run(2);
    const closing = leaving.close();
    await withdrawn(client, leaving.id);
    old.open();
    await closing;

    fresh.open();
    await cluster.serve('worker', [answers('work', fresh.script)]);
    expect(await Promise.all(replies)).toEqual(range(10));
    expect([old.started, fresh.started]).toEqual([[0, 1], range(10).slice(2)]);
  });

  it('neither loses nor repeats messages that cross its goodbye', async () => {
    const work = new Stall((n) => n);
    work.open();
    const controllers = () => [answers('work', work.script), hears('news', work.script)];
    const leaving = await cluster.serve('worker', controllers(), PATIENT);
    const staying = await cluster.serve('worker', controllers());
    const { client, deadLetters } = await cluster.serve('sender');
    for (const replica of [leaving, staying]) await roundTrip(client, replica);

    const replies = range(100).map((n) => ask(client, 'work', n));
    for (const n of range(100)) client.emit('news', 100 + n);
    await leaving.close();
    expect(await Promise.all(replies)).toEqual(range(100));
    await work.run(200);
    expect(work.started.toSorted((a, b) => a - b)).toEqual(range(200));
    expect(deadLetters).toEqual([]);
  });

  it('lets a handler that it waits for call others, call itself and continue its flow', async () => {
    const work = new Stall(async ({ id }) => {
      const local = await ask(orders.client, 'tax');
      const remote = await ask(orders.client, 'price');
      return create(Charge, { id: id + local + remote });
    });
    const controllers = [handles(Order, work.script), answers('tax', () => 20)];
    const orders = await cluster.serve('orders', controllers, PATIENT);
    await cluster.serve('cards', [
      answers('price', () => 100),
      handles(Charge, (charge) => create(Receipt, charge)),
    ]);
    const client = await cluster.client();
    const receipt = client.request(create(Order, { id: 3 }), { expect: Receipt });
    await work.run(1);
    const closing = orders.close();
    await withdrawn(client, orders.id);
    work.open();
    expect(await receipt).toEqual({ id: 123 });
    await closing;
  });

  it.each(['onModuleDestroy', 'beforeApplicationShutdown', 'onApplicationShutdown'])(
    'keeps its own calls working in %s, and flushes what that emits',
    async (hook) => {
      const news = new Stall();
      news.open();
      await cluster.serve('reader', [hears('news', news.script, { threshold: { messages: 2 } })]);
      const replies: string[] = [];
      const lastWords = (client: ClientKino) => async () => {
        replies.push(await ask(client, 'ping'), await ask(client, 'self'));
        for (const n of range(50)) client.emit('news', n);
      };
      const leaving = await cluster.app('leaving', {
        controllers: [answers('self', () => 'me')],
        providers: [hooks((client) => ({ [hook]: lastWords(client) }))],
        options: PATIENT,
      });
      await leaving.close();
      expect(replies).toEqual(['pong', 'me']);
      await news.run(50);
      expect(news.started).toEqual(range(50));
      expect(leaving.deadLetters).toEqual([]);
    },
  );

  it('lets no emit in a hook wait for an absent service beyond gracePeriodMs', async () => {
    const reader = await cluster.serve('reader', [hears('news', () => {})]);
    const failures: unknown[] = [];
    const lastWords = (client: ClientKino) => async () =>
      void failures.push(await failureOf(tell(client.with({ to: 'reader' }), 'news')));
    const leaving = await cluster.app('leaving', {
      providers: [
        hooks((client) => ({
          onModuleDestroy: lastWords(client),
          beforeApplicationShutdown: lastWords(client),
        })),
      ],
      options: { gracePeriodMs: 50, restartGraceMs: 600_000 },
    });
    await tell(leaving.client.with({ to: 'reader' }), 'news');
    await reader.close();
    await withdrawn(leaving.client, reader.id);
    await leaving.close();
    const message = expect.stringContaining('"reader" left, and was not back for "news" before');
    expect(failures).toMatchObject(range(2).map(() => ({ code: 'CLOSED', message })));
  });

  it('gives an absent service all of gracePeriodMs, however late a hook emits to it', async () => {
    const heard: unknown[] = [];
    const listen = () => cluster.serve('reader', [hears('news', (data) => heard.push(data))]);
    const reader = await listen();
    const gracePeriodMs = 2_000;
    const lastWords = (client: ClientKino) => async () => {
      await sleep(gracePeriodMs + 50);
      await Promise.all([tell(client.with({ to: 'reader' }), 'news', 'last'), listen()]);
    };
    const leaving = await cluster.app('leaving', {
      providers: [hooks((client) => ({ onModuleDestroy: lastWords(client) }))],
      options: { gracePeriodMs },
    });
    await tell(leaving.client.with({ to: 'reader' }), 'news', 'first');
    await reader.close();
    await leaving.close();
    await expect.poll(() => heard.at(-1)).toBe('last');
  });

  it('waits for a hold', async () => {
    const holds: (() => void)[] = [];
    const steps: string[] = [];
    const holding = answers('work', (_, context) => holds.push(context.hold()));
    const worker = await cluster.serve('worker', [holding], PATIENT);
    const client = await cluster.client();
    await ask(client, 'work');
    const closing = worker.close().then(() => steps.push('closed'));
    await withdrawn(client, worker.id);
    steps.push('released');
    holds[0]!();
    await closing;
    expect(steps).toEqual(['released', 'closed']);
  });

  it('gives up after gracePeriodMs: callers get CLOSED, and events are dead letters', async () => {
    const [work, news] = [new Stall(), new Stall()];
    const controllers = [
      answers('work', work.script, { concurrency: 1 }),
      hears('news', news.script),
    ];
    const worker = await cluster.serve('worker', controllers, { gracePeriodMs: 30 });
    const client = await cluster.client();
    const [running, queued] = [ask(client, 'work'), ask(client, 'work')];
    client.emit('news', 'unfinished');
    await Promise.all([work.run(1), news.run(1)]);
    await worker.close();

    const facts = { code: 'CLOSED', route: 'work', node: worker.id };
    expect(await failureOf(running)).toMatchObject({ ...facts, mayHaveRun: true });
    expect(await failureOf(queued)).toMatchObject({ ...facts, mayHaveRun: false });
    expect(work.runs[0]!.context.signal.reason.code).toBe('CLOSED');
    expect(worker.deadLetters).toMatchObject([
      { message: 'unfinished', error: { code: 'CLOSED' } },
    ]);
  });

  it('fails a call made after it has closed with CLOSED', async () => {
    const { client, close } = await cluster.serve('worker');
    await close();
    expect(await failureOf(ask(client, 'ping'))).toMatchObject({
      code: 'CLOSED',
      mayHaveRun: false,
    });
  });

  it.each(['server', 'client'] as const)(
    'drains on %s.drain(), and can still call',
    async (side) => {
      const work = new Stall();
      const drained = await cluster.serve('worker', [answers('work', work.script)], PATIENT);
      const client = await cluster.client();
      const reply = ask(client, 'work');
      await work.run(1);
      await cluster.serve('worker', [answers('work', () => 'other')]);
      let isDrained = false;
      const draining = drained[side].drain().then(() => (isDrained = true));
      await withdrawn(client, drained.id);
      expect(await Promise.all(range(3).map(() => ask(client, 'work')))).toEqual(
        Array(3).fill('other'),
      );
      expect(isDrained).toBe(false);

      work.open();
      await draining;
      expect(await reply).toBe('done');
      expect(await ask(drained.client, 'ping')).toBe('pong');
    },
  );

  it.each(['close', 'drain'])('drains a bare ServerKino on %s', async (how) => {
    const work = new Stall();
    const strategy = new ServerKino({ ...cluster.options, ...PATIENT, service: 'bare' });
    const module = await compile({ controllers: [answers('work', work.script)] });
    const app = module.createNestMicroservice({ strategy });
    await app.listen();
    const client = await cluster.client();
    const reply = ask(client, 'work');
    await work.run(1);
    const ending = how === 'close' ? app.close() : strategy.drain().then(() => app.close());
    await withdrawn(client, strategy.nodeId);
    work.open();
    expect(await reply).toBe('done');
    await ending;
  });

  it('is reported to both ends as a peer that comes, and to the other as one that goes', async () => {
    const [worker, sender] = [await cluster.serve('worker'), await cluster.serve('sender')];
    const [ours, theirs] = [recorded(sender.hub, 'peerUp'), recorded(worker.server, 'peerUp')];
    const losses = recorded(sender.client, 'peerLost');
    const peer = { node: worker.id, service: 'worker', address: worker.client.nodes()[0]!.address };
    await roundTrip(sender.client, worker);
    expect(ours[0]).toEqual(peer);
    expect(theirs[0]).toMatchObject({ node: sender.id, service: 'sender' });

    await worker.close();
    await until(() => losses.length > 0);
    expect(losses).toEqual([{ ...peer, reason: 'it shut down' }]);
  });
});
