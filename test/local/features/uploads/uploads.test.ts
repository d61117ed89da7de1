import { once } from 'node:events';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { PassThrough, Readable } from 'node:stream';
import { RpcException } from '@nestjs/microservices';
import { create, type KinoContext } from 'nestjs-kino';
import { expect, it, onTestFinished } from 'vitest';
import { answers, handles, onNetworks, Stall } from '../../../support/scripted.js';
import { ask, KiB, Order, range, readAll, roundTrip } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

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

  it.each([
    ['throws', 500, () => Promise.reject(new RpcException('no'))],
    ['returns', 500, () => 'unread'],
    ['throws', 20_000, () => Promise.reject(new RpcException('no'))],
    [
      'reads a chunk',
      20_000,
      (_: unknown, { body }: KinoContext) => body![Symbol.asyncIterator]().next(),
    ],
  ])(
    'leaves an HTTP connection usable when the handler %s, with %i KiB',
    async (_, size, script) => {
      const { hub } = await cluster.serve('api', [handles(Order, script)]);
      const server = createServer((body, response) => {
        const refuse = () => response.writeHead(403).end();
        hub.request(order, { body }).then(refuse, refuse);
      }).listen(0, '127.0.0.1');
      onTestFinished(() => void server.close().closeAllConnections());
      await once(server, 'listening');
      const socket = connect((server.address() as any).port, '127.0.0.1').on('error', () => {});
      let heard = '';
      socket.on('data', (text) => (heard += text));
      const head = `POST / HTTP/1.1\r\nHost: a\r\nContent-Length: ${size * KiB}\r\n\r\n`;
      socket.write((head + 'x'.repeat(size * KiB)).repeat(2));
      await until(() => heard.split('403 Forbidden').length === 3 && socket.writableLength === 0);
      expect(socket.destroyed).toBe(false);
    },
  );

  it('counts against the inbox what has arrived and is not read, and no more', async () => {
    const stall = new Stall();
    const api = await cluster.serve('api', [handles(Order, stall.script)]);
    const client = await cluster.client();
    const body = new PassThrough({ objectMode: true });
    const call = client.request(order, { body });
    const run = await stall.run(1);
    body.write('a');
    const reader = run.context.body![Symbol.asyncIterator]();
    await reader.next();
    const inboxKiB = () => Math.floor(api.server.stats().inbox.bytes / KiB);
    expect(inboxKiB()).toBe(3);
    for (const _ of range(2)) body.write(Buffer.alloc(100 * KiB));
    await until(() => inboxKiB() === 203);
    await reader.next();
    expect(inboxKiB()).toBe(103);
    run.finish();
    await call;
    await until(() => api.server.stats().inbox.bytes === 0);
  });
});
