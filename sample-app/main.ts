// Opens the shop, places a few orders and closes it. With --keep-running it stays open until Ctrl-C.
import { curlLines, placeOrders } from './demo/customer.js';
import { watchFeed } from './demo/feed.js';
import { showOutage } from './demo/outage.js';
import { Shop } from './demo/shop.js';

// Each of the shop's processes listens for the end of this one.
process.setMaxListeners(20);

const keepsRunning = process.argv.includes('--keep-running');
const interrupted = new Promise((resolve) => process.on('SIGINT', resolve).on('SIGTERM', resolve));
const shop = new Shop();

async function visit(): Promise<void> {
  const url = await shop.open(keepsRunning ? 3000 : 0);
  await watchFeed(url);
  await placeOrders(url);
  await showOutage(shop, url);
  if (!keepsRunning) return;
  const tools = ['doctor', 'dashboard'].map((tool) => `npx kino ${tool} ${shop.toolFlags}`);
  const lines = [...curlLines(url), ...tools];
  console.log(`The shop is open until you press Ctrl-C. Try:\n\n  ${lines.join('\n  ')}\n`);
  await interrupted;
}

try {
  await Promise.race([visit(), interrupted]);
} finally {
  await shop.close();
}
console.log('Every process has stopped.');
