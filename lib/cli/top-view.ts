import type { Picture, SurveyedNode } from '../inspect/survey.js';
import { counted, formatMs, table } from './output.js';

const SHOWN_DEAD_LETTERS = 5;

/** Trouble comes first, since a terminal cuts off the end. */
export function topLines(picture: Picture, outage: string | undefined): string[] {
  const { nodes, routes, blocked, deadLetters } = picture;
  const total = routes.reduce((sum, { perSecond }) => sum + perSecond, 0);
  const summary = [
    counted(nodes.length, 'node'),
    `${formatRate(total)} messages/s`,
    counted(blocked.length, 'blocked channel'),
  ];
  const silent = nodes.filter(({ problem }) => problem !== undefined).length;
  if (silent > 0) summary.push(`${silent} not answering`);
  return [
    `${timeOf(Date.now())}  ${summary.join(', ')}`,
    ...(outage ? [outage] : []),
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
      ['ROUTE', 'SERVICE', 'MSG/S', 'FAILED/S', 'P50', 'P99'],
      routes.map(({ route, service, perSecond, failuresPerSecond, p50Ms, p99Ms }) => [
        route,
        service || '-',
        formatRate(perSecond),
        formatRate(failuresPerSecond),
        formatMs(p50Ms),
        formatMs(p99Ms),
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

function section(header: string[], rows: (string | number)[][]): string[] {
  return rows.length > 0 ? ['', ...table(header, rows)] : [];
}

function rowOf({ id, report, problem, via }: SurveyedNode): (string | number)[] {
  if (!report) return [id, '-', '-', '-', '-', problem ?? `beyond ${via}`];
  const { inbox, outbox, pendingCalls, counters } = report.stats;
  const state = report.isDraining ? 'draining' : 'up';
  return [id, inbox.messages, outbox.waiting, pendingCalls, counters.deadLetters, state];
}

function formatRate(perSecond: number): string {
  return perSecond.toFixed(perSecond > 0 && perSecond < 10 ? 1 : 0);
}

function timeOf(at: number): string {
  return new Date(at).toTimeString().slice(0, 8);
}
