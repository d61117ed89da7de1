import 'reflect-metadata';
import { KinoMessage } from 'nestjs-kino';

class AboutOrder {
  orderId = 'order-1';
}

@KinoMessage('orders.place')
export class PlaceOrder extends AboutOrder {}

@KinoMessage('orders.placed')
export class OrderPlaced extends AboutOrder {}

@KinoMessage('payments.charge')
export class ChargeCard extends AboutOrder {}

@KinoMessage('payments.declined')
export class Declined extends AboutOrder {
  reason = 'no funds';
}

@KinoMessage('shipping.ship')
export class ShipOrder extends AboutOrder {}

@KinoMessage('shipping.receipt')
export class Receipt extends AboutOrder {
  by = 'shipping';
}

@KinoMessage('shipping.receipt', { version: 2 })
export class ReceiptV2 extends AboutOrder {}
