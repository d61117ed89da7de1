import { Controller } from '@nestjs/common';
import { ActorResult, create, MessageHandler, ServerKino } from 'nestjs-kino';
import type { Product } from '../catalogue.js';
import { ChargeCard, OutOfStock, ReleaseStock, ReserveStock } from '../messages.js';

/**
 * Runs in two processes. Its messages have their product as their key, so one replica gets all
 * those of a product, one at a time. Keys move when replicas come and go: a real shop would keep
 * the counts in a database too.
 */
@Controller()
export class StockController {
  private readonly shelf: Record<Product, number> = {
    beans: 100,
    kettle: 3,
    'espresso-machine': 1,
  };

  constructor(private readonly server: ServerKino) {}

  @MessageHandler(ReserveStock)
  reserve(order: ReserveStock): ActorResult | OutOfStock {
    const { product, quantity } = order.item;
    const path = [...order.path, this.server.nodeId];
    const left = this.shelf[product];
    if (quantity > left) return create(OutOfStock, { left, path });
    this.shelf[product] -= quantity;
    return ActorResult.of(
      create(ChargeCard, { ...order, path }),
      ActorResult.undo(create(ReleaseStock, { item: order.item }), { key: product }),
    );
  }

  @MessageHandler(ReleaseStock)
  putBack({ item }: ReleaseStock): void {
    this.shelf[item.product] += item.quantity;
  }
}
