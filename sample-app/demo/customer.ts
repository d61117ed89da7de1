import { HttpStatus } from '@nestjs/common';
import type { Declined, Item, OutOfStock, PlaceOrder, Receipt } from '../messages.js';

const ITEMS: Item[] = [
  { product: 'beans', quantity: 2 },
  { product: 'kettle', quantity: 1 },
  { product: 'espresso-machine', quantity: 1 },
  { product: 'kettle', quantity: 3 },
  { product: 'beans', quantity: 5 },
  { product: 'kettle', quantity: 0 },
];

/** Places a few orders over HTTP, and prints how each ended and which way it went. */
export async function placeOrders(gatewayUrl: string, items = ITEMS): Promise<void> {
  const outcomes: string[] = [];
  for (const item of items) {
    const response = await fetch(`${gatewayUrl}/orders`, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify(orderOf(item)),
    });
    outcomes.push(`${item.quantity} x ${item.product}: ${await describe(response)}`);
  }
  console.log(`\n${outcomes.join('\n')}\n`);
}

export function curlLines(gatewayUrl: string): string[] {
  const body = JSON.stringify(orderOf({ product: 'beans', quantity: 2 }));
  return [
    `curl -N ${gatewayUrl}/orders/feed`,
    `curl ${gatewayUrl}/orders -H 'content-type: application/json' -d '${body}'`,
  ];
}

function orderOf(item: Item): PlaceOrder {
  return { card: '4242424242424242', address: '1 Main Street', item };
}

async function describe(response: Response): Promise<string> {
  switch (response.status) {
    case HttpStatus.CREATED: {
      const { totalCents, path } = (await response.json()) as Receipt;
      return `shipped, $${(totalCents / 100).toFixed(2)}\n    ${roundTrip(path)}`;
    }
    case HttpStatus.CONFLICT: {
      const { left, path } = (await response.json()) as OutOfStock;
      return `out of stock, ${left} left\n    ${roundTrip(path)}`;
    }
    case HttpStatus.PAYMENT_REQUIRED: {
      const { reason, path } = (await response.json()) as Declined;
      return `declined, ${reason}\n    ${roundTrip(path)}`;
    }
    case HttpStatus.BAD_REQUEST: {
      const { message } = (await response.json()) as { message: string[] };
      return `refused by the gateway, ${message.join(', ')}`;
    }
    default:
      throw new Error(`The gateway answered ${response.status}: ${await response.text()}`);
  }
}

/** The last node of a path answers the first directly. */
function roundTrip(path: string[]): string {
  return [...path, path[0]].join(' -> ');
}
