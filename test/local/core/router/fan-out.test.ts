import type { ClientKino, DeadLetter, HandlerOptions } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { NETWORKS, useCluster } from '../../../support/cluster.js';
import { answering, hearing } from '../../../support/handlers.js';
import { completionOf } from '../../../support/replies.js';
import { ask } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

const publish = (client: ClientKino, method: string, pattern: string, data: unknown) =>
  completionOf(method === 'emit' ? client.emit(pattern, data) : client.broadcast(pattern, data));

describe.each(NETWORKS)('emit and broadcast over %s', (network) => {
  const cluster = useCluster(network, { newestFirst: true });

  /** Listeners that note who heard `news`. Each is named by its service and a suffix. */
  function newsroom() {
    const heard: string[] = [];
    const listener = (name: string, options?: HandlerOptions) =>
      hearing('news', () => heard.push(name), options);
    return {
      listener,
      start: (name: string, ...controllers: ReturnType<typeof listener>[]) =>
        cluster.app(name.split('.')[0]!, {
          controllers: [
            ...(controllers.length ? controllers : [listener(name)]),
            answering('ping', () => 1),
          ],
        }),
      /** A node starts what one sender sent in order, so an answer proves that no copy is to come. */
      async heardFrom(client: ClientKino) {
        for (const { id, routes } of client.nodes()) {
          if (routes.includes('ping')) await ask(client.with({ node: id }), 'ping');
        }
        return heard.splice(0).toSorted();
      },
    };
  }

  it('emits to one replica of each service', async () => {
    const { start, heardFrom } = newsroom();
    for (const name of ['mail.1', 'mail.2', 'audit.1']) await start(name);
    const client = await cluster.client();
    await completionOf(client.emit('news', 1));
    expect(await heardFrom(client)).toEqual(['audit.1', expect.stringMatching(/^mail/)]);
  });

  it('shares events among the replicas', async () => {
    const { start, heardFrom } = newsroom();
    for (const name of ['mail.1', 'mail.2']) await start(name);
    const client = await cluster.client();
    await heardFrom(client);
    for (let count = 0; count < 20; count++) await completionOf(client.emit('news', count));
    const heard = await heardFrom(client);
    expect(heard).toHaveLength(20);
    expect(new Set(heard)).toEqual(new Set(['mail.1', 'mail.2']));
  });

  it("counts the sender's own service as one that listens", async () => {
    const { start, heardFrom } = newsroom();
    for (const name of ['mail.1', 'audit.1']) await start(name);
    const { client } = await start('mail.self');
    await completionOf(client.emit('news', 1));
    expect(await heardFrom(client)).toEqual(['audit.1', 'mail.self']);
  });

  it('emits to an everyReplica handler on each replica, and to its neighbour on one', async () => {
    const { start, listener, heardFrom } = newsroom();
    for (const n of [1, 2, 3]) {
      await start('shop', listener(`cache.${n}`, { everyReplica: true }), listener('once'));
    }
    const client = await cluster.client();
    await completionOf(client.emit('news', 1));
    expect(await heardFrom(client)).toEqual(['cache.1', 'cache.2', 'cache.3', 'once']);
  });

  it("broadcasts to every handler on every node once, the sender's included", async () => {
    const { start, listener, heardFrom } = newsroom();
    await start('mail', listener('mail.1a'), listener('mail.1b'));
    await start('mail.2');
    const { client } = await start('audit.self');
    await completionOf(client.broadcast('news', 1));
    expect(await heardFrom(client)).toEqual(['audit.self', 'mail.1a', 'mail.1b', 'mail.2']);
  });

  it('broadcasts without a subscriber', async () => {
    const heard: unknown[] = [];
    await cluster.app('mail', { controllers: [hearing('news', (data) => heard.push(data))] });
    (await cluster.client()).broadcast('news', 'hot');
    await until(() => heard.length > 0);
    expect(heard).toEqual(['hot']);
  });

  it('narrows both to the service that `to` names', async () => {
    const { start, heardFrom } = newsroom();
    for (const name of ['mail.1', 'mail.2', 'audit.1']) await start(name);
    const client = await cluster.client();
    await completionOf(client.with({ to: 'audit' }).emit('news', 1));
    expect(await heardFrom(client)).toEqual(['audit.1']);
    await completionOf(client.with({ to: 'mail' }).broadcast('news', 1));
    expect(await heardFrom(client)).toEqual(['mail.1', 'mail.2']);
  });

  it('narrows an emit to the node that `node` names, while a broadcast stays one', async () => {
    const { start, heardFrom } = newsroom();
    for (const name of ['mail.1', 'audit.1']) await start(name);
    const { id } = await start('mail.2');
    const client = await cluster.client();
    await completionOf(client.with({ node: id }).emit('news', 1));
    expect(await heardFrom(client)).toEqual(['mail.2']);
    await completionOf(client.with({ node: id }).broadcast('news', 1));
    expect(await heardFrom(client)).toEqual(['audit.1', 'mail.1', 'mail.2']);
  });

  it.each(['emit', 'broadcast'] as const)(
    'lets only its own node reach a local listener by %s',
    async (method) => {
      const { start, listener, heardFrom } = newsroom();
      const owner = await start('mail', listener('local', { local: true }), listener('public'));
      const client = await cluster.client();
      await publish(client, method, 'news', 1);
      expect(await heardFrom(client)).toEqual(['public']);
      await publish(owner.client, method, 'news', 1);
      expect(await heardFrom(owner.client)).toEqual(['local', 'public']);
    },
  );

  it.each(['emit', 'broadcast'] as const)(
    'completes an %s that nothing hears, and reports a dead letter',
    async (method) => {
      const client = await cluster.client();
      const letters: DeadLetter[] = [];
      client.on('deadLetter', (letter) => letters.push(letter));
      await publish(client, method, 'unheard', { id: 1 });
      await until(() => letters.length > 0);
      expect(letters).toMatchObject([
        { route: 'unheard', message: { id: 1 }, error: { code: 'NO_ROUTE' } },
      ]);
    },
  );

  it('gives each handler its own copy', async () => {
    const seen: unknown[] = [];
    const changing = () => hearing('news', (list) => seen.push([...list]) && list.push('changed'));
    const { client } = await cluster.app('mail', { controllers: [changing(), changing()] });
    const list = ['original'];
    await completionOf(client.emit('news', list));
    await until(() => seen.length === 2);
    expect([...seen, list]).toEqual([['original'], ['original'], ['original']]);
  });
});
