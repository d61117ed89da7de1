import { ActorResult, create } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { answers, handles, hears, onNetworks, Stall } from '../../../support/scripted.js';
import { ask, Charge, Order, Receipt, roundTrip, tell } from '../../../support/traffic.js';
import { failureOf } from '../../../support/waiting.js';
import { order } from './orders.js';

const PARTITIONS = ['eu', 'us', undefined];

onNetworks('a partition', (cluster) => {
  it('gets only its own requests, typed or by pattern', async () => {
    const controllers = PARTITIONS.flatMap((partition) => [
      handles(Order, () => partition ?? 'none', { partition }),
      answers('tax', () => partition ?? 'none', { partition }),
    ]);
    const shop = await cluster.serve('shop', controllers);
    for (const client of [shop.client, await cluster.client()]) {
      for (const partition of PARTITIONS) {
        expect(await client.request(order(1), { partition })).toBe(partition ?? 'none');
        expect(await ask(client.with({ partition }), 'tax')).toBe(partition ?? 'none');
      }
    }
  });

  it('gets only its own events and broadcasts, by wildcard and subscription too', async () => {
    const heard: string[] = [];
    const controllers = PARTITIONS.flatMap((partition) =>
      ['orders.placed', 'orders.*'].map((pattern) =>
        hears(pattern, (id) => void heard.push(`${partition} ${pattern} ${id}`), { partition }),
      ),
    );
    const shop = await cluster.serve('shop', controllers);
    for (const partition of PARTITIONS) {
      const events = shop.hub.observe('orders.placed', { partition });
      events.subscribe((id) => heard.push(`${partition} observer ${id}`));
    }
    await tell(shop.client.with({ partition: 'eu' }), 'orders.placed', 1);
    shop.client.with({ partition: 'us' }).broadcast('orders.placed', 2);
    await roundTrip(shop.client, shop);
    expect(heard.toSorted()).toEqual([
      'eu observer 1',
      'eu orders.* 1',
      'eu orders.placed 1',
      'us observer 2',
      'us orders.* 2',
      'us orders.placed 2',
    ]);
  });

  it('has no stand-in: a request for one that nobody serves fails, and names it', async () => {
    await cluster.serve('shop', [handles(Order, () => 'none')]);
    const client = await cluster.client({ routeTimeoutMs: 10 });
    expect(await failureOf(client.request(order(1), { partition: 'asia' }))).toMatchObject({
      code: 'NO_ROUTE',
      route: 'order@1#asia',
      mayHaveRun: false,
    });
  });

  it("is chosen by each step of a flow, and does not hide the flow's answer", async () => {
    const toUs = ({ id }: Order) => ActorResult.to(create(Charge, { id }), { partition: 'us' });
    await cluster.serve('shop', [handles(Order, toUs, { partition: 'eu' })]);
    const banks = PARTITIONS.map((partition, id) =>
      handles(Charge, () => create(Receipt, { id }), { partition }),
    );
    await cluster.serve('bank', banks);
    const client = await cluster.client();
    const receipt = await client.request(order(9), { partition: 'eu', expect: Receipt });
    expect(PARTITIONS[receipt.id]).toBe('us');
  });

  it('blocks without holding up another', async () => {
    const stall = new Stall();
    const shop = await cluster.serve('shop', [
      answers('tax', stall.script, { partition: 'eu', threshold: { messages: 1 } }),
      answers('tax', () => 'us', { partition: 'us' }),
    ]);
    const client = await cluster.client();
    for (const id of [1, 2]) void ask(client.with({ partition: 'eu' }), 'tax', id);
    expect(await ask(client.with({ partition: 'us' }), 'tax')).toBe('us');
    await roundTrip(client, shop);
    expect(stall.started).toEqual([1]);
  });
});
