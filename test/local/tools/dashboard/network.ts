import { setTimeout as sleep } from 'node:timers/promises';
import type { ClientKino, KinoOptions } from 'nestjs-kino';
import { onTestFinished } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { startApp, startRendezvous, type AppSpec } from '../../../support/cluster.js';
import { answering, hearing } from '../../../support/handlers.js';
import { ask, range, tell } from '../../../support/traffic.js';
import { latch } from '../../../support/waiting.js';

export const PAYLOAD = 'card 4111-1111';

const TICK_MS = 100;

/** A rendezvous and apps on ZeroMQ, which last for one test. */
export async function startNetwork(secret?: string) {
  const rendezvous = closeLater(await startRendezvous({ secret }));
  const serve = async (
    service: string,
    controllers: AppSpec['controllers'] = [],
    more: KinoOptions = {},
  ) => {
    const options = { rendezvous: rendezvous.address, secret, service, gracePeriodMs: 0, ...more };
    return closeLater(await startApp({ controllers, options }));
  };
  return { rendezvous, address: rendezvous.address, serve };
}

type Network = Awaited<ReturnType<typeof startNetwork>>;

/** Sends at a steady rate until the test ends. */
export function keepSending(perSecond: number, send: () => Promise<unknown>): void {
  const startedAt = performance.now();
  let sent = 0;
  const timer = setInterval(() => {
    const due = ((performance.now() - startedAt) * perSecond) / 1000;
    for (; sent < due; sent++) send().catch(() => {});
  }, TICK_MS);
  onTestFinished(() => clearInterval(timer));
}

/** A handler that takes about `ms`, and fails one time in `failEvery`. */
function working(ms: number, failEvery = Infinity) {
  let runs = 0;
  return async () => {
    const run = ++runs;
    await sleep(ms * (1 + (run % 7) / 10));
    if (run % failEvery === 0) throw new Error(`Declined: ${PAYLOAD}`);
    return 'done';
  };
}

/** gateway → orders ×2 → payments ×3, where one charge in ten fails. */
export async function startShop({ serve }: Network) {
  for (const _ of range(3))
    await serve('payments', [answering('payments.charge', working(20, 10))]);
  const orders: ClientKino[] = [];
  for (const _ of range(2)) {
    const controllers = [
      answering('orders.place', working(5)),
      answering('orders.find', working(1)),
    ];
    orders.push((await serve('orders', controllers)).client);
  }
  const gateway = await serve('gateway');
  keepSending(40, () => ask(gateway.client, 'orders.place', PAYLOAD));
  keepSending(80, () => ask(gateway.client, 'orders.find', PAYLOAD));
  for (const client of orders) keepSending(20, () => ask(client, 'payments.charge', PAYLOAD));
  return { gateway, orders };
}

/** A `mailer` with a channel from `sender` blocked, 7 messages behind it, and one dead letter. */
export async function startTrouble({ serve }: Network, sender: ClientKino) {
  const { open, opened } = latch();
  await serve('mailer', [
    hearing('mail.send', () => opened, { threshold: { messages: 5 } }),
    hearing('mail.bounce', working(0, 1)),
  ]);
  onTestFinished(open);
  await tell(sender, 'mail.bounce', PAYLOAD);
  for (const _ of range(12)) tell(sender, 'mail.send', PAYLOAD).catch(() => {});
  return { unblock: open };
}

const TIERS = [
  'web-gateway mobile-gateway partner-api admin scheduler',
  'checkout cart catalogue search accounts orders returns reviews support reporting',
  'pricing inventory payments promotions profiles sessions shipping recommendations tax fraud media loyalty',
  'ledger warehouse carriers currency identity indexer invoices notifications ranking geocoder consent thumbnails',
  'audit sms push archive bank-link labels exports features translations webhooks',
].map((tier) => tier.split(' '));

/** 49 services in five tiers, each called from the tier before. */
export async function startEnterprise({ serve }: Network) {
  const clients = new Map<string, ClientKino>();
  for (const [index, name] of TIERS.flat().entries()) {
    const handler = answering(
      `${name}.get`,
      working(1 + (index % 9), name === 'fraud' ? 4 : Infinity),
    );
    for (const _ of range(index % 8 ? 1 : 2))
      clients.set(name, (await serve(name, [handler])).client);
  }
  for (const [depth, callers] of TIERS.slice(0, -1).entries()) {
    const tier = TIERS[depth + 1]!;
    for (const [index, name] of tier.entries()) {
      const nearest = Math.floor((index * callers.length) / tier.length);
      for (const offset of index % 2 ? [0] : [0, 2]) {
        const caller = clients.get(callers[(nearest + offset) % callers.length]!)!;
        keepSending(index % 5 || offset ? 2 + (index % 4) : 40 / (depth + 1), () =>
          ask(caller, `${name}.get`),
        );
      }
    }
  }
  return clients;
}
