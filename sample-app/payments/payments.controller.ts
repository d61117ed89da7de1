import { Controller } from '@nestjs/common';
import { ActorResult, create, MessageHandler, ServerKino } from 'nestjs-kino';
import { ChargeCard, Declined, OrderCancelled, ShipOrder } from '../messages.js';

const CARD_LIMIT_CENTS = 50_000;

/** Runs in two processes. They have one service name, so they are replicas and share the work. */
@Controller()
export class PaymentsController {
  constructor(private readonly server: ServerKino) {}

  /** The flow branches here: the caller expects `Declined`, and `ShipOrder` travels on. */
  @MessageHandler(ChargeCard)
  charge(charge: ChargeCard): ShipOrder | ActorResult {
    const { orderId, item, address, totalCents } = charge;
    const path = [...charge.path, this.server.nodeId];
    if (totalCents > CARD_LIMIT_CENTS) {
      // A rollback sends the undo messages of the steps before, so stock puts the item back.
      return ActorResult.rollback(
        create(Declined, { orderId, reason: "over the card's limit", path }),
        ActorResult.emit(create(OrderCancelled, { orderId, item })),
      );
    }
    return create(ShipOrder, { orderId, item, address, totalCents, path });
  }
}
