import { Controller } from '@nestjs/common';
import { create, MessageHandler, ServerKino } from 'nestjs-kino';
import { ChargeCard, Declined, ShipOrder } from '../messages.js';

const CARD_LIMIT_CENTS = 50_000;

/** Runs in two processes. They have one service name, so they are replicas and share the work. */
@Controller()
export class PaymentsController {
  constructor(private readonly server: ServerKino) {}

  /** The flow branches here: the caller expects `Declined`, and `ShipOrder` travels on. */
  @MessageHandler(ChargeCard)
  charge(charge: ChargeCard): ShipOrder | Declined {
    const { orderId, address, totalCents } = charge;
    const path = [...charge.path, this.server.nodeId];
    if (totalCents > CARD_LIMIT_CENTS) {
      return create(Declined, { orderId, reason: "over the card's limit", path });
    }
    return create(ShipOrder, { orderId, address, totalCents, path });
  }
}
