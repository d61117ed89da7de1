// What the services say to each other, and all that they need to know of each other.
//
//   gateway --PlaceOrder--> orders --ChargeCard--> payments --ShipOrder--> shipping
//    ^   ^                                            |                       |
//    |   +------------------Declined------------------+                       |
//    +----------------------Receipt-------------------------------------------+
//
// `path` lists the nodes that an order has passed, so that the demo can print it.
import { Type } from 'class-transformer';
import {
  ArrayNotEmpty,
  IsCreditCard,
  IsIn,
  IsInt,
  IsNotEmpty,
  IsPositive,
  IsString,
  IsUUID,
  ValidateNested,
} from 'class-validator';
import { KinoMessage } from 'nestjs-kino';
import { PRICES, type Product } from './catalogue.js';

export class Line {
  @IsIn(Object.keys(PRICES)) product!: Product;
  @IsInt() @IsPositive() quantity!: number;
}

@KinoMessage('orders.place')
export class PlaceOrder {
  @IsCreditCard() card!: string;
  @IsString() @IsNotEmpty() address!: string;
  @ArrayNotEmpty() @ValidateNested() @Type(() => Line) lines!: Line[];
}

@KinoMessage('payments.charge')
export class ChargeCard {
  @IsUUID() orderId!: string;
  @IsCreditCard() card!: string;
  @IsInt() @IsPositive() totalCents!: number;
  address!: string;
  path!: string[];
}

@KinoMessage('payments.declined')
export class Declined {
  orderId!: string;
  reason!: string;
  path!: string[];
}

@KinoMessage('shipping.ship')
export class ShipOrder {
  @IsUUID() orderId!: string;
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
}
