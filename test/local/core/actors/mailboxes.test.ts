import { setImmediate } from 'node:timers/promises';
import { Controller } from '@nestjs/common';
import { Ctx, EventPattern, MessagePattern, Payload, RpcException } from '@nestjs/microservices';
import { Actor, ActorHostManager, create, MessageHandler, type KinoContext } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { onNetworks, Stall } from '../../../support/scripted.js';
import { ask, Charge, Order, range, roundTrip, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { isKnown, order } from './orders.js';

/** A controller with a handler of each kind, all of which run `stall`. */
function desk(concurrency: number, { script }: Stall) {
  @Controller()
  @Actor({ concurrency })
  class Desk {
    @MessagePattern('ask', { threshold: { messages: 3 } })
    ask(@Payload() data: unknown, @Ctx() context: KinoContext) {
      return script(data, context);
    }

    @EventPattern<string>('tell')
    tell(@Payload() data: unknown, @Ctx() context: KinoContext) {
      return script(data, context);
    }

    @MessageHandler(Order)
    order({ id }: Order, @Ctx() context: KinoContext) {
      return script(id, context);
    }
  }
  return Desk;
}

/** Loses updates unless its handlers run one at a time. */
class IdTable {
  total = 0;

  @MessageHandler(Order)
  credit({ id }: Order) {
    return this.add(id);
  }

  @MessageHandler(Charge)
  debit({ id }: Charge) {
    return this.add(-id);
  }

  private async add(amount: number) {
    const { total } = this;
    await setImmediate();
    this.total = total + amount;
  }
}

onNetworks('@Actor', (cluster) => {
  async function deskWith(concurrency: number, stall = new Stall()) {
    const app = await cluster.serve('desk', [desk(concurrency, stall)], { gracePeriodMs: 10_000 });
    return { app, stall, client: await cluster.client() };
  }

  it('gives each subclass a mailbox of its own, over the handlers that it adds too', async () => {
    const stall = new Stall();
    @Actor({ concurrency: 1 })
    class Base {
      @MessagePattern('inherited')
      inherited(@Payload() data: unknown, @Ctx() context: KinoContext) {
        return stall.script(data, context);
      }
    }
    @Controller()
    class Derived extends Base {
      @MessagePattern('added')
      added(@Payload() data: unknown, @Ctx() context: KinoContext) {
        return stall.script(data, context);
      }
    }
    const app = await cluster.serve('desk', [Derived]);
    const calls = ['inherited', 'added', 'added'].map((name) => ask(app.client, name));
    await roundTrip(app.client, app);
    stall.open();
    await Promise.all(calls);
    expect(stall.peak).toBe(1);
  });

  it('gives an instance one mailbox, however often it is assigned', async () => {
    @Actor({ concurrency: 1 })
    class Guarded extends IdTable {}
    const { app, hub } = await cluster.serve('books');
    const ledger = new Guarded();
    for (const _ of range(2)) app.get(ActorHostManager).assignActor(ledger);
    await Promise.all(range(10).map(() => hub.request(order(1))));
    expect(ledger.total).toBe(10);
  });

  it.each([1, 2])('runs %i at a time over all handlers and senders', async (concurrency) => {
    const { app, stall, client } = await deskWith(concurrency);
    const calls = [ask(client, 'ask', 0), tell(client, 'tell', 1), client.request(order(2))];
    await roundTrip(client, app);
    calls.push(app.hub.request(order(3)));
    await roundTrip(app.client, app);
    expect(stall.started).toEqual(range(concurrency));
    stall.open();
    await Promise.all(calls);
    expect(stall.started).toEqual(range(4));
    expect(stall.peak).toBe(concurrency);
  });

  it.each(['a controller', 'an assigned actor'])(
    'keeps the state of %s safe across awaits, in inherited handlers too',
    async (kind) => {
      @Controller()
      @Actor({ concurrency: 1 })
      class SafeLedger extends IdTable {}
      const { app, hub } = await cluster.serve('bank', kind === 'a controller' ? [SafeLedger] : []);
      const ledger = kind === 'a controller' ? app.get(SafeLedger) : new SafeLedger();
      if (kind !== 'a controller') app.get(ActorHostManager).assignActor(ledger);
      const messages = range(50).flatMap(() => [order(3), create(Charge, { id: 1 })]);
      await Promise.all(messages.map((message) => hub.request(message)));
      expect(ledger.total).toBe(100);
    },
  );

  it('gives each assigned instance a mailbox of its own', async () => {
    const stall = new Stall();
    @Actor({ concurrency: 1 })
    class Clerk {
      @MessageHandler(Order)
      take({ id }: Order, context: KinoContext) {
        return stall.script(id, context);
      }
    }
    const shop = await cluster.serve('shop');
    for (const _ of range(2)) shop.app.get(ActorHostManager).assignActor(new Clerk());
    for (const id of range(4)) await shop.hub.sendOneWay(order(id));
    await roundTrip(shop.client, shop);
    expect(stall.started).toEqual([0, 1]);
  });

  it('counts what waits in the mailbox against its channel', async () => {
    const { app, client } = await deskWith(1);
    for (const id of range(5)) void ask(client, 'ask', id);
    await roundTrip(client, app);
    expect(app.server.stats().inbox.messages).toBe(3);
    expect(client.stats().outbox.waiting).toBe(2);
  });

  it('goes on after a failure, and skips a request that was cancelled while it waited', async () => {
    const failing = new Stall((id) => (id ? id : Promise.reject(new RpcException('no'))));
    const { app, stall, client } = await deskWith(1, failing);
    const abort = new AbortController();
    const first = ask(client, 'ask', 0);
    const cancelled = ask(client.with({ signal: abort.signal }), 'ask', 1);
    const last = ask(client, 'ask', 2);
    await roundTrip(client, app);
    abort.abort();
    await roundTrip(client, app);
    stall.open();
    expect(await failureOf(first)).toMatchObject({ message: 'no' });
    expect((await failureOf(cancelled)).code).toBe('CANCELLED');
    expect(await last).toBe(2);
    expect(stall.started).toEqual([0, 2]);
  });

  it('empties the mailbox before its app shuts down', async () => {
    const { app, stall, client } = await deskWith(1);
    const calls = range(3).map((id) => ask(client, 'ask', id));
    await roundTrip(client, app);
    const closing = app.close();
    await until(() => !isKnown(client, 'ask'));
    stall.open();
    expect(await Promise.all(calls)).toEqual(['done', 'done', 'done']);
    await closing;
  });
});

it.each([{}, { concurrency: 0 }, { concurrency: 1.5 }])('@Actor refuses %j', (options) => {
  expect(() => Actor(options as never)).toThrow('concurrency');
});
