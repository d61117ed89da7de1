import { Controller } from '@nestjs/common';
import { ActorResult, create, MessageHandler, ServerKino } from 'nestjs-kino';
import { OrderShipped, Receipt, ShipOrder } from '../messages.js';

@Controller()
export class ShippingController {
  constructor(private readonly server: ServerKino) {}

  /** Two outputs: the receipt goes straight to the gateway, and the event to whoever listens. */
  @MessageHandler(ShipOrder)
  ship(order: ShipOrder): ActorResult {
    const { orderId, item, totalCents } = order;
    const path = [...order.path, this.server.nodeId];
    return ActorResult.of(
      create(Receipt, { orderId, totalCents, shippedAt: new Date(), path }),
      ActorResult.emit(create(OrderShipped, { orderId, item })),
    );
  }
}
