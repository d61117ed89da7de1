import { placeOrders } from './customer.js';
import type { Shop } from './shop.js';

/** Kills the notifications service, places orders that it misses, and shows it catching up. */
export async function showOutage(shop: Shop, gatewayUrl: string): Promise<void> {
  await shop.notifications.printed(/5 x beans/);
  await shop.notifications.kill();
  console.log('\nKilled notifications with SIGKILL. It misses these orders:');
  const quantities = [3, 4];
  await placeOrders(
    gatewayUrl,
    quantities.map((quantity) => ({ product: 'beans', quantity })),
  );
  console.log('Starting notifications again. Shipping has kept its events.\n');
  await shop.startNotifications();
  for (const quantity of quantities)
    await shop.notifications.printed(new RegExp(`${quantity} x beans`));
  console.log('\nNotifications has caught up.\n');
}
