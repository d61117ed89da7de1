import { ActorResult, create } from 'nestjs-kino';
import { from, lastValueFrom, take, toArray } from 'rxjs';
import { expect, it } from 'vitest';
import { answers, handles, onNetworks } from '../../../../support/scripted.js';
import {
  Charge,
  KiB,
  Order,
  range,
  readAll,
  Receipt,
  roundTrip,
  Ship,
} from '../../../../support/traffic.js';
import { until } from '../../../../support/waiting.js';

const nested = (depth: number) => range(depth - 1).reduce((inner) => [inner], [] as unknown[]);

onNetworks('values that an Observable emits at once', (cluster) => {
  async function serving(values: unknown[], options = {}, more: any[] = []) {
    const controllers = [
      answers('all', () => from(values)),
      handles(Order, () => from(values)),
      ...more,
    ];
    const source = await cluster.serve('source', controllers, options);
    return { source, ...(await cluster.serve('reader')) };
  }

  it('share replies, so that a window holds thousands of small ones', async () => {
    const { source, client } = await serving(range(2_000));
    const stream = client.stream('all', {});
    await stream.next();
    await roundTrip(client, source);
    await expect.poll(() => source.server.stats().outbox.bytes).toBe(0);
    expect((await readAll(stream)).values).toEqual(range(2_000).slice(1));
  });

  it('arrive each as it would alone', async () => {
    const kinds = [
      null,
      undefined,
      () => {},
      { toJSON() {} },
      new Date(0),
      [],
      [undefined],
      NaN,
      '',
      { value: 1 },
    ];
    const values = [...range(30).flatMap(() => kinds), 'end'];
    const { client } = await serving(values);
    expect(await lastValueFrom(client.send('all', {}).pipe(toArray()))).toStrictEqual(
      values.map((response) => JSON.parse(JSON.stringify({ response })).response),
    );
  });

  it('may each be as large and as deep as one alone', async () => {
    const values = [
      0,
      ...range(50).map(() => 'x'.repeat(9 * KiB)),
      ...range(50),
      nested(256),
      1,
      2,
    ];
    const { client } = await serving(values, { maxMessageBytes: 10 * KiB });
    expect(await readAll(client.stream('all', {}))).toEqual({ values });
  });

  it.each([
    ['BAD_MESSAGE', { text: 'x'.repeat(3 * KiB), more: 'y', count: 1n }],
    ['BAD_MESSAGE', nested(257)],
    ['TOO_LARGE', 'x'.repeat(100 * KiB)],
  ])('all arrive up to one that fails with %s', async (code, bad) => {
    const { client } = await serving([...range(70), bad, ...range(70)], {
      maxMessageBytes: 64 * KiB,
    });
    expect(await readAll(client.stream('all', {}))).toMatchObject({
      values: range(70),
      error: { code },
    });
  });

  it('are each encoded once, and none after the one that the outbox has no room for', async () => {
    const encoded: unknown[] = [];
    const text = 'x'.repeat(300 * KiB);
    const values = range(130).map((n) => ({
      toJSON: (key) => (encoded.push([n, key]), n < 3 ? n : text),
    }));
    const { client } = await serving(values, {
      maxMessageBytes: 1_024 * KiB,
      maxOutboxBytes: 1_024 * KiB,
    });
    expect((await readAll(client.stream('all', {}))).error).toMatchObject({ code: 'OVERLOADED' });
    expect(encoded).toEqual(range(encoded.length).map((n) => [n, '']));
    expect(encoded.length).toBeLessThan(12);
  });

  it('keep their classes, and next steps among them go on', async () => {
    const shipped: number[] = [];
    const replies = range(600).map((id) =>
      id < 300 || id % 7 ? create(Receipt, { id }) : id % 2 ? create(Charge, { id }) : { id },
    );
    const step = ActorResult.to(create(Ship, { id: 1 }));
    const { hub } = await serving(replies.toSpliced(200, 0, step as any), {}, [
      handles(Ship, ({ id }) => void shipped.push(id)),
    ]);
    expect(await readAll(hub.stream(create(Order, { id: 1 })))).toStrictEqual({ values: replies });
    await until(() => shipped.length === 1);
  });

  it('stop coming when the reader leaves among them', async () => {
    const { source, client } = await serving(range(50_000));
    expect(await lastValueFrom(client.send('all', {}).pipe(take(10), toArray()))).toEqual(
      range(10),
    );
    await expect.poll(() => source.server.stats().outbox.bytes).toBe(0);
  });
});
