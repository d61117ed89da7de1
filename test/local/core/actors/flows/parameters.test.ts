import { Controller } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { Type } from 'class-transformer';
import { create, KinoContext, KinoMessage, MessageHandler } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { closeLater } from '../../../../support/closing.js';
import { startApp } from '../../../../support/cluster.js';

class Line {
  quantity = 1;
}

@KinoMessage('basket')
class Basket {
  @Type(() => Line) line!: Line;
}

@Controller()
class Undecorated {
  @MessageHandler(Basket)
  take(basket: Basket, context: KinoContext) {
    return [basket instanceof Basket, context instanceof KinoContext];
  }
}

@Controller()
class Reordered {
  @MessageHandler(Basket)
  take(@Ctx() context: any, @Payload() basket: Basket) {
    return [basket instanceof Basket, context instanceof KinoContext];
  }
}

@Controller()
class WithField {
  @MessageHandler(Basket)
  take(basket: Basket, @Payload('line') line: Line) {
    return [basket instanceof Basket, line instanceof Line];
  }
}

@Controller()
class WithPipe {
  @MessageHandler(Basket)
  take(basket: Basket, @Payload({ transform: () => 'piped' }) piped: string) {
    return [basket instanceof Basket, piped === 'piped'];
  }
}

it.each([Undecorated, Reordered, WithField, WithPipe])(
  'gives instances to the handler of %o',
  async (controller) => {
    const { hub } = closeLater(await startApp({ controllers: [controller] }));
    expect(await hub.request(create(Basket, { line: new Line() }))).toEqual([true, true]);
  },
);
