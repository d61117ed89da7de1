import { Controller, Logger } from '@nestjs/common';
import { MessageHandler } from 'nestjs-kino';
import { OrderShipped } from '../messages.js';

@Controller()
export class NotificationsController {
  private readonly logger = new Logger(NotificationsController.name);

  /** With `durable`, shipping keeps each event until this has finished it. No database is needed here. */
  @MessageHandler(OrderShipped, { durable: true, eventsOnly: true })
  shipped({ item }: OrderShipped): void {
    this.logger.log(`Mailed the customer about ${item.quantity} x ${item.product}`);
  }
}
