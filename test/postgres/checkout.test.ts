import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { ClientKino } from 'nestjs-kino';
import { Pool } from 'pg';
import { firstValueFrom, retry } from 'rxjs';
import ts from 'typescript';
import { expect, it, onTestFinished } from 'vitest';
import { PostgresServer } from '../../bench/support/postgres-server.js';
import { openDatabase } from '../../lib/features/durable/database.js';
import { Reports } from '../../lib/features/durable/reports.js';
import { closeLater } from '../support/closing.js';
import { Child, startRendezvousProcess } from '../support/processes.js';
import { until } from '../support/waiting.js';

const root = fileURLToPath(new URL('../..', import.meta.url));
const page = readFileSync(`${root}/docs/checkout.md`, 'utf8');
const block = (language) => new RegExp('```' + language + '\n(.*?)```', 's').exec(page)![1]!;

/** The page's program, whose transactions kill their process once for each step of each order. */
function writeProgram(folder) {
  const saboteur = `${root}/build/fixtures/commit-saboteur.js`;
  const code = block('ts').replace(
    /const pool = .*/,
    (line) => `${line} (await import('${saboteur}')).sabotage(pool, '${folder}/kills');`,
  );
  const { outputText } = ts.transpileModule(code, {
    compilerOptions: {
      module: ts.ModuleKind.ES2022,
      target: ts.ScriptTarget.ES2023,
      experimentalDecorators: true,
      emitDecoratorMetadata: true,
    },
  });
  mkdirSync(`${folder}/kills`);
  writeFileSync(`${folder}/checkout.mjs`, outputText);
  return `${folder}/checkout.mjs`;
}

it('runs the checkout of the docs through a kill -9 before and after each commit, and after each charge', async () => {
  const folder = mkdtempSync(`${root}/build/checkout-`);
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const program = writeProgram(folder);
  const postgres = closeLater(await PostgresServer.create());
  const pool = new Pool({ connectionString: postgres.url });
  onTestFinished(() => pool.end());
  await pool.query(block('sql'));

  const children = {};
  const charges = new Map();
  const provider = createServer(async (request, response) => {
    const order: any = await json(request).catch(() => undefined);
    if (!order) return;
    const key = request.headers['idempotency-key'];
    const isNew = !charges.has(key);
    if (isNew) charges.set(key, order);
    if (isNew && order.id.startsWith('charged')) await children['payments'].stop('SIGKILL');
    response.writeHead(order.card === 'good' ? 201 : 402).end();
  });
  await once(provider.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void provider.close());

  const { address } = await startRendezvousProcess();
  const env = {
    DATABASE_URL: postgres.url,
    KINO_RENDEZVOUS: address,
    CARD_API: `http://127.0.0.1:${(provider.address() as AddressInfo).port}`,
  };
  const crashes: string[] = [];
  let isOver = false;
  onTestFinished(() => void (isOver = true));
  async function supervise(service) {
    const child = (children[service] = new Child(program, [service], env));
    const { signal } = await child.exited;
    if (signal !== 'SIGKILL') crashes.push(child.stderr.join('\n'));
    else if (!isOver) await supervise(service);
  }
  for (const service of ['orders', 'stock', 'payments']) void supervise(service);

  const client = closeLater(new ClientKino({ rendezvous: address }));
  const cases = [
    { name: 'sold', product: 'lamp', card: 'good', status: 'paid' },
    { name: 'declined', product: 'lamp', card: 'bad', status: 'failed' },
    { name: 'missing', product: 'piano', card: 'good', status: 'failed' },
  ];
  const orders = ['before', 'after', 'charged'].flatMap((moment) =>
    cases.map(({ name, ...order }) => ({ id: `${moment}:${name}`, ...order })),
  );
  for (const order of orders)
    await firstValueFrom(client.send('orders.place', order).pipe(retry({ count: 9, delay: 100 })));

  const rows = async (text) => (await pool.query(text)).rows;
  const isPending = async () => (await rows(`select from orders where status = 'pending'`)).length;
  // An event that comes again after its order has ended must change nothing either.
  const reports = new Reports(
    closeLater(await openDatabase({ connectionString: postgres.url })),
    'kino',
  );
  const hasBacklog = async () => (await reports.backlogs({})).some(({ backlog }) => backlog > 0);
  await until(
    async () => crashes.length > 0 || !((await isPending()) || (await hasBacklog())),
    240_000,
  );
  isOver = true;

  expect(crashes).toEqual([]);
  const statuses = (list) => Object.fromEntries(list.map(({ id, status }) => [id, status]));
  expect(statuses(await rows('select * from orders'))).toEqual(statuses(orders));
  expect(await rows('select on_hand from stock')).toEqual([{ on_hand: 10 - 3 }]);
  expect([...charges.values()].map(({ id }) => id).toSorted()).toEqual(
    orders.flatMap(({ id, product }) => (product === 'lamp' ? id : [])).toSorted(),
  );
  // A sale has four steps, a declined order five, and one for a missing product three.
  const kills = (moment) =>
    readdirSync(`${folder}/kills`).filter((name) => name.startsWith(moment));
  expect([kills('before').length, kills('after').length]).toEqual([12, 12]);
}, 400_000);
