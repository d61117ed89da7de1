import { readFileSync } from 'node:fs';
import { create, KinoMessage } from 'nestjs-kino';
import { DurableModule } from 'nestjs-kino/postgres';
import { expect, it } from 'vitest';
import { compile, startApp } from '../../../support/cluster.js';
import { drained, ear, useDurable } from '../../../support/durable.js';
import { logs } from '../../../support/logs.js';
import { startKino } from '../../../support/processes.js';
import { handles, hears } from '../../../support/scripted.js';
import { until } from '../../../support/waiting.js';

const world = useDurable();

@KinoMessage('orders.placed')
class Placed {
  id!: number;
  at!: Date;
}

function functionsOf(schema: string) {
  return world.rows(
    `select replace(pg_get_functiondef(oid), $1, '') as text from pg_proc
     where pronamespace = $1::text::regnamespace order by proname`,
    [schema],
  );
}

it('opens a dump of format 1 whole', async () => {
  await world.script(readFileSync(new URL('format-1.sql', import.meta.url), 'utf8'));
  const { durable } = await world.producer({ durable: { schema: 'format_1' } });
  expect(await durable.parked()).toMatchObject([
    { service: 'mail', route: 'orders.placed@1', key: 'a', attempts: 1 },
    { service: undefined, route: 'unheard' },
  ]);

  const contexts: unknown[] = [];
  const mail = ear((_, context) => contexts.push([context.sender.service, context.getMetadata()]));
  const [audit, late] = [ear(), ear()];
  await world.listener('mail', [handles(Placed, mail.script, { durable: true })]);
  await world.listener('audit', [hears('stock.*', audit.script, { durable: true })]);
  await world.listener('late', [hears('unheard', late.script, { durable: true })]);
  await until(async () => (await durable.backlogs({ service: 'late' })).length > 0);
  await durable.retry();
  await until(
    async () => (await world.rows('update format_1.timers set due_at = now() returning 1')).length,
  );
  await drained(durable);
  expect(mail.heard).toEqual([1, 2].map((id) => create(Placed, { id, at: new Date(id) })));
  expect(contexts).toEqual([1, 2].map(() => ['orders', { tenant: 'acme' }]));
  expect([audit.heard.toSorted(), late.heard]).toEqual([
    ['ready', 'sent', 'timer', 'undispatched'],
    ['é'],
  ]);
  expect(await world.rows('select service from format_1.marks')).toEqual([{ service: 'mail' }]);
});

it('opens a dump of format 2 whole', async () => {
  await world.script(readFileSync(new URL('format-2.sql', import.meta.url), 'utf8'));
  // A database keeps the functions that it was given, so a change to one needs a migration.
  await (await world.producer()).close();
  expect(await functionsOf(world.schema)).toEqual(await functionsOf('format_2'));
  const { durable } = await world.producer({ durable: { schema: 'format_2' } });
  expect(await durable.parked()).toMatchObject([
    { service: 'mail', route: 'orders.placed@2', key: 'a', attempts: 1 },
    { service: undefined, route: 'unheard' },
  ]);
  await durable.emit('stock.moved', 'a duplicate', { id: 'first' });
  await world.rows('update format_2.exceptions set due_at = now()');
  await world.rows('update format_2.timers set due_at = now()');

  const [mail, audit, late] = [ear(), ear(), ear()];
  await world.listener('post', [handles(Placed, mail.script, { durable: true })]);
  await world.listener('audit', [hears('stock.*', audit.script, { durable: true })]);
  await world.listener('late', [hears('unheard', late.script, { durable: true })]);
  await until(async () => (await durable.backlogs({ service: 'late' })).length > 0);
  await durable.retry();
  await until(() => audit.heard.includes('timer'));
  await drained(durable);
  expect(mail.heard).toEqual([1, 2].map((id) => create(Placed, { id, at: new Date(id) })));
  expect([audit.heard.toSorted(), late.heard]).toEqual([
    ['retrying', 'timer', 'unlogged', 'unread', 'unread too'],
    ['é'],
  ]);
  expect(await world.rows('select service from format_2.marks')).toEqual([{ service: 'mail' }]);
});

it('refuses a newer format, at start-up and when another replica migrates', async () => {
  world.expectsOutage = true;
  await world.producer();
  await world.rows(`update ${world.schema}.format set version = 3`);
  const refusal = 'has stored format 3, and this release needs format 2. Upgrade nestjs-kino here.';
  await expect(world.producer()).rejects.toThrow(refusal);
  await until(() => logs.some((line) => line.startsWith('warn') && line.includes(refusal)));
});

it('with migrate off needs the printed SQL, which may be run twice', async () => {
  const durable = { migrate: false };
  await expect(world.producer({ durable })).rejects.toThrow(
    `kino durable sql --schema ${world.schema}`,
  );
  const printer = startKino(['durable', 'sql', '--schema', world.schema]);
  await printer.exited;
  for (const _ of [1, 2]) await world.script(printer.stdout.join('\n'));
  const own = ear();
  const controllers = [hears('news', own.script, { durable: true })];
  const orders = await world.producer({ durable, controllers, subscriptions: 1 });
  await orders.durable.emit('news', 1);
  await drained(orders.durable);
  expect(own.heard).toEqual([1]);
});

it('says so if a transaction finds no tables', async () => {
  world.expectsOutage = true;
  const { durable } = await world.producer();
  await world.rows(`alter table ${world.schema}.messages rename to elsewhere`);
  const emitting = world.transaction((transaction) => durable.emit('news', 1, { transaction }));
  await expect(emitting).rejects.toThrow('The tables of DurableModule are not there');
});

it('names what is missing or wrong in its options', async () => {
  const start = (options: object, kino = {}) =>
    startApp({ options: kino, imports: [DurableModule.forRoot({ ...world.options, ...options })] });
  await expect(start({})).rejects.toThrow('needs the option "service"');
  await expect(start({ schema: 'a"; drop' })).rejects.toThrow('lower-case letters');
  await expect(start({ pglite: undefined, connectionString: undefined })).rejects.toThrow(
    'exactly one of',
  );
  await expect(compile({ imports: [DurableModule.forRoot(world.options)] })).rejects.toThrow(
    'needs KinoModule',
  );
});
