import { Body, Controller, Get, HttpException, HttpStatus, Post } from '@nestjs/common';
import { ClientKino } from 'nestjs-kino';
import type { Observable } from 'rxjs';
import { Declined, PlaceOrder, Receipt } from '../messages.js';

@Controller()
export class GatewayController {
  constructor(private readonly client: ClientKino) {}

  /** A typed flow. Whichever service produces an expected message answers this call directly. */
  @Post('orders')
  async place(@Body() order: PlaceOrder): Promise<Receipt> {
    const outcome = await this.client.request(order, { expect: [Receipt, Declined] });
    if (outcome instanceof Declined) throw new HttpException(outcome, HttpStatus.PAYMENT_REQUIRED);
    return outcome;
  }

  /** One of Nest's own patterns, sent as on any other transport. */
  @Get('prices')
  prices(): Observable<Record<string, number>> {
    return this.client.send('orders.prices', {});
  }
}
