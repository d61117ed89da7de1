import { get } from 'node:http';
import { createInterface } from 'node:readline';
import { Controller, Inject, Sse, type Type } from '@nestjs/common';
import { KinoModule, MessageHub } from 'nestjs-kino';
import { firstValueFrom, map, retry, take } from 'rxjs';
import { expect, it } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { compile } from '../../../support/cluster.js';
import { logs } from '../../../support/logs.js';
import { outcomeOf } from '../../../support/replies.js';
import { handles, onNetworks } from '../../../support/scripted.js';
import { Order, range, roundTrip, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { isKnown, order } from './orders.js';

@Controller()
class Feed {
  constructor(@Inject(MessageHub) private readonly hub: MessageHub) {}

  @Sse('feed')
  feed() {
    return this.hub.observe(Order).pipe(map((data) => ({ data })));
  }
}

/** The `data` of each server-sent event, until the response ends. */
function browse(url: string) {
  const events: unknown[] = [];
  // With no agent, no idle connection keeps the server open afterwards.
  const request = get(`${url}/feed`, { agent: false }, (response) => {
    createInterface(response)
      .on('line', (line) => line.startsWith('data: ') && events.push(JSON.parse(line.slice(6))))
      .on('close', () => events.push('the end'))
      .on('error', () => events.push('cut off'));
  });
  return { events, leave: () => request.destroy() };
}

onNetworks('hub.observe', (cluster) => {
  /** An HTTP app with no server attached, and no service name. */
  async function startGateway(controllers: Type[] = []) {
    const module = await compile({ imports: [KinoModule.forRoot(cluster.options)], controllers });
    const app = closeLater(module.createNestApplication());
    await app.listen(0, '127.0.0.1');
    return { app, hub: app.get(MessageHub), url: await app.getUrl() };
  }

  it('yields instances of the events and broadcasts of a class, in order', async () => {
    const shop = await cluster.serve('shop');
    const { hub } = await startGateway();
    const seen = outcomeOf(hub.observe(Order).pipe(take(2)));
    await until(() => isKnown(shop.client, 'order@1'));
    await shop.hub.emit(order(1));
    await shop.hub.broadcast(order(2));
    expect((await seen).values).toStrictEqual([order(1), order(2)]);
    expect(logs.filter((line) => line.startsWith('warn'))).toEqual([]);
  });

  it.each([
    ['orders.placed', 'orders.placed'],
    ['orders.>', 'orders.eu.placed'],
    [
      { event: 'placed', area: 'orders' },
      { area: 'orders', event: 'placed' },
    ],
  ])('of %j yields the data of %j, from its own node too', async (observed, pattern) => {
    const { hub, client } = await cluster.serve('shop');
    const first = firstValueFrom(hub.observe(observed));
    client.emit('users.placed', 'other');
    client.emit(pattern, { id: 1 });
    expect(await first).toEqual({ id: 1 });
  });

  it('is announced from the first subscriber to the last, and again after that', async () => {
    const gateway = await cluster.serve('gateway');
    const shop = await cluster.serve('shop');
    const orders = gateway.hub.observe(Order);
    await shop.hub.emit(order(0));
    expect(shop.deadLetters).toMatchObject([{ error: { code: 'NO_ROUTE' }, message: { id: 0 } }]);

    const [brief, longer] = [1, 2].map((count) => outcomeOf(orders.pipe(take(count))));
    await until(() => isKnown(shop.client, 'order@1'));
    await shop.hub.emit(order(1));
    expect(await brief).toEqual({ values: [order(1)] });
    await shop.hub.emit(order(2));
    expect(await longer).toEqual({ values: [order(1), order(2)] });
    await until(() => !isKnown(shop.client, 'order@1'));

    const again = firstValueFrom(orders);
    await until(() => isKnown(shop.client, 'order@1'));
    await shop.hub.emit(order(3));
    expect(await again).toEqual(order(3));
  });

  it('keeps hearing for a subscriber that takes over from the last one', async () => {
    const { hub } = await cluster.serve('shop');
    const seen: number[] = [];
    const failing = map(({ id }: Order) => {
      seen.push(id);
      throw new Error('try again');
    });
    hub.observe(Order).pipe(failing, retry()).subscribe();
    for (const id of range(3)) await hub.emit(order(id));
    await expect.poll(() => seen).toEqual(range(3));
  });

  it('hears on every replica, and takes nothing from their handlers', async () => {
    const handled: number[] = [];
    const feeds = [];
    for (const _ of range(2)) {
      const app = await cluster.serve('shop', [handles(Order, ({ id }) => void handled.push(id))]);
      feeds.push({ app, seen: outcomeOf(app.hub.observe(Order).pipe(take(4))) });
    }
    const { hub, client } = await cluster.serve('till');
    for (const id of range(4)) await hub.emit(order(id));
    for (const { app, seen } of feeds) {
      expect(await seen).toEqual({ values: range(4).map(order) });
      await roundTrip(client, app);
    }
    expect(handled.toSorted()).toEqual(range(4));
  });

  it('takes no request and no one-way message', async () => {
    const { hub } = await cluster.serve('shop', [], { routeTimeoutMs: 10 });
    const seen: Order[] = [];
    hub.observe(Order).subscribe((message) => seen.push(message));
    expect((await failureOf(hub.request(order(1)))).code).toBe('NO_ROUTE');
    expect((await failureOf(hub.sendOneWay(order(2)))).code).toBe('NO_ROUTE');
    expect(seen).toEqual([]);
  });

  it('returns its credit, and completes at shutdown after all that it accepted', async () => {
    const options = { threshold: { messages: 2 }, gracePeriodMs: 10_000 };
    const gateway = await cluster.serve('gateway', [], options);
    const client = await cluster.client();
    const seen = outcomeOf(gateway.hub.observe('tick'));
    await until(() => isKnown(client, 'tick'));
    for (const id of range(50)) await tell(client, 'tick', id);
    await roundTrip(client, gateway);
    await gateway.close();
    expect(await seen).toEqual({ values: range(50) });
    expect(await outcomeOf(gateway.hub.observe('tick'))).toEqual({ values: [] });
  });

  it('feeds server-sent events for as long as the browser stays', async () => {
    const shop = await cluster.serve('shop');
    const { url } = await startGateway([Feed]);
    const { events, leave } = browse(url);
    await until(() => isKnown(shop.client, 'order@1'));
    for (const id of [1, 2]) await shop.hub.emit(order(id));
    await expect.poll(() => events).toEqual([{ id: 1 }, { id: 2 }]);
    leave();
    await until(() => !isKnown(shop.client, 'order@1'));
  });

  it('ends its server-sent events at shutdown, so that the HTTP server can close', async () => {
    const shop = await cluster.serve('shop');
    const { app, url } = await startGateway([Feed]);
    const { events } = browse(url);
    await until(() => isKnown(shop.client, 'order@1'));
    await shop.hub.emit(order(1));
    await until(() => events.length);
    await app.close();
    await expect.poll(() => events).toEqual([{ id: 1 }, 'the end']);
  });
});
