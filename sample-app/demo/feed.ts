import { once } from 'node:events';
import { get } from 'node:http';
import { createInterface } from 'node:readline';
import type { OrderShipped } from '../messages.js';

/** Resolves when the gateway's feed is open, and prints its events until the gateway ends it. */
export async function watchFeed(gatewayUrl: string): Promise<void> {
  const [response] = await once(get(`${gatewayUrl}/orders/feed`, { agent: false }), 'response');
  const show = (text: string) => console.log(`${'feed'.padEnd(13)} | ${text}`);
  let event = '';
  createInterface(response)
    .on('error', (error) => show(`cut off: ${error.message}`))
    .on('line', (line) => {
      const [, field, value = ''] = /^(\w+): (.*)/.exec(line) ?? [];
      if (field === 'event') event = value;
      if (field === 'data') show(`${event}: ${describe(value)}`);
    });
}

/** Any node can emit an event, and the gateway passes it on unchecked, so it may not be an order. */
function describe(data: string): string {
  try {
    const { item } = JSON.parse(data) as OrderShipped;
    return `${item.quantity} x ${item.product}`;
  } catch {
    return `not an order: ${data}`;
  }
}
