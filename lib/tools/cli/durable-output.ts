import { Codecs } from '../../core/message/codecs.js';
import type { DurableBacklog } from '../../core/monitoring/events.js';
import type {
  DurableMessage,
  ParkedMessage,
  SubscriptionFilter,
} from '../../features/durable/reports.js';
import { decodeStored, type StoredMessage } from '../../features/durable/stored-message.js';
import { toJsonText } from '../messages/json-output.js';
import { print, printJson, table, type OutputFlags } from './output.js';

type Flags = OutputFlags & SubscriptionFilter;

/** The command line has none of the app's classes, so it shows plain data. */
const CODECS = new Codecs(undefined, { flatten: (value) => value, revive: (_, data) => data });

export function decodePlain(stored: StoredMessage): unknown {
  return decodeStored(stored, CODECS);
}

export function showBacklogs(backlogs: readonly DurableBacklog[], flags: Flags): Promise<void> {
  if (flags.json) return printJson(backlogs);
  if (backlogs.length === 0) return print([`No durable subscriptions${scopeOf(flags)}.`]);
  const rows = backlogs.map((each) => [
    each.producer,
    each.service ?? '-',
    each.route,
    each.backlog,
    each.backlog > 0 ? formatAge(each.oldestMs) : '-',
    each.parked,
    each.retrying,
    each.timers,
    each.state,
  ]);
  const header = [
    'PRODUCER',
    'LISTENER',
    'ROUTE',
    'BACKLOG',
    'OLDEST',
    'PARKED',
    'RETRYING',
    'TIMERS',
    'STATE',
  ];
  const orphans = new Set(
    backlogs
      .filter((row) => row.state === 'orphaned' && row.backlog + row.parked + row.timers > 0)
      .map(({ producer }) => producer),
  );
  const remarks = Array.from(
    orphans,
    (name) =>
      `No replica of "${name}" runs, so nothing of its log is delivered. If it has a new name, run "kino durable rename".`,
  );
  return print([...table(header, rows), ...remarks]);
}

export function showParked(
  parked: readonly ParkedMessage[],
  limit: number,
  flags: Flags,
): Promise<void> {
  if (flags.json) return printJson(parked);
  if (parked.length === 0) return print([`No parked messages${scopeOf(flags)}.`]);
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
  const header = ['MESSAGE', 'PRODUCER', 'LISTENER', 'ROUTE', 'KEY', 'ATTEMPTS', 'AGE', 'ERROR'];
  return print([...table(header, rows), ...moreThan(limit, parked)]);
}

export function showHistory(
  messages: readonly DurableMessage[],
  limit: number,
  flags: Flags,
): Promise<void> {
  if (flags.json) return printJson(messages);
  if (messages.length === 0) return print(['No retained message has this key.']);
  const lines = messages.flatMap((message) => {
    const { at, routes, messageId, producer, key, deliveries } = message;
    const rows = deliveries.map(({ service = '-', state, attempts, error = '' }) => [
      service,
      state,
      attempts,
      error,
    ]);
    const none =
      at.getTime() > Date.now()
        ? 'It is a timer that is not due yet.'
        : 'No durable listener has had it.';
    const details = [
      ...('payload' in message ? [toJsonText(message.payload)] : []),
      ...(rows.length > 0 ? table(['LISTENER', 'STATE', 'ATTEMPTS', 'LAST ERROR'], rows) : [none]),
    ];
    const title = `${at.toISOString()}  ${routes.join(', ')}  from ${producer}  id ${messageId}`;
    return [
      key === undefined ? title : `${title}  key ${key}`,
      ...details.map((line) => `  ${line}`),
    ];
  });
  return print([...lines, ...moreThan(limit, messages)]);
}

function moreThan(limit: number, listed: readonly unknown[]): string[] {
  return listed.length === limit ? ['There may be more: raise --limit.'] : [];
}

function scopeOf({ producer, service, route }: Flags): string {
  return (producer ?? service ?? route) === undefined ? '' : ' fit these flags';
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
