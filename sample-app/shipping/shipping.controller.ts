import { PGlite } from '@electric-sql/pglite';
import { Controller } from '@nestjs/common';
import { create, MessageHandler, ServerKino } from 'nestjs-kino';
import { DurableHub } from 'nestjs-kino/postgres';
import { OrderShipped, Receipt, ShipOrder } from '../messages.js';

@Controller()
export class ShippingController {
  constructor(
    private readonly server: ServerKino,
    private readonly database: PGlite,
    private readonly durable: DurableHub,
  ) {}

  /** The event commits with the shipment, and the receipt goes straight to the gateway. */
  @MessageHandler(ShipOrder)
  async ship(order: ShipOrder): Promise<Receipt> {
    const { orderId, item, address, totalCents } = order;
    await this.database.transaction(async (transaction) => {
      await transaction.query('insert into shipments values ($1, $2)', [orderId, address]);
      await this.durable.emit(create(OrderShipped, { orderId, item }), {
        transaction,
        key: orderId,
      });
    });
    const path = [...order.path, this.server.nodeId];
    return create(Receipt, { orderId, totalCents, shippedAt: new Date(), path });
  }
}
