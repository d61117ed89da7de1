import type { RouteActivity } from '../inspect/activity.js';
import type { Picture, SurveyedNode } from '../inspect/survey.js';
import { counted, formatMs, table } from './output.js';

const SHOWN_DEAD_LETTERS = 5;
const SHOWN_FAILURES = 10;

/** Trouble comes first, since a terminal cuts off the end. */
export function topLines(picture: Picture, outage: string | undefined): string[] {
  const { nodes, gone, calls, routes, unhandled, blocked, deadLetters } = picture;
  const total = routes.reduce((sum, { perSecond }) => sum + perSecond, 0);
  const summary = [
    counted(nodes.length, 'node'),
    `${formatRate(total)} messages/s`,
    counted(blocked.length, 'blocked channel'),
  ];
  const silent = nodes.filter(({ problem }) => problem !== undefined).length;
  if (silent > 0) summary.push(`${silent} not answering`);
  if (calls.failuresPerSecond > 0)
    summary.push(
      `${formatRate(calls.failuresPerSecond)} of ${formatRate(calls.perSecond)} calls/s fail`,
    );
  return [
    `${timeOf(Date.now())}  ${summary.join(', ')}`,
    ...(outage ? [outage] : []),
    ...section(
      ['NO HANDLER', 'SERVICE'],
      unhandled.slice(0, SHOWN_FAILURES).map(({ route, service }) => [route, service || '-']),
    ),
    ...section(['FAILED', 'CODE', 'TIMES', 'LAST', 'AT STEP'], failureRows(routes)),
    ...section(
      ['GONE', 'HOW', 'AT'],
      gone.map(({ id, isLost, agoMs }) => [
        id,
        isLost ? 'lost' : 'left',
        timeOf(Date.now() - agoMs),
      ]),
    ),
    ...section(
      ['BLOCKED', 'FROM', 'TO', 'UNFINISHED', 'WAITING'],
      blocked.map(({ route, from, to, unfinished, waiting }) => [
        route,
        from,
        to,
        unfinished,
        waiting,
      ]),
    ),
    ...section(
      [
        'ROUTE',
        'SERVICE',
        'MSG/S',
        'FAILED/S',
        'CALLER P50',
        'CALLER P99',
        'HANDLER P50',
        'HANDLER P99',
      ],
      routes.map(({ route, service, perSecond, failuresPerSecond, ...times }) => [
        route,
        service || '-',
        formatRate(perSecond),
        formatRate(failuresPerSecond),
        ...[times.callerP50Ms, times.callerP99Ms, times.p50Ms, times.p99Ms].map(formatMs),
      ]),
    ),
    ...section(['NODE', 'INBOX', 'WAITING', 'CALLS', 'DEAD', 'STATE'], nodes.map(rowOf)),
    ...section(
      ['DEAD LETTER', 'AT', 'NODE', 'CODE'],
      deadLetters
        .slice(0, SHOWN_DEAD_LETTERS)
        .map(({ route, at, node, code }) => [route, timeOf(at), node, code]),
    ),
  ];
}

function failureRows(routes: readonly RouteActivity[]): (string | number)[][] {
  return routes
    .flatMap(({ route, failures }) => failures.map((failure) => ({ route, ...failure })))
    .toSorted((a, b) => b.times - a.times)
    .slice(0, SHOWN_FAILURES)
    .map(({ route, code, times, agoMs, step = '-' }) => [
      route,
      code,
      times,
      timeOf(Date.now() - agoMs),
      step,
    ]);
}

function section(header: string[], rows: (string | number)[][]): string[] {
  return rows.length > 0 ? ['', ...table(header, rows)] : [];
}

function rowOf({ id, report, problem, via }: SurveyedNode): (string | number)[] {
  if (!report) return [id, '-', '-', '-', '-', problem ?? `beyond ${via}`];
  const { inbox, outbox, pendingCalls, counters } = report.stats;
  const state = report.isDraining ? 'draining' : (report.bridgeOutage ?? 'up');
  return [id, inbox.messages, outbox.waiting, pendingCalls, counters.deadLetters, state];
}

function formatRate(perSecond: number): string {
  return perSecond.toFixed(perSecond > 0 && perSecond < 10 ? 1 : 0);
}

function timeOf(at: number): string {
  return new Date(at).toTimeString().slice(0, 8);
}
