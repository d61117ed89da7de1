import { Body, Controller, Get, HttpException, HttpStatus, Post, Sse } from '@nestjs/common';
import type { MessageEvent } from '@nestjs/common';
import { ClientKino, MessageHub } from 'nestjs-kino';
import { map, merge, type Observable } from 'rxjs';
import {
  Declined,
  OrderCancelled,
  OrderShipped,
  OutOfStock,
  PlaceOrder,
  Receipt,
} from '../messages.js';

@Controller()
export class GatewayController {
  constructor(
    private readonly client: ClientKino,
    private readonly hub: MessageHub,
  ) {}

  /** A typed flow. Whichever service produces an expected message answers this call directly. */
  @Post('orders')
  async place(@Body() order: PlaceOrder): Promise<Receipt> {
    const outcome = await this.client.request(order, { expect: [Receipt, OutOfStock, Declined] });
    if (outcome instanceof OutOfStock) throw new HttpException(outcome, HttpStatus.CONFLICT);
    if (outcome instanceof Declined) throw new HttpException(outcome, HttpStatus.PAYMENT_REQUIRED);
    return outcome;
  }

  /** Server-sent events. Services send theirs to the gateway only while somebody watches. */
  @Sse('orders/feed')
  feed(): Observable<MessageEvent> {
    return merge(
      this.hub.observe(OrderShipped).pipe(map((data) => ({ type: 'shipped', data }))),
      this.hub.observe(OrderCancelled).pipe(map((data) => ({ type: 'cancelled', data }))),
    );
  }

  /** One of Nest's own patterns, sent as on any other transport. */
  @Get('prices')
  prices(): Observable<Record<string, number>> {
    return this.client.send('orders.prices', {});
  }
}
