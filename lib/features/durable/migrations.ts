import type { Database } from './database.js';
import { format1 } from './format-1.js';
import { format2 } from './format-2/index.js';

/** Each brings the tables from the format before it to its own. */
const MIGRATIONS = [format1, format2];
const FORMAT = MIGRATIONS.length;

/**
 * The statements that bring a schema from any earlier format, or from nothing, to this release's. They
 * must run in one transaction, and do nothing the second time.
 */
export function migrationScript(name: string): string {
  const schema = `"${name}"`;
  const steps = MIGRATIONS.map(
    (migration, from) => `
do $migration$ begin
if (select version from ${schema}.format) <> ${from} then return; end if;
${migration(schema)}
update ${schema}.format set version = ${from + 1};
end $migration$;`,
  );
  return `set transaction isolation level read committed;
set local statement_timeout = 0;

-- Replicas that start together take turns.
do $migration$ begin
perform pg_advisory_xact_lock(hashtext('nestjs-kino'), hashtext('${name}'));
if not exists (select from pg_namespace where nspname = '${name}') then create schema ${schema}; end if;
if exists (select from pg_tables where schemaname = '${name}' and tablename = 'format') then return; end if;
create table ${schema}.format (version integer primary key);
insert into ${schema}.format values (0);
end $migration$;
${steps.join('\n')}`;
}

/** Makes sure that the tables have this release's format, and with `mayMigrate` brings them to it. */
export async function prepareSchema(
  database: Database,
  name: string,
  mayMigrate: boolean,
): Promise<void> {
  if (mayMigrate && (await formatOf(database, name)) < FORMAT)
    await database.script(migrationScript(name));
  checkFormat(await formatOf(database, name), name);
}

export function checkFormat(format: number, name: string): void {
  if (format === FORMAT) return;
  const has = format === 0 ? 'no tables of nestjs-kino' : `stored format ${format}`;
  const remedy =
    format > FORMAT
      ? 'Upgrade nestjs-kino here.'
      : `Start an app with "migrate" on, or run the SQL that this prints: kino durable sql --schema ${name}`;
  throw new Error(
    `The schema "${name}" has ${has}, and this release needs format ${FORMAT}. ${remedy}`,
  );
}

async function formatOf(database: Database, name: string): Promise<number> {
  const tables = await database.query(
    `select 1 from pg_tables where schemaname = $1 and tablename = 'format'`,
    [name],
  );
  if (tables.length === 0) return 0;
  const [row] = await database.query<{ version: number }>(`select version from "${name}".format`);
  return row!.version;
}
