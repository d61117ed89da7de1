import { KinoMessage } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { NETWORKS, useCluster } from '../../../support/cluster.js';
import { answering, handling, hearing } from '../../../support/handlers.js';
import { ask } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

@KinoMessage('math.square', { version: 2 })
class Square {}

describe.each(NETWORKS)('the directory over %s', (network) => {
  const cluster = useCluster(network, { newestFirst: true });
  const controllers = [
    answering({ cmd: 'sum' }, () => 1),
    hearing('news', () => {}),
    handling(Square, () => {}),
  ];

  it('shows a late joiner each node, with its service, address and routes', async () => {
    const math = await cluster.app('math', { controllers });
    const client = await cluster.client();
    const address = expect.stringMatching(/^127\.0\.0\.1:\d+$/);
    expect(client.nodes()).toEqual([
      { id: client.nodeId, service: undefined, address, routes: [] },
      { id: math.id, service: 'math', address, routes: ['{"cmd":"sum"}', 'news', 'math.square@2'] },
    ]);
  });

  it('drops a node that stops, and keeps its replica', async () => {
    const first = await cluster.app('math', { controllers });
    const second = await cluster.app('math', { controllers });
    const client = await cluster.client();
    await ask(client.with({ node: first.id }), { cmd: 'sum' });
    await first.close();
    await until(() => client.nodes().length === 2);
    expect(client.nodes()[1]?.id).toBe(second.id);
    expect(await ask(client, { cmd: 'sum' })).toBe(1);
  });

  it('reaches a new node at the address of an old one', async () => {
    const old = await cluster.app('math', { controllers: [answering('who', () => 'old')] });
    const client = await cluster.client();
    expect(await ask(client, 'who')).toBe('old');
    const listen = old.client.nodes()[0]!.address;
    await old.close();
    await cluster.app('math', {
      controllers: [answering('who', () => 'new')],
      options: { listen },
    });
    expect(await ask(client, 'who')).toBe('new');
  });

  it('waits until every one of some routes has a handler', async () => {
    const client = await cluster.client();
    let isReady = false;
    const ready = client
      .waitForRoutes([{ cmd: 'sum' }, Square, 'last'])
      .then(() => (isReady = true));
    await cluster.app('math', { controllers });
    expect(isReady).toBe(false);
    await cluster.app('other', { controllers: [answering('last', () => 1)] });
    await ready;
  });

  it('names the routes that did not appear in time', async () => {
    await cluster.app('math', { controllers });
    const client = await cluster.client();
    const error = await failureOf(client.waitForRoutes(['news', 'missing'], { timeoutMs: 50 }));
    expect(error).toMatchObject({ code: 'NO_ROUTE', route: 'missing' });
    expect(error.message).not.toContain('news');
  });

  it("waits for the handlers of a view's service only", async () => {
    await cluster.app('math', { controllers });
    const view = (await cluster.client()).with({ timeoutMs: 50 });
    await view.with({ to: 'math' }).waitForRoutes(['news']);
    expect((await failureOf(view.with({ to: 'other' }).waitForRoutes(['news']))).code).toBe(
      'NO_ROUTE',
    );
  });
});
