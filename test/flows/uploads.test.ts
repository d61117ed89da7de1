import { once } from 'node:events';
import { createServer } from 'node:http';
import { PassThrough, Readable } from 'node:stream';
import { RpcException } from '@nestjs/microservices';
import { create, type KinoContext } from 'nestjs-kino';
import { expect, it, onTestFinished } from 'vitest';
import { answers, handles, onNetworks, Stall } from '../support/scripted.js';
import { ask, KiB, Order, range, readAll, roundTrip } from '../support/traffic.js';
import { failureOf, until } from '../support/waiting.js';

const order = create(Order, { id: 1 });

/** An endless body, and how far it has been read. */
function endless() {
  const seen = { chunks: 0, isClosed: false };
  async function* chunks() {
    try {
      for (; ; seen.chunks++) yield Buffer.alloc(64 * KiB);
    } finally {
      seen.isClosed = true;
    }
  }
  return { seen, body: chunks() };
}

async function joined(_: unknown, { body }: KinoContext) {
  const { values, error } = await readAll(body!);
  if (error) throw error;
  return values.join('');
}

onNetworks('an upload', (cluster) => {
  it('arrives whole and in order, by request and by send, and only where there is one', async () => {
    const api = await cluster.serve('api', [
      handles(Order, joined),
      answers('has', (_, { body }) => body !== undefined),
    ]);
    const client = await cluster.client();
    const parts = range(1_000).map((n) => Buffer.from(`${n} `));
    expect(await client.request(order, { body: Readable.from(parts) })).toBe(parts.join(''));
    expect(await api.hub.request(order, { body: Readable.from(['a', 'b']) })).toBe('ab');
    expect(await client.request(order, { body: Readable.from([]) })).toBe('');
    expect(await ask(client.with({ body: Readable.from(['a']) }), 'has')).toBe(true);
    expect(await ask(client, 'has')).toBe(false);
  });

  it('is pulled only as fast as the handler reads, and closed when that ends', async () => {
    const stall = new Stall();
    const api = await cluster.serve('api', [handles(Order, stall.script)]);
    const client = await cluster.client();
    const { seen, body } = endless();
    const call = client.request(order, { body });
    const run = await stall.run(1);
    await roundTrip(client, api);
    expect(seen.chunks).toBe(0);
    const reader = run.context.body![Symbol.asyncIterator]();
    await reader.next();
    await roundTrip(client, api);
    expect(seen.chunks).toBeLessThanOrEqual(8);
    run.finish();
    expect(await call).toBe('done');
    await until(() => seen.isClosed);
    await expect(reader.next()).rejects.toMatchObject({ code: 'CANCELLED' });
  });

  it.each(['fails', 'is destroyed', 'is cancelled', 'is lost'])(
    'never looks whole if it %s',
    async (how) => {
      const stall = new Stall();
      await cluster.serve('api', [handles(Order, stall.script)]);
      const client = await cluster.client();
      const [body, controller] = [new PassThrough(), new AbortController()];
      body.write('a');
      const call = failureOf(client.request(order, { body, signal: controller.signal }));
      const reader = (await stall.run(1)).context.body![Symbol.asyncIterator]();
      await reader.next();
      if (how === 'is cancelled') controller.abort();
      else if (how === 'is lost') void client.close();
      else body.destroy(how === 'fails' ? new Error('disk') : undefined);
      await expect(reader.next()).rejects.toMatchObject({ name: 'KinoError' });
      expect((await call).code).toBe(how === 'is lost' ? 'CLOSED' : 'CANCELLED');
      await until(() => body.destroyed);
    },
  );

  it('is sent once: never retried, never twice, and never one-way', async () => {
    let runs = 0;
    const fail = () => (runs++, Promise.reject(new RpcException('no')));
    const { hub } = await cluster.serve('api', [handles(Order, fail, { idempotent: true })]);
    const { body } = endless();
    await failureOf(hub.request(order, { body, retry: { attempts: 3, delayMs: 1 } }));
    expect((await failureOf(hub.request(order, { body }))).message).toContain('read already');
    await expect(hub.emit(order, { body: endless().body })).rejects.toThrow('needs a reply');
    expect(runs).toBe(1);
  });

  it('fails with a chunk that is too large', async () => {
    await cluster.serve('api', [handles(Order, joined)], { maxMessageBytes: KiB });
    const client = await cluster.client();
    expect(await failureOf(client.request(order, { body: endless().body }))).toMatchObject({
      code: 'TOO_LARGE',
    });
  });

  it("outlasts the node's timeoutMs while it moves, and not when it stops", async () => {
    await cluster.serve('api', [handles(Order, joined)]);
    const client = await cluster.client({ timeoutMs: 700 });
    async function* trickle() {
      for (const n of range(20))
        yield await new Promise((resolve) => setTimeout(resolve, 50, n % 10));
    }
    expect(await client.request(order, { body: trickle() })).toHaveLength(20);
    expect(await failureOf(client.request(order, { body: new PassThrough() }))).toMatchObject({
      code: 'TIMEOUT',
    });
  });

  it('counts as work in the drain of either end', async () => {
    const api = await cluster.serve('api', [handles(Order, joined)], { gracePeriodMs: 10_000 });
    const client = await cluster.client({ gracePeriodMs: 10_000 });
    const body = new PassThrough();
    const call = client.request(order, { body });
    await roundTrip(client, api);
    const closing = [api.server.drain(), client.close()];
    await new Promise((resolve) => setTimeout(resolve, 50));
    body.end('late');
    expect(await call).toBe('late');
    await Promise.all(closing);
  });

  it('leaves an HTTP gateway able to answer when the handler refuses early', async () => {
    const { hub } = await cluster.serve('api', [
      handles(Order, () => Promise.reject(new RpcException('no'))),
    ]);
    const server = createServer((body, response) => {
      hub.request(order, { body }).catch(() => response.writeHead(413).end());
    }).listen(0, '127.0.0.1');
    onTestFinished(() => void server.close().closeAllConnections());
    await once(server, 'listening');
    const { port } = server.address() as any;
    const { status } = await fetch(`http://127.0.0.1:${port}`, {
      method: 'POST',
      body: Buffer.alloc(2_000 * KiB),
    });
    expect(status).toBe(413);
  });
});
