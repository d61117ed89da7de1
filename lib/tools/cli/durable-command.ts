import { setTimeout as delay } from 'node:timers/promises';
import { Option, type Command } from 'commander';
import { label, wholeNumber } from '../../core/runtime/checks.js';
import { Administration } from '../../features/durable/administration.js';
import { describeFailure, openDatabase } from '../../features/durable/database.js';
import { migrationScript, prepareSchema } from '../../features/durable/migrations.js';
import { checkSchemaName, DEFAULT_SCHEMA } from '../../features/durable/options.js';
import { Reports, type SubscriptionFilter } from '../../features/durable/reports.js';
import { decodePlain, showBacklogs, showHistory, showParked } from './durable-output.js';
import { counted, print, printJson, type OutputFlags } from './output.js';

interface Flags extends OutputFlags, SubscriptionFilter {
  database?: string;
  schema: string;
  limit: string;
  key: string;
  since: string;
  all?: boolean;
  force?: boolean;
  payload?: boolean;
}

interface Tables {
  readonly reports: Reports;
  readonly administration: Administration;
}

const FLAGS = {
  producer: ['--producer <name>', 'only this emitting service'],
  service: ['--service <name>', 'only this listening service'],
  route: ['--route <route>', 'only this route, as "status" shows it'],
  limit: ['--limit <count>', 'list at most this many', '100'],
  payload: ['--payload', 'show the payload too'],
  all: ['--all', 'every parked message that the other flags pick'],
  force: ['--force', 'drop the messages that wait for it'],
} satisfies Record<string, [string, string, string?]>;

const UNITS_MS = { s: 1_000, m: 60_000, min: 60_000, h: 3_600_000, d: 86_400_000 };

const PAUSING = { everyMs: 200, limitMs: 30_000 };

const FOR_TIMERS = 'If it is a timer that is not due, only "cancel" takes it.';

export function addDurableCommand(program: Command): void {
  const durable = program
    .command('durable')
    .description("look into a producer's durable messages, in its database");

  /** `run` gets the command's arguments with the space around them dropped. */
  const add = (
    usage: string,
    description: string,
    flags: (keyof typeof FLAGS)[],
    run: (tables: Tables, flags: Flags, ...args: string[]) => Promise<void>,
  ): Command => {
    const command = durable
      .command(usage, { isDefault: usage === 'status' })
      .description(description)
      .addOption(
        new Option('--database <url>', 'a PostgreSQL connection string').env('DATABASE_URL'),
      )
      .addOption(schemaOption());
    for (const name of flags) command.option(...(FLAGS[name] as [string, string, string?]));
    return command.option('--json', 'print JSON, for scripts').action(() => {
      const given = command.opts<Flags>();
      return withTables(given, (tables) =>
        run(tables, given, ...command.args.map((each) => each.trim())),
      );
    });
  };
  const filters = ['producer', 'service', 'route'] as const;

  add(
    'status',
    "show each subscription's backlog (the default)",
    [...filters],
    async ({ reports }, flags) => showBacklogs(await reports.backlogs(filterOf(flags)), flags),
  );

  add(
    'parked',
    'list parked messages, the oldest first',
    [...filters, 'limit'],
    async ({ reports }, flags) =>
      showParked(await reports.parked(filterOf(flags), limitOf(flags)), limitOf(flags), flags),
  );

  add(
    'history',
    "show what has become of a key's messages",
    ['producer', 'limit', 'payload'],
    async ({ reports }, flags) => {
      const which = { producer: filterOf(flags).producer, key: flags.key };
      const messages = await reports.history(
        which,
        limitOf(flags),
        flags.payload ? decodePlain : undefined,
      );
      await showHistory(messages, limitOf(flags), flags);
    },
  ).requiredOption('--key <key>', 'the key that they were sent with');

  add(
    'show <message-id>',
    'show what has become of one message',
    ['producer', 'payload'],
    async ({ reports }, flags, messageId) => {
      const which = { producer: filterOf(flags).producer, messageId };
      const [message] = await reports.history(which, 1, flags.payload ? decodePlain : undefined);
      if (!message) throw new Error(`No retained message has the id ${messageId}.`);
      await (flags.json ? printJson(message) : showHistory([message], Infinity, flags));
    },
  );

  for (const [verb, done, description] of [
    ['retry', 'Retrying', 'give parked messages all their attempts again'],
    ['discard', 'Discarded', 'give up a message, which lets its key go on'],
  ] as const) {
    add(
      `${verb} [message-id]`,
      description,
      [...filters, 'all'],
      async ({ administration }, flags, messageId) => {
        if (!messageId === !flags.all)
          throw new Error('Give either the id of a message, or --all.');
        const count = await administration[verb]({ ...filterOf(flags), messageId });
        if (count === 0 && messageId)
          throw new Error(`There is no message to ${verb} with the id ${messageId}. ${FOR_TIMERS}`);
        await report(flags, count, `${done} ${counted(count, 'message')}.`);
      },
    );
  }

  add(
    'park <message-id>',
    'send a message no more, until it is retried',
    [...filters],
    async ({ administration }, flags, messageId) => {
      const count = await administration.park({ ...filterOf(flags), messageId });
      if (count === 0)
        throw new Error(`No unfinished message has the id ${messageId}. ${FOR_TIMERS}`);
      await report(flags, count, `Parked it for ${counted(count, 'service')}.`);
    },
  );

  add(
    'cancel <message-id>',
    'end a timer',
    [],
    async ({ administration, reports }, flags, messageId) => {
      const [timer] = await reports.history({ messageId }, 1);
      if (!timer || !(await administration.cancel(timer.producer, messageId)))
        throw new Error(`No timer has the id ${messageId}.`);
      await report(flags, 1, 'Cancelled it.');
    },
  );

  add(
    'replay <service>',
    'send a service retained messages again',
    ['producer', 'route'],
    async ({ administration }, flags, service) => {
      const since = timeOf(flags.since);
      const count = await administration.replay({ ...filterOf(flags), service }, since);
      await reportOn(
        service,
        flags,
        count,
        `"${service}" gets all that is retained since ${since.toISOString()} again.`,
      );
    },
  ).requiredOption(
    '--since <time>',
    'a time such as 2027-01-31T08:00Z, or an age such as 90m, 2h or 3d',
  );

  add(
    'pause <service>',
    'send a service nothing more until it is resumed, and wait for what it has',
    ['producer'],
    async ({ administration, reports }, flags, service) => {
      const filter = { ...filterOf(flags), service };
      const count = await administration.setPaused(filter, true);
      await untilPaused(reports, filter);
      await reportOn(service, flags, count, `"${service}" is paused.`);
    },
  );

  add(
    'resume <service>',
    'undo "pause"',
    ['producer'],
    async ({ administration }, flags, service) => {
      const count = await administration.setPaused({ ...filterOf(flags), service }, false);
      await reportOn(service, flags, count, `"${service}" goes on.`);
    },
  );

  add(
    'rename <old> <new>',
    "move a service's positions, marks and log to its new name",
    [],
    async ({ administration }, flags, from, to) => {
      if (!(await administration.rename(label(from, 'old'), label(to, 'new'))))
        throw new Error(`Nothing in this schema has the name "${from}".`);
      await report(
        flags,
        1,
        `Renamed "${from}" to "${to}". A process with the old name counts as one of "${to}".`,
      );
    },
  );

  add(
    'forget <service>',
    'delete the subscription of a service that has gone for good',
    ['producer', 'route', 'force'],
    async ({ administration }, flags, service) => {
      const { count, newName } = await administration.forget(
        { ...filterOf(flags), service },
        flags.force ?? false,
      );
      if (newName)
        return await report(flags, count, `"${service}" no longer stands for "${newName}".`);
      const again = 'If its durable handler still runs, it is recorded again.';
      await reportOn(
        service,
        flags,
        count,
        `Forgot ${counted(count, 'route')} of "${service}". ${again}`,
      );
    },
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

function filterOf({ producer, service, route }: Flags): SubscriptionFilter {
  return { producer: producer?.trim(), service: service?.trim(), route };
}

function limitOf({ limit }: Flags): number {
  return wholeNumber(1)(Number(limit), '--limit');
}

/** A time without its zone is refused, since the database, the apps and this machine may each have another. */
function timeOf(given: string): Date {
  const text = given.trim();
  const [, amount, unit] = /^(\d+(?:\.\d+)?) ?(s|m|min|h|d)$/i.exec(text) ?? [];
  if (unit)
    return new Date(
      Date.now() - Number(amount) * UNITS_MS[unit.toLowerCase() as keyof typeof UNITS_MS],
    );
  const [, day, clock, zone] =
    /^(\d{4}-\d\d-\d\d)[T ](\d\d:[\d:.]+) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)$/i.exec(text) ?? [];
  const time = new Date(
    `${day}T${clock}${zone?.replace(/^UTC$/i, 'Z').replace(/^[+-]\d\d$/, '$&:00')}`,
  );
  if (!Number.isNaN(time.getTime())) return time;
  throw new Error(
    `--since must be a time with its zone, such as 2027-01-31T08:00Z, or an age such as 90m, 2h or 3d. It is "${text}".`,
  );
}

/** What comes after `pause`, such as emptying a read model, must not meet a handler that is still at work. */
async function untilPaused(
  reports: Reports,
  filter: SubscriptionFilter & { service: string },
): Promise<void> {
  const deadline = performance.now() + PAUSING.limitMs;
  while ((await reports.backlogs(filter)).some(({ state }) => state === 'pausing')) {
    if (performance.now() > deadline)
      throw new Error(
        `"${filter.service}" is sent nothing more, but has not finished what it has within ${PAUSING.limitMs / 1_000} s. To wait longer, run "pause" again.`,
      );
    await delay(PAUSING.everyMs);
  }
  if (await reports.isAnyWithReplica(filter))
    throw new Error(
      `"${filter.service}" is sent nothing more, but a handler may still be at work: a producer stopped while it had messages there. To be sure that none runs, restart "${filter.service}".`,
    );
}

async function withTables(flags: Flags, use: (tables: Tables) => Promise<void>): Promise<void> {
  const schema = checkSchemaName(flags.schema, '--schema');
  const connectionString = flags.database?.trim();
  if (!connectionString)
    throw new Error("Set DATABASE_URL or --database to the producer's database.");
  const database = await openDatabase({ connectionString });
  try {
    await prepareSchema(database, schema, false).catch((cause) => {
      throw new Error(`Cannot use the database: ${describeFailure(cause)}`, { cause });
    });
    const reports = new Reports(database, schema);
    await use({ reports, administration: new Administration(database, schema, reports) });
  } finally {
    await database.close();
  }
}

function report({ json }: Flags, count: number, sentence: string): Promise<void> {
  return json ? printJson({ count }) : print([sentence]);
}

function reportOn(service: string, flags: Flags, count: number, sentence: string): Promise<void> {
  if (count === 0) throw new Error(`"${service}" has no such subscription.`);
  return report(flags, count, sentence);
}
