import { createReadStream } from 'node:fs';
import { ReadableStream } from 'node:stream/web';
import { expect, it } from 'vitest';
import { answers, onNetworks, Stall } from '../../../../support/scripted.js';
import { ask, range, readAll, roundTrip } from '../../../../support/traffic.js';
import { failureOf, latch, until } from '../../../../support/waiting.js';

onNetworks('a reader that leaves early', (cluster) => {
  it.each([
    ['a slot', { concurrency: 1 }, {}],
    ['a key', {}, { key: 'k' }],
  ])('frees %s only when the generator has ended', async (_, options, call) => {
    const work = new Stall();
    async function* produce(data: unknown, context: any) {
      yield 'first';
      await work.script(data, context);
    }
    const worker = await cluster.serve('worker', [answers('rows', produce, options)]);
    const client = await cluster.client();
    for await (const value of client.with(call).stream('rows', 1)) if (value) break;
    const second = readAll(client.with(call).stream('rows', 2));
    await roundTrip(client, worker);
    expect(work.started).toEqual([1]);
    work.open();
    expect([await second, work.peak]).toEqual([{ values: ['first'] }, 1]);
  });

  it('does not leave the error of a stream that was never read unhandled', async () => {
    const closed = latch();
    const work = new Stall(() => createReadStream('no such file').on('close', closed.open));
    const worker = await cluster.serve('worker', [answers('file', work.script)]);
    const client = await cluster.client();
    const stop = new AbortController();
    const failure = failureOf(ask(client.with({ signal: stop.signal }), 'file'));
    const { context } = await work.run(1);
    stop.abort();
    await until(() => context.signal.aborted);
    work.open();
    await closed.opened;
    await roundTrip(client, worker);
    expect((await failure).code).toBe('CANCELLED');
  });

  it('cancels a web stream that is waiting for data', async () => {
    let isCancelled = false;
    const source = () =>
      new ReadableStream({
        start: (out) => out.enqueue(1),
        cancel: () => void (isCancelled = true),
      });
    await cluster.serve('worker', [answers('rows', source)]);
    for await (const value of (await cluster.client()).stream('rows', {})) if (value === 1) break;
    await expect.poll(() => isCancelled).toBe(true);
  });

  it('gets no value after its signal has aborted', async () => {
    async function* produce() {
      yield* range(1_000);
    }
    const worker = await cluster.serve('worker', [answers('rows', produce)]);
    const client = await cluster.client();
    const stop = new AbortController();
    const stream = client.with({ signal: stop.signal }).stream('rows', {});
    await stream.next();
    await roundTrip(client, worker);
    stop.abort();
    expect(await readAll(stream)).toMatchObject({ values: [], error: { code: 'CANCELLED' } });
  });
});
