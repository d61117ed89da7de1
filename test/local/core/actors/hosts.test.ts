import { UseGuards } from '@nestjs/common';
import { MessagePattern, RpcException } from '@nestjs/microservices';
import { ActorHostInstancePolicy, ActorHostManager, create, MessageHandler } from 'nestjs-kino';
import type { KinoContext } from 'nestjs-kino';
import { of } from 'rxjs';
import { expect, it } from 'vitest';
import type { App } from '../../../support/cluster.js';
import { logs } from '../../../support/logs.js';
import { handles, onNetworks, Stall } from '../../../support/scripted.js';
import {
  Charge,
  Order,
  range,
  readAll,
  Receipt,
  roundTrip,
  Ship,
} from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { isKnown, order } from './orders.js';

class Clerk {
  constructor(private readonly script: (order: Order, context: KinoContext) => unknown) {}

  @MessageHandler(Order, { threshold: { messages: 3 } })
  take(message: Order, context: KinoContext) {
    return this.script(message, context);
  }
}

class Cashier {
  @MessageHandler(Charge)
  charge({ id }: Charge) {
    return create(Receipt, { id });
  }
}

const managerOf = ({ app }: App) => app.get(ActorHostManager);

onNetworks('an assigned actor', (cluster) => {
  it('gets all the messages of a key, among several instances', async () => {
    const app = await cluster.serve('shop');
    for (const name of range(3)) managerOf(app).assignActor(new Clerk(() => name));
    const places = () => Promise.all(range(40).map((key) => app.hub.request(order(1), { key })));
    const first = await places();
    expect(new Set(first).size).toBe(3);
    expect(await places()).toEqual(first);
  });

  async function shopWith(...actors: object[]) {
    const shop = await cluster.serve('shop', [], { gracePeriodMs: 10_000 });
    const client = await cluster.client({ routeTimeoutMs: 50 });
    const [handle] = actors.map((actor) => managerOf(shop).assignActor(actor));
    await until(() => isKnown(client, 'order@1'));
    return { shop, client, handle: handle! };
  }

  it('gets an instance and the context, from this node and from others', async () => {
    const clerk = new Clerk((message, { sender }) => [message instanceof Order, sender.id]);
    const { shop, client } = await shopWith(clerk);
    expect(await shop.hub.request(order(1))).toEqual([true, shop.id]);
    expect(await client.request(order(1))).toEqual([true, client.nodes()[0]!.id]);
  });

  it('passes a flow on', async () => {
    const { client } = await shopWith(new Cashier(), new Clerk(({ id }) => create(Charge, { id })));
    expect(await client.request(order(7), { expect: Receipt })).toEqual(create(Receipt, { id: 7 }));
  });

  it('streams', async () => {
    const { shop } = await shopWith(new Clerk(() => of(1, 2, 3)));
    expect(await readAll(shop.hub.stream(order(1)))).toEqual({ values: [1, 2, 3] });
  });

  it("fails its caller's request, at once or after an await", async () => {
    const refuse = () => {
      throw new RpcException('sold out');
    };
    const clerk = new Clerk(({ id }) => (id ? Promise.resolve().then(refuse) : refuse()));
    const { shop, client } = await shopWith(clerk);
    for (const id of [0, 1]) {
      expect(await failureOf(client.request(order(id)))).toMatchObject({
        code: 'HANDLER_FAILED',
        route: 'order@1',
        node: shop.id,
        details: { message: 'sold out' },
      });
    }
  });

  it('takes turns with other instances, and each gets a broadcast', async () => {
    const taken: string[] = [];
    const clerks = ['a', 'b', 'c'].map((name) => new Clerk(({ id }) => taken.push(name + id)));
    const { shop, client } = await shopWith(...clerks);
    for (const id of range(6)) await client.request(order(id));
    expect(taken.splice(0)).toEqual(['a0', 'b1', 'c2', 'a3', 'b4', 'c5']);
    await shop.hub.broadcast(order(9));
    await expect.poll(() => taken).toEqual(['a9', 'b9', 'c9']);
  });

  it('holds a sender back at its threshold', async () => {
    const stall = new Stall();
    const { shop, client } = await shopWith(new Clerk(stall.script));
    const calls = range(5).map((id) => client.request(order(id)));
    await stall.run(3);
    await roundTrip(client, shop);
    expect(stall.started).toEqual(range(3).map(order));
    stall.open();
    expect(await Promise.all(calls)).toEqual(Array(5).fill('done'));
  });

  it('is withdrawn at once when removed, and the removal waits for its work', async () => {
    const stall = new Stall();
    const { shop, client, handle } = await shopWith(new Clerk(stall.script));
    const accepted = client.request(order(1));
    const run = await stall.run(1);
    let isRemoved = false;
    const removing = handle.remove().then(() => (isRemoved = true));

    await until(() => !isKnown(client, 'order@1'));
    expect((await failureOf(client.request(order(2)))).code).toBe('NO_ROUTE');
    expect(isRemoved).toBe(false);
    run.finish();
    await Promise.all([removing, handle.remove()]);
    expect(await accepted).toBe('done');
    expect(managerOf(shop).hosts).toEqual([]);
  });

  it('costs no errors when it is removed under load, given a replica', async () => {
    const { client, handle } = await shopWith(new Clerk(({ id }) => id));
    await cluster.serve('shop', [handles(Order, ({ id }) => id)]);
    const calls = range(200).map((id) => client.request(order(id)));
    await calls[5];
    await handle.remove();
    expect(await Promise.all(calls)).toEqual(range(200));
  });

  it('finishes its work before its app shuts down', async () => {
    const stall = new Stall();
    const { shop, client } = await shopWith(new Clerk(stall.script));
    const accepted = client.request(order(1));
    await stall.run(1);
    const closing = shop.close();
    await until(() => !isKnown(client, 'order@1'));
    stall.open();
    expect(await accepted).toBe('done');
    await closing;
  });
});

onNetworks(
  'ActorHostManager',
  (cluster) => {
    it('chooses the first host with no clash, or a new one on request', async () => {
      const manager = managerOf(await cluster.serve('shop'));
      const [ann, bob, cashier, loner] = [
        new Clerk(() => {}),
        new Clerk(() => {}),
        new Cashier(),
        new Cashier(),
      ];
      for (const actor of [ann, bob, cashier]) manager.assignActor(actor);
      const { host } = manager.assignActor(loner, ActorHostInstancePolicy.AlwaysCreateNew);
      expect(manager.hosts.map(({ actors }) => actors)).toEqual([[ann, cashier], [bob], [loner]]);
      expect(host).toBe(manager.hosts[2]);
    });

    it("frees a removed actor's routes in its host, and keeps the others", async () => {
      const shop = await cluster.serve('shop');
      const manager = managerOf(shop);
      const first = manager.assignActor(new Clerk(() => 'first'));
      manager.assignActor(new Cashier());
      await first.remove();
      expect(manager.assignActor(new Clerk(() => 'second')).host).toBe(first.host);
      expect(await shop.hub.request(order(1))).toBe('second');
      expect(await shop.hub.request(create(Charge, { id: 2 }))).toEqual({ id: 2 });
    });

    it('refuses an actor with two handlers of one route, and keeps none of its others', async () => {
      class Muddled extends Cashier {
        @MessageHandler(Ship) ship() {}
        @MessageHandler(Charge) chargeAgain() {}
      }
      const shop = await cluster.serve('shop');
      expect(() => managerOf(shop).assignActor(new Muddled())).toThrow(
        'Muddled has two handlers for "charge@1"',
      );
      expect(shop.client.nodes()[0]!.routes).toEqual(['ping']);
      expect(managerOf(shop).hosts).toEqual([]);
    });

    it('says what is wrong with a class, a pattern, a policy or an idle actor', async () => {
      class Patterned {
        @MessagePattern('sum') sum() {}
      }
      const manager = managerOf(await cluster.serve('shop'));
      expect(() => manager.assignActor(Cashier)).toThrow('takes an instance');
      expect(() => manager.assignActor(new Patterned())).toThrow('needs a controller');
      expect(() => manager.assignActor(new Cashier(), 'Any' as never)).toThrow('"policy"');
      manager.assignActor({});
      expect(logs).toContain('warn: The actor Object has no @MessageHandler method.');
    });

    it("leaves Nest's guards to controllers", async () => {
      @UseGuards({ canActivate: () => false })
      class Guarded extends Cashier {}
      const shop = await cluster.serve('shop');
      managerOf(shop).assignActor(new Guarded());
      expect(await shop.hub.request(create(Charge, { id: 1 }))).toEqual({ id: 1 });
    });
  },
  ['memory'],
);
