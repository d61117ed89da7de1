import { RpcException } from '@nestjs/microservices';
import { create, type ClientKino, type MessageHub } from 'nestjs-kino';
import { firstValueFrom, throwError } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { answers, handles, onNetworks } from '../../../../support/scripted.js';
import { ask, Order, range, readAll } from '../../../../support/traffic.js';
import { failureOf, latch, until } from '../../../../support/waiting.js';
import { INTERCEPTORS, KINDS, Producer } from './producers.js';

const order = create(Order, { id: 1 });
const forever = () => new Promise(() => {});

async function breakOff(stream: AsyncIterable<unknown>) {
  for await (const value of stream) return expect(value).toBe(0);
}

async function abort(open: (signal: AbortSignal) => AsyncIterableIterator<unknown>) {
  const reader = new AbortController();
  const stream = open(reader.signal);
  await stream.next();
  reader.abort();
  expect((await readAll(stream)).error).toMatchObject({ code: 'CANCELLED', mayHaveRun: true });
}

/** The ways for a reader to take one value and go. */
const LEAVING: Record<string, (reader: { client: ClientKino; hub: MessageHub }) => unknown> = {
  'break from client.stream': ({ client }) => breakOff(client.stream('count', {})),
  'break from hub.stream': ({ hub }) => breakOff(hub.stream(order)),
  'abort client.stream': ({ client }) =>
    abort((signal) => client.with({ signal }).stream('count', {})),
  'abort hub.stream': ({ hub }) => abort((signal) => hub.stream(order, { signal })),
  unsubscribe: ({ client }) => firstValueFrom(client.send('count', {})),
  'request one value': ({ hub }) => hub.request(order),
};

onNetworks('the end of a stream', (cluster) => {
  async function serving(script: Parameters<typeof answers>[1], options = {}, nodeOptions = {}) {
    const controllers = [answers('count', script, options), handles(Order, script, options)];
    const source = await cluster.serve('source', controllers, nodeOptions);
    return { source, reader: await cluster.serve('reader') };
  }

  describe.each(INTERCEPTORS)('under $under', ({ interceptor }) => {
    it.each(KINDS)('ends %s, however its reader leaves', async (kind) => {
      // An Observable cannot be paused, so it is endless by waiting and not by counting.
      const plan = kind === 'an Observable' ? { count: 3, after: forever } : {};
      let producer: Producer;
      const { source, reader } = await serving(() => producer.script(), { interceptor });
      for (const [way, leave] of Object.entries(LEAVING)) {
        producer = new Producer(kind, plan);
        await leave(reader);
        await expect
          .poll(() => producer.hasEnded, { message: way, interval: 5, timeout: 10_000 })
          .toBe(true);
      }
      await expect
        .poll(() => source.server.stats().inbox)
        .toEqual({ messages: 0, bytes: 0, streams: 0 });
      expect(reader.client.stats().pendingCalls).toBe(0);
    });

    it.each(KINDS)('gives the values of %s before its error', async (kind) => {
      const plan = { count: 300, after: () => Promise.reject(new RpcException('broken')) };
      const { reader } = await serving(() => new Producer(kind, plan).script(), { interceptor });
      const details = { status: 'error', message: 'broken' };
      const values = range(300);
      expect(await readAll(reader.client.stream('count', {}))).toEqual({ values, error: details });
      expect(await readAll(reader.hub.stream(order))).toMatchObject({
        values,
        error: { code: 'HANDLER_FAILED', route: 'order@1', details },
      });
    });

    it('destroys a Readable that is waiting for data', async () => {
      const producer = new Producer('a Readable', { count: 1, after: forever });
      const { reader } = await serving(producer.script, { interceptor });
      await breakOff(reader.client.stream('count', {}));
      await until(() => producer.hasEnded);
    });

    it('destroys a Readable that its handler returns after the reader has left', async () => {
      const producer = new Producer('a Readable');
      const started = latch();
      const { reader } = await serving(
        async (_, { signal }) => {
          started.open();
          await until(() => signal.aborted);
          return producer.script();
        },
        { interceptor },
      );
      const subscription = reader.client.send('count', {}).subscribe();
      await started.opened;
      subscription.unsubscribe();
      await until(() => producer.hasEnded);
    });
  });

  it('aborts the signal of a generator that is waiting for its next value', async () => {
    let reason;
    const { reader } = await serving(async function* (_, { signal }) {
      yield 0;
      reason = await until(() => signal.reason);
    });
    await breakOff(reader.client.stream('count', {}));
    await expect.poll(() => reason!).toMatchObject({ code: 'CANCELLED' });
  });

  it("passes a generator's error through the app's exception filters", async () => {
    const plan = { count: 1, after: () => Promise.reject(new RangeError('broken')) };
    await cluster.app('source', {
      controllers: [answers('count', new Producer('an async generator', plan).script)],
      configure: (app) =>
        app.useGlobalFilters({ catch: (error) => throwError(() => ({ kind: error.name })) }),
    });
    expect(await failureOf(ask(await cluster.client(), 'count'))).toEqual({ kind: 'RangeError' });
  });

  it('ends the producer when its reader closes', async () => {
    const producer = new Producer('an async generator');
    const { reader } = await serving(producer.script);
    const stream = reader.client.stream('count', {});
    await stream.next();
    await reader.close();
    expect((await readAll(stream)).error.code).toBe('CLOSED');
    await until(() => producer.hasEnded);
  });

  it('lets a stream finish while its source shuts down', async () => {
    const producer = new Producer('an async generator', { count: 1_000 });
    const { source, reader } = await serving(producer.script, {}, { gracePeriodMs: 60_000 });
    const stream = reader.client.stream('count', {});
    await stream.next();
    const closing = source.close();
    expect(await readAll(stream)).toEqual({ values: range(1_000).slice(1) });
    await closing;
  });

  it('fails a stream that outlasts the grace period with CLOSED', async () => {
    const producer = new Producer('an async generator');
    const { source, reader } = await serving(producer.script, {}, { gracePeriodMs: 20 });
    const stream = reader.client.stream('count', {});
    await stream.next();
    await source.close();
    const { values, error } = await readAll(stream);
    expect([0, ...values]).toEqual(range(values.length + 1));
    expect(error).toMatchObject({ code: 'CLOSED', node: source.id, mayHaveRun: true });
    expect(producer.hasEnded).toBe(true);
  });
});
