import { create } from 'nestjs-kino';
import { EMPTY, lastValueFrom, range as rangeOf, Subject, toArray } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { answers, handles, onNetworks } from '../../../../support/scripted.js';
import {
  ask,
  KiB,
  Order,
  range,
  readAll,
  Receipt,
  roundTrip,
} from '../../../../support/traffic.js';
import { failureOf, latch, until } from '../../../../support/waiting.js';
import { INTERCEPTORS, KINDS, PAUSABLE, Producer, WINDOW } from './producers.js';

onNetworks('streams', (cluster) => {
  /** A source of both the pattern `count` and the typed route `Order`, and an app that reads it. */
  async function serving(script: () => unknown, handlerOptions = {}, nodeOptions = {}) {
    const controllers = [
      answers('count', script, handlerOptions),
      handles(Order, script, handlerOptions),
    ];
    const source = await cluster.serve('source', controllers, nodeOptions);
    const { client, hub } = await cluster.serve('reader');
    return { source, client, hub };
  }

  describe.each(INTERCEPTORS)('under $under', ({ interceptor }) => {
    it.each(KINDS)('gives every value of %s, in order', async (kind) => {
      const script = () => new Producer(kind, { count: 1_000 }).script();
      const { source, client, hub } = await serving(script, { interceptor });
      const values = range(1_000);
      expect(await readAll(client.stream('count', {}))).toEqual({ values });
      expect(await readAll(hub.stream(create(Order, { id: 1 })))).toEqual({ values });
      expect(await readAll(source.client.stream('count', {}))).toEqual({ values });
      expect(await lastValueFrom(client.send('count', {}).pipe(toArray()))).toEqual(values);
    });

    it.each(PAUSABLE)('pulls %s only as fast as its values are taken', async (kind) => {
      const producer = new Producer(kind);
      const { source, client } = await serving(producer.script, { interceptor });
      for await (const value of client.stream<number>('count', {})) {
        if (value % 300 !== 0) continue;
        await roundTrip(client, source);
        // A Readable may hold one more of its own.
        expect(producer.produced).toBeLessThanOrEqual(value + 1 + WINDOW + 1);
        if (value === 900) break;
      }
    });

    it('fails an Observable that outruns the outbox, and skips no value', async () => {
      const limit = { maxOutboxBytes: 100 * KiB };
      const { source, client } = await serving(() => rangeOf(0, 20_000), { interceptor }, limit);
      const { values, error } = await readAll(client.stream('count', {}));
      expect(error).toMatchObject({ code: 'OVERLOADED', route: 'count', mayHaveRun: true });
      expect(values.length).toBeGreaterThan(0);
      expect(values).toEqual(range(values.length));
      await expect.poll(() => source.server.stats().outbox.bytes).toBe(0);
    });
  });

  it('pulls for hub.stream only as fast, too, and gives it instances', async () => {
    let id = 0;
    const { source, client, hub } = await serving(async function* () {
      while (true) yield create(Receipt, { id: id++ });
    });
    const stream = hub.stream(create(Order, { id: 1 }));
    expect((await stream.next()).value).toStrictEqual(create(Receipt, { id: 0 }));
    await roundTrip(client, source);
    expect(id).toBeLessThanOrEqual(1 + WINDOW);
    await stream.return!();
  });

  it('sends fewer values ahead when they are large', async () => {
    let produced = 0;
    const { source, client } = await serving(async function* () {
      for (; ; produced++) yield 'x'.repeat(512 * KiB);
    });
    const stream = client.stream('count', {});
    await stream.next();
    await roundTrip(client, source);
    expect(produced).toBeLessThanOrEqual(3);
    await stream.return!();
  });

  it("counts an Observable's backlog against the outbox until it is read", async () => {
    const values = new Subject<string>();
    const { source, client } = await serving(() => values);
    const stream = client.stream('count', {});
    const first = stream.next();
    await until(() => values.observed);
    for (const _ of range(1_600)) values.next('x'.repeat(KiB));
    values.complete();
    await first;
    await roundTrip(client, source);
    expect(source.server.stats().outbox.bytes).toBeGreaterThan(500 * KiB);

    expect((await readAll(stream)).values.length).toBe(1_599);
    await expect.poll(() => source.server.stats().outbox.bytes).toBe(0);
  });

  it('slows a generator that an outbox smaller than its window cannot hold', async () => {
    async function* pages() {
      for (const n of range(200)) yield { n, text: 'x'.repeat(10 * KiB) };
    }
    const { client } = await serving(pages, {}, { maxOutboxBytes: 100 * KiB });
    const { values, error } = await readAll(client.stream<{ n: number }>('count', {}));
    expect(error).toBeUndefined();
    expect(values.map(({ n }) => n)).toEqual(range(200));
  });

  it('lets an unread stream hold up neither its route nor other streams', async () => {
    const script = () => new Producer('an async generator', { count: 1_000 }).script();
    const { client } = await serving(script, { threshold: { messages: 1 } });
    const unread = client.stream('count', {});
    await unread.next();
    expect(await readAll(client.stream('count', {}))).toEqual({ values: range(1_000) });
    await unread.return!();
  });

  it('refuses streams past maxStreams, but not plain calls, until one ends', async () => {
    const script = () => new Producer('an async generator').script();
    const { source, client } = await serving(script, {}, { maxStreams: 2 });
    const [first, second, refused, later] = range(4).map(() => client.stream('count', {}));
    await Promise.all([first!.next(), second!.next()]);
    expect(await failureOf(refused!.next())).toMatchObject({
      code: 'OVERLOADED',
      node: source.id,
      message: expect.stringContaining('maxStreams (2)'),
    });
    expect(source.server.stats()).toMatchObject({
      inbox: { streams: 2 },
      counters: { overloaded: 1 },
    });
    expect(await ask(client.with({ to: 'source' }), 'ping')).toBe('pong');

    await first!.return!();
    expect(await later!.next()).toEqual({ done: false, value: 0 });
    await Promise.all([second!.return!(), later!.return!()]);
  });

  it('applies the deadline to the first value only', async () => {
    const pause = latch();
    const { source, client } = await serving(async function* () {
      yield 'first';
      await pause.opened;
      yield 'second';
    });
    await roundTrip(client, source);
    const hurried = client.with({ timeoutMs: 250 });
    const reading = readAll(hurried.stream('count', {}));
    expect((await failureOf(ask(hurried, 'unhandled'))).code).toBe('TIMEOUT');
    pause.open();
    expect(await reading).toEqual({ values: ['first', 'second'] });
  });

  it.each([
    ['a plain value', () => 'only', ['only']],
    ['an empty generator', async function* () {}, []],
    ['an empty Observable', () => EMPTY, []],
    [
      'falsy values',
      async function* () {
        yield* [0, '', false, null];
      },
      [0, '', false, null],
    ],
  ])('reads %s', async (_, script, values) => {
    const { client, hub } = await serving(script);
    expect(await readAll(client.stream('count', {}))).toEqual({ values });
    expect(await readAll(hub.stream(create(Order, { id: 1 })))).toEqual({ values });
  });
});
