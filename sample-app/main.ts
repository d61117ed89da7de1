// Opens the shop, places a few orders and closes it. With --keep-running it stays open until Ctrl-C.
import { curlLine, placeOrders } from './demo/customer.js';
import { Shop } from './demo/shop.js';

const keepsRunning = process.argv.includes('--keep-running');
const interrupted = new Promise((resolve) => process.on('SIGINT', resolve).on('SIGTERM', resolve));
const shop = new Shop();

async function visit(): Promise<void> {
  const url = await shop.open(keepsRunning ? 3000 : 0);
  await placeOrders(url);
  if (!keepsRunning) return;
  console.log(`The shop is open until you press Ctrl-C. Try:\n\n  ${curlLine(url)}\n`);
  await interrupted;
}

try {
  await Promise.race([visit(), interrupted]);
} finally {
  await shop.close();
}
console.log('Every process has stopped.');
