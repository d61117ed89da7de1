import { Pool } from 'pg';
import { expect, it } from 'vitest';
import { PostgresServer } from '../../bench/support/postgres-server.js';
import { DurableHub, DurableModule } from 'nestjs-kino/postgres';
import { closeLater } from '../support/closing.js';
import { drained, ear, POSTGRES_URL, recorded, useDurable } from '../support/durable.js';
import { logs } from '../support/logs.js';
import { hears } from '../support/scripted.js';
import { until } from '../support/waiting.js';

const world = useDurable();

it('starts while its database is down, and works when that is back', async () => {
  world.expectsOutage = true;
  const postgres = closeLater(await PostgresServer.create());
  await postgres.crash();
  const mail = ear();
  await world.listener('mail', [hears('news', mail.script, { durable: true })]);
  const imports = [
    DurableModule.forRootAsync({ useFactory: () => ({ connectionString: postgres.url }) }),
  ];
  const orders = await world.cluster.app('orders', { imports });
  const durable = orders.app.get(DurableHub);
  await expect(durable.emit('news', 0)).rejects.toThrow('ECONNREFUSED');
  await until(() => logs.some((line) => line.includes('wait for their database')));
  await postgres.start();
  await recorded(durable, 1);
  await durable.emit('news', 1);
  await drained(durable);
  expect(mail.heard).toEqual([1]);
  await orders.close();
}, 120_000);

it('refuses to start on a database that does not exist', async () => {
  const durable = { connectionString: `${POSTGRES_URL}_absent` };
  await expect(world.producer({ durable })).rejects.toThrow(
    /cannot start.*"postgres_absent" does not exist/,
  );
});

it('does not wait for a second connection inside a transaction, after it started without its database', async () => {
  world.expectsOutage = true;
  await (await world.producer()).close();
  const pool = new Pool({ connectionString: POSTGRES_URL, max: 1 });
  const query = pool.query;
  pool.query = (() => Promise.reject(new Error('Connection terminated unexpectedly'))) as any;
  const imports = [DurableModule.forRoot({ pool, schema: world.schema })];
  const orders = await world.cluster.app('orders', { imports });
  const transaction = await pool.connect();
  pool.query = query;
  await transaction.query('begin');
  const id = await orders.app.get(DurableHub).emit('news', 1, { transaction, id: 'a' });
  expect(id).toBe('orders/news/a.0');
  await transaction.query('commit');
  transaction.release();
  expect(await world.rows(`select route from ${world.schema}.messages`)).toEqual([
    { route: 'news' },
  ]);
  await orders.close();
  await pool.end();
});
