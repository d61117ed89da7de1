import { Option, type Command } from 'commander';
import { wholeNumber } from '../../core/runtime/checks.js';
import { Administration, type ParkedFilter } from '../../features/durable/administration.js';
import { describeFailure, openDatabase } from '../../features/durable/database.js';
import { migrationScript, prepareSchema } from '../../features/durable/migrations.js';
import { checkSchemaName, DEFAULT_SCHEMA } from '../../features/durable/options.js';
import { counted, print, printJson, table, type OutputFlags } from './output.js';

interface Flags extends OutputFlags {
  database?: string;
  schema: string;
  producer?: string;
  service?: string;
  route?: string;
  limit: string;
  all?: boolean;
}

/** Deleting a large backlog takes a while. */
const STATEMENT_TIMEOUT_MS = 600_000;

export function addDurableCommand(program: Command): void {
  const durable = program
    .command('durable')
    .description("look into a producer's durable messages, in its database");

  withDatabase(durable.command('status', { isDefault: true }))
    .description("show each subscription's backlog (the default)")
    .addOption(serviceOption())
    .action((flags: Flags) => administer(flags, (tables) => showBacklogs(tables, flags)));

  withDatabase(durable.command('parked'))
    .description('list parked messages, the oldest first')
    .addOption(serviceOption())
    .option('--limit <count>', 'list at most this many', '100')
    .action((flags: Flags) => administer(flags, (tables) => showParked(tables, flags)));

  for (const [verb, done, description] of [
    ['retry', 'Retrying', 'give parked messages all their attempts again'],
    ['discard', 'Discarded', 'delete parked messages, which lets their keys go on'],
  ] as const) {
    withDatabase(durable.command(`${verb} [message-id]`))
      .description(description)
      .addOption(serviceOption())
      .option('--all', 'every parked message that the other flags pick')
      .action(async (messageId: string | undefined, flags: Flags) => {
        if (!messageId === !flags.all)
          throw new Error('Give either the id of a message, or --all.');
        await administer(flags, async (tables) => {
          const count = await tables[verb]({ ...filterOf(flags), messageId: messageId?.trim() });
          if (count === 0 && messageId)
            throw new Error(`No parked message has the id ${messageId}.`);
          await report(flags, count, `${done} ${counted(count, 'parked message')}.`);
        });
      });
  }

  withDatabase(durable.command('forget <service>'))
    .description("delete a retired service's subscriptions, and all that waits for them")
    .action((service: string, flags: Flags) =>
      administer(flags, async (tables) => {
        const count = await tables.forget(filterOf({ ...flags, service }));
        if (count === 0) throw new Error(`"${service}" has no such subscription.`);
        const again = 'If its durable handler still runs, it is recorded again.';
        await report(
          flags,
          count,
          `Forgot ${counted(count, 'subscription')} of "${service}". ${again}`,
        );
      }),
    );

  durable
    .command('sql')
    .description('print the SQL that creates or upgrades the tables')
    .addOption(schemaOption())
    .action(({ schema }: Flags) => {
      const script = migrationScript(checkSchemaName(schema, '--schema'));
      return print(`begin;\n${script}\ncommit;`.split('\n'));
    });
}

function schemaOption(): Option {
  return new Option('--schema <name>', 'the schema of the tables').default(DEFAULT_SCHEMA);
}

function serviceOption(): Option {
  return new Option('--service <name>', 'only this listening service');
}

function withDatabase(command: Command): Command {
  return command
    .addOption(new Option('--database <url>', 'a PostgreSQL connection string').env('DATABASE_URL'))
    .addOption(schemaOption())
    .option('--producer <name>', 'only this emitting service')
    .option('--route <route>', 'only this route, as "status" shows it')
    .option('--json', 'print JSON, for scripts');
}

function filterOf({ producer, service, route }: Flags): ParkedFilter {
  return { producer: producer?.trim(), service: service?.trim(), route };
}

async function administer(
  flags: Flags,
  use: (tables: Administration) => Promise<void>,
): Promise<void> {
  const schema = checkSchemaName(flags.schema, '--schema');
  const connectionString = flags.database?.trim();
  if (!connectionString)
    throw new Error("Set DATABASE_URL or --database to the producer's database.");
  const database = await openDatabase({ connectionString }, STATEMENT_TIMEOUT_MS);
  try {
    await prepareSchema(database, schema, false).catch((cause) => {
      throw new Error(`Cannot use the database: ${describeFailure(cause)}`, { cause });
    });
    await use(new Administration(database, schema));
  } finally {
    await database.close();
  }
}

async function showBacklogs(tables: Administration, flags: Flags): Promise<void> {
  const backlogs = await tables.backlogs(filterOf(flags));
  if (flags.json) return await printJson(backlogs);
  if (backlogs.length === 0) return await print([`No durable subscriptions${scopeOf(flags)}.`]);
  const rows = backlogs.map(({ producer, service = '-', route, backlog, oldestMs, parked }) => [
    producer,
    service,
    route,
    backlog,
    backlog > 0 ? formatAge(oldestMs) : '-',
    parked,
  ]);
  await print(table(['PRODUCER', 'LISTENER', 'ROUTE', 'BACKLOG', 'OLDEST', 'PARKED'], rows));
}

async function showParked(tables: Administration, flags: Flags): Promise<void> {
  const limit = wholeNumber(1)(Number(flags.limit), '--limit');
  const parked = await tables.parked(filterOf(flags), limit);
  if (flags.json) return await printJson(parked);
  if (parked.length === 0) return await print([`No parked messages${scopeOf(flags)}.`]);
  const rows = parked.map(
    ({ messageId, producer, service = '-', route, key = '-', attempts, ageMs, error }) => [
      messageId,
      producer,
      service,
      route,
      key,
      attempts,
      formatAge(ageMs),
      error,
    ],
  );
  const more = parked.length === limit ? ['There may be more: raise --limit.'] : [];
  const header = ['MESSAGE', 'PRODUCER', 'LISTENER', 'ROUTE', 'KEY', 'ATTEMPTS', 'AGE', 'ERROR'];
  await print([...table(header, rows), ...more]);
}

function scopeOf({ producer, service, route }: Flags): string {
  return (producer ?? service ?? route) === undefined ? '' : ' fit these flags';
}

function report({ json }: Flags, count: number, sentence: string): Promise<void> {
  return json ? printJson({ count }) : print([sentence]);
}

function formatAge(ms: number): string {
  const units = [
    ['d', 86_400_000],
    ['h', 3_600_000],
    ['min', 60_000],
  ] as const;
  const [unit, size] = units.find(([, each]) => ms >= 2 * each) ?? ['s', 1_000];
  return `${Math.floor(ms / size)} ${unit}`;
}
