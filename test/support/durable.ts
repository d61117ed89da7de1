import { PGlite } from '@electric-sql/pglite';
import type { Type } from '@nestjs/common';
import type { KinoOptions } from 'nestjs-kino';
import { DurableHub, DurableModule, type DurableOptions } from 'nestjs-kino/postgres';
import { Pool } from 'pg';
import { afterAll, afterEach, beforeAll, beforeEach, expect } from 'vitest';
import { useCluster } from './cluster.js';
import { logs } from './logs.js';
import { until } from './waiting.js';

/** Set by `npm run test:postgres`. Without it the tests run on PGlite. */
export const POSTGRES_URL = process.env.TEST_POSTGRES_URL;

let schemas = 0;

/** A network, and a database in which each test has a schema of its own. */
export function useDurable() {
  const cluster = useCluster(POSTGRES_URL ? 'zeromq' : 'memory');
  let pool: Pool | undefined;
  let pglite: PGlite | undefined;
  beforeAll(async () => {
    if (POSTGRES_URL) pool = new Pool({ connectionString: POSTGRES_URL });
    else pglite = await PGlite.create();
  }, 120_000);
  afterAll(() => pool?.end() ?? pglite!.close());
  beforeEach(() => void (world.schema = `test_${process.pid}_${++schemas}`));

  // The module retries a statement that fails, so a fault in one could pass for mere slowness.
  afterEach(() => {
    const failures = logs.filter((line) => line.includes('wait for their database'));
    if (!world.expectsOutage) expect(failures).toEqual([]);
    world.expectsOutage = false;
  });

  const world = {
    expectsOutage: false,
    cluster,
    schema: '',
    /** The pool, or the whole of PGlite. */
    get database() {
      return (pool ?? pglite)!;
    },
    get options(): DurableOptions {
      const source = pglite ? { pglite } : { connectionString: POSTGRES_URL };
      return { ...source, schema: world.schema };
    },
    async rows(text: string, values: unknown[] = []): Promise<any[]> {
      return (await (world.database as Pool).query(text, values)).rows;
    },
    untilNoProducer: () =>
      until(async () => (await world.rows(`select from ${world.schema}.members`)).length === 0),
    async script(text: string) {
      await (pool?.query(text) ?? pglite!.exec(text));
    },
    async transaction<T>(work: (transaction: any) => Promise<T>): Promise<T> {
      if (pglite) return await pglite.transaction(work);
      const client = await pool!.connect();
      try {
        await client.query('begin');
        const result = await work(client);
        await client.query('commit');
        return result;
      } catch (error) {
        await client.query('rollback');
        throw error;
      } finally {
        client.release();
      }
    },
    /** Stores this many messages like the one that `emit` does, which is quicker than emitting each. */
    multiply: (count: number, emit: (transaction: any) => Promise<string>) =>
      world.transaction(async (transaction) => {
        await transaction.query(
          `insert into ${world.schema}.messages (producer, message_id, route, key, headers, payload)
           select producer, 'copy.' || n, route, key, regexp_replace(headers, '"serial":\\d+', '"serial":' || 1000000 + n), payload
           from ${world.schema}.messages, generate_series(2, $2::integer) n where message_id = $1`,
          [await emit(transaction), count],
        );
      }),
    listener: (service: string, controllers: Type[], options: KinoOptions = {}) =>
      cluster.app(service, { controllers, options }),
    /** An app with `DurableModule`. It is returned when it has recorded `subscriptions` routes, or with -1 at once. */
    async producer({
      service = 'orders',
      subscriptions = 0,
      controllers = [] as Type[],
      kino = {} as KinoOptions,
      durable: own = {} as DurableOptions,
    } = {}) {
      const imports = [DurableModule.forRoot({ ...world.options, ...own })];
      const app = await cluster.app(service, { imports, controllers, options: kino });
      const durable = app.app.get(DurableHub);
      if (subscriptions >= 0) await recorded(durable, subscriptions);
      return { ...app, durable };
    },
  };
  return world;
}

export function recorded(durable: DurableHub, subscriptions: number) {
  return until(
    async () => (await durable.backlogs()).filter(({ service }) => service).length >= subscriptions,
  );
}

/** Resolves when all is finished or parked, for the services that `filter` picks. */
export function drained(durable: DurableHub, service?: string) {
  return until(async () =>
    (await durable.backlogs()).every(
      (each) => each.backlog === 0 || (service && each.service && each.service !== service),
    ),
  );
}

/** A handler that notes what it gets. */
export function ear<Data = any>(react: (data: Data, context: any) => unknown = () => {}) {
  const heard: Data[] = [];
  const script = (data: Data, context: any) => (heard.push(data), react(data, context));
  return { heard, script };
}
