import { randomUUID } from 'node:crypto';
import { Controller, Logger } from '@nestjs/common';
import { Ctx, MessagePattern } from '@nestjs/microservices';
import { ActorResult, create, KinoContext, MessageHandler, ServerKino } from 'nestjs-kino';
import { PRICES } from '../catalogue.js';
import { OrderShipped, PlaceOrder, ReserveStock } from '../messages.js';

@Controller()
export class OrdersController {
  private readonly logger = new Logger(OrdersController.name);

  constructor(private readonly server: ServerKino) {}

  /** The message that a handler returns is the flow's next step. Orders does not wait for it. */
  @MessageHandler(PlaceOrder)
  place(order: PlaceOrder, @Ctx() context: KinoContext): ActorResult {
    const { product, quantity } = order.item;
    const totalCents = PRICES[product] * quantity;
    const path = [context.sender.id, this.server.nodeId];
    const reserve = create(ReserveStock, { ...order, orderId: randomUUID(), totalCents, path });
    // The key leads every order of a product to the replica that keeps its stock.
    return ActorResult.to(reserve, { key: product });
  }

  @MessageHandler(OrderShipped, { eventsOnly: true })
  shipped({ orderId }: OrderShipped): void {
    this.logger.log(`Order ${orderId} is on its way`);
  }

  @MessagePattern('orders.prices')
  prices(): typeof PRICES {
    return PRICES;
  }
}
