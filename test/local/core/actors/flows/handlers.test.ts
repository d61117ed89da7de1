import { Controller, Inject, Injectable, Scope, SetMetadata } from '@nestjs/common';
import { UseFilters, UseGuards, UseInterceptors } from '@nestjs/common';
import type { CallHandler, ExecutionContext, Type } from '@nestjs/common';
import { Reflector } from '@nestjs/core';
import { CONTEXT, Ctx, Payload, type RequestContext } from '@nestjs/microservices';
import { ActorResult, create, KinoContext, KinoMessage, MessageHandler } from 'nestjs-kino';
import { MessageHub } from 'nestjs-kino';
import { map, of, throwError } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { closeLater } from '../../../../support/closing.js';
import { startApp } from '../../../../support/cluster.js';
import { answering, handling } from '../../../../support/handlers.js';
import { outcomeOf } from '../../../../support/replies.js';
import { failureOf, until } from '../../../../support/waiting.js';
import { ChargeCard, Declined, PlaceOrder, Receipt, ShipOrder } from './shop.js';

const start = async (...controllers: Type[]) => closeLater(await startApp({ controllers }));

describe('@MessageHandler', () => {
  it('fills in the message with or without parameter decorators', async () => {
    @Controller()
    class Orders {
      @MessageHandler(PlaceOrder)
      bare(order: PlaceOrder) {
        return [order instanceof PlaceOrder];
      }

      @MessageHandler(ChargeCard)
      withContext(charge: ChargeCard, @Ctx() context: KinoContext) {
        return [charge instanceof ChargeCard, context.getPattern()];
      }

      @MessageHandler(ShipOrder)
      decorated(@Payload() ship: ShipOrder, @Payload('orderId') orderId: string) {
        return [ship instanceof ShipOrder, orderId];
      }

      @MessageHandler(Receipt)
      withDefault(receipt: Receipt, greeting = 'hello') {
        return [receipt instanceof Receipt, greeting === 'hello'];
      }
    }
    const { hub } = await start(Orders);
    expect(await hub.request(new PlaceOrder())).toEqual([true]);
    expect(await hub.request(new ChargeCard())).toEqual([true, 'payments.charge']);
    expect(await hub.request(new ShipOrder())).toEqual([true, 'order-1']);
    expect(await hub.request(new Receipt())).toEqual([true, true]);
  });

  it('keeps the decorators above it and below it', async () => {
    @Injectable()
    class RolesGuard {
      constructor(readonly reflector: Reflector) {}

      canActivate(context: ExecutionContext) {
        const role = context.switchToRpc().getContext<KinoContext>().getMetadata()?.role;
        return this.reflector.get('role', context.getHandler()) === role;
      }
    }
    @Controller()
    class Orders {
      @UseGuards(RolesGuard)
      @MessageHandler(PlaceOrder)
      @SetMetadata('role', 'buyer')
      place(_message: PlaceOrder) {
        return 'placed';
      }

      @SetMetadata('role', 'buyer')
      @MessageHandler(ChargeCard)
      @UseGuards(RolesGuard)
      charge(_message: ChargeCard) {
        return 'placed';
      }
    }
    const { hub } = await start(Orders);
    for (const message of [new PlaceOrder(), new ChargeCard()]) {
      expect(await hub.request(message, { metadata: { role: 'buyer' } })).toBe('placed');
      expect(await failureOf(hub.request(message))).toMatchObject({
        code: 'HANDLER_FAILED',
        details: { status: 'error', message: 'Forbidden resource' },
      });
    }
  });

  it('lets interceptors and filters shape the steps of a flow', async () => {
    const replacing = {
      intercept: (_: unknown, next: CallHandler) => next.handle().pipe(map(() => new ChargeCard())),
    };
    @Controller()
    class Orders {
      @MessageHandler(PlaceOrder)
      @UseInterceptors(replacing)
      place(_message: PlaceOrder) {}

      @MessageHandler(ChargeCard)
      @UseFilters({ catch: () => of(new Declined()) })
      charge(_message: ChargeCard) {
        throw new Error('no funds');
      }

      @MessageHandler(ShipOrder)
      @UseFilters({ catch: (error: Error) => throwError(() => ({ reason: error.message })) })
      ship(_message: ShipOrder) {
        throw new Error('no van');
      }
    }
    const { hub } = await start(Orders);
    expect(await hub.request(new PlaceOrder(), { expect: Declined })).toStrictEqual(new Declined());
    expect((await failureOf(hub.request(new ShipOrder()))).details).toEqual({ reason: 'no van' });
  });

  it('works in a request-scoped controller, which can make requests of its own', async () => {
    @Controller({ scope: Scope.REQUEST })
    class Orders {
      constructor(
        @Inject(CONTEXT) readonly request: RequestContext,
        readonly hub: MessageHub,
      ) {}

      @MessageHandler(PlaceOrder)
      async place(order: PlaceOrder) {
        const charged = await this.hub.request(new ChargeCard());
        return [order instanceof PlaceOrder, this.request.getData().orderId, charged];
      }
    }
    const { hub } = await start(
      Orders,
      handling(ChargeCard, () => 'charged'),
    );
    for (const orderId of ['a', 'b']) {
      expect(await hub.request(create(PlaceOrder, { orderId }))).toEqual([
        true,
        orderId,
        'charged',
      ]);
    }
  });

  it('works in a controller that inherits it, and can be called as a method', async () => {
    class Base {
      name = 'base';

      @MessageHandler(PlaceOrder)
      place({ orderId }: PlaceOrder) {
        return `${this.name} ${orderId}`;
      }
    }
    @Controller()
    class Orders extends Base {
      override name = 'orders';
    }
    expect(await (await start(Orders)).hub.request(new PlaceOrder())).toBe('orders order-1');
    expect(new Orders().place(new PlaceOrder())).toBe('orders order-1');
  });

  it('lets a pattern handler start a flow with an ActorResult', async () => {
    const shipped: unknown[] = [];
    const { client } = await start(
      answering('order', () => ActorResult.of(new ShipOrder())),
      handling(ShipOrder, (message) => void shipped.push(message)),
    );
    expect(await outcomeOf(client.send('order', {}))).toEqual({ values: [] });
    await until(() => shipped.length > 0);
    expect(shipped).toStrictEqual([new ShipOrder()]);
  });

  it('starts an app whose controller has no handlers', async () => {
    @Controller()
    class Idle {}
    expect((await start(Idle)).client.nodes()).toMatchObject([{ routes: [] }]);
  });

  it('refuses a parameter of another message class that has the same fields', () => {
    expect(() => {
      class Orders {
        @MessageHandler(PlaceOrder)
        place(_message: ChargeCard) {}
      }
      return Orders;
    }).toThrow(/Orders\.place.*PlaceOrder.*ChargeCard/);
  });

  it('refuses two message classes on one method', () => {
    expect(() => {
      class Orders {
        @MessageHandler(PlaceOrder)
        @MessageHandler(ChargeCard)
        place(_message: object) {}
      }
      return Orders;
    }).toThrow('Orders.place has two handler decorators');
  });

  it('refuses an unknown option, and a bad value, by name', () => {
    expect(() => MessageHandler(PlaceOrder, { locale: true } as never)).toThrow('"locale"');
    expect(() => MessageHandler(PlaceOrder, { local: 'yes' } as never)).toThrow('local');
  });
});

describe('message classes', () => {
  class Undecorated {}
  class Subclass extends PlaceOrder {}

  it('are built by create with their defaults and methods', () => {
    @KinoMessage('math.price')
    class Price {
      cents!: number;
      currency? = 'EUR';

      format() {
        return `${this.cents / 100} ${this.currency}`;
      }
    }
    expect(create(Price, { cents: 250 }).format()).toBe('2.5 EUR');
  });

  it.each([
    ['an empty identity', () => KinoMessage(''), 'identity'],
    ['an empty version', () => KinoMessage('a', { version: '' }), 'version'],
    ['a version that is not a number', () => KinoMessage('a', { version: NaN }), 'version'],
    ['an unknown option', () => KinoMessage('a', { v: 1 } as never), '"v"'],
    ['a handler of an undecorated class', () => MessageHandler(Undecorated), '@KinoMessage'],
  ])('refuse %s', (_, declare, text) => {
    expect(declare).toThrow(text);
  });

  it.each([
    ['a plain object', { orderId: 'order-1' }],
    ['an undecorated class', new Undecorated()],
    ['an undecorated subclass', new Subclass()],
    ['a class in place of an instance', PlaceOrder],
    ['null', null as never],
  ])('are needed: %s is refused, with the remedy', async (_, value) => {
    const { hub, client } = await start(handling(PlaceOrder, () => 'placed'));
    const calls = [hub.request, hub.sendOneWay, hub.emit, hub.broadcast].map((m) => m.bind(hub));
    for (const call of [...calls, client.request.bind(client), client.sendOneWay.bind(client)]) {
      expect(await failureOf(call(value))).toMatchObject({
        code: 'BAD_MESSAGE',
        message: expect.stringContaining('@KinoMessage'),
      });
    }
    expect(await hub.request(new PlaceOrder())).toBe('placed');
  });

  it('are needed in expect, before anything is sent', async () => {
    let runs = 0;
    const { hub } = await start(handling(PlaceOrder, () => ++runs));
    const expecting = (type: never) => hub.request(new PlaceOrder(), { expect: type });
    await expect(expecting(Undecorated as never)).rejects.toThrow('Undecorated');
    await expect(expecting([] as never)).rejects.toThrow('"expect"');
    expect(await hub.request(new PlaceOrder())).toBe(1);
  });
});
