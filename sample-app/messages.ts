// What the services say to each other, and all that they need to know of each other.
//
//   gateway --PlaceOrder--> orders --ReserveStock--> stock --ChargeCard--> payments --ShipOrder--> shipping
//    ^  ^  ^                                           |                      |                       |
//    |  |  +----------------OutOfStock-----------------+                      |                       |
//    |  +-------------------Declined------------------------------------------+                       |
//    +----------------------Receipt-------------------------------------------------------------------+
//
// `path` lists the nodes that an order has passed, so that the demo can print it.
import { Type } from 'class-transformer';
import {
  IsCreditCard,
  IsIn,
  IsInt,
  IsNotEmpty,
  IsObject,
  IsPositive,
  IsString,
  IsUUID,
  ValidateNested,
} from 'class-validator';
import { KinoMessage } from 'nestjs-kino';
import { PRICES, type Product } from './catalogue.js';

export class Item {
  @IsIn(Object.keys(PRICES)) product!: Product;
  @IsInt() @IsPositive() quantity!: number;
}

@KinoMessage('orders.place')
export class PlaceOrder {
  @IsCreditCard() card!: string;
  @IsString() @IsNotEmpty() address!: string;
  @IsObject() @ValidateNested() @Type(() => Item) item!: Item;
}

/** What the steps of the flow pass on to each other. */
class PricedOrder extends PlaceOrder {
  @IsUUID() orderId!: string;
  @IsInt() @IsPositive() totalCents!: number;
  path!: string[];
}

@KinoMessage('stock.reserve')
export class ReserveStock extends PricedOrder {}

/** Undoes `ReserveStock`. It travels with the flow, and is sent only if a later step fails. */
@KinoMessage('stock.release')
export class ReleaseStock {
  item!: Item;
}

@KinoMessage('stock.out')
export class OutOfStock {
  left!: number;
  path!: string[];
}

@KinoMessage('payments.charge')
export class ChargeCard extends PricedOrder {}

@KinoMessage('payments.declined')
export class Declined {
  orderId!: string;
  reason!: string;
  path!: string[];
}

@KinoMessage('shipping.ship')
export class ShipOrder {
  @IsUUID() orderId!: string;
  item!: Item;
  @IsNotEmpty() address!: string;
  totalCents!: number;
  path!: string[];
}

@KinoMessage('shipping.receipt')
export class Receipt {
  orderId!: string;
  totalCents!: number;
  shippedAt!: Date;
  path!: string[];
}

/** An event: any service may listen, and shipping need not know which do. */
@KinoMessage('shipping.shipped')
export class OrderShipped {
  @IsUUID() orderId!: string;
  item!: Item;
}

/** Also an event. The gateway shows it in its feed. */
@KinoMessage('payments.cancelled')
export class OrderCancelled {
  @IsUUID() orderId!: string;
  item!: Item;
}
