import { randomUUID } from 'node:crypto';
import { Controller, Logger } from '@nestjs/common';
import { Ctx, MessagePattern } from '@nestjs/microservices';
import { create, KinoContext, MessageHandler, ServerKino } from 'nestjs-kino';
import { PRICES } from '../catalogue.js';
import { ChargeCard, OrderShipped, PlaceOrder } from '../messages.js';

@Controller()
export class OrdersController {
  private readonly logger = new Logger(OrdersController.name);

  constructor(private readonly server: ServerKino) {}

  /** The message that a handler returns is the flow's next step. Orders does not wait for it. */
  @MessageHandler(PlaceOrder)
  place({ card, address, lines }: PlaceOrder, @Ctx() context: KinoContext): ChargeCard {
    const totalCents = lines.reduce((sum, line) => sum + PRICES[line.product] * line.quantity, 0);
    const path = [context.sender.id, this.server.nodeId];
    return create(ChargeCard, { orderId: randomUUID(), card, address, totalCents, path });
  }

  @MessageHandler(OrderShipped)
  shipped({ orderId }: OrderShipped): void {
    this.logger.log(`Order ${orderId} is on its way`);
  }

  @MessagePattern('orders.prices')
  prices(): typeof PRICES {
    return PRICES;
  }
}
