import type { BacklogView, View } from '../lib/tools/dashboard/view.js';
import { classes, find, html, show } from './dom.js';
import { age, amount, serviceName } from './format.js';

const COLUMNS = [
  ['route', 'Route'],
  ['producer', 'Producer'],
  ['listener', 'Listener'],
  ['figure', 'Backlog'],
  ['figure', 'Oldest'],
  ['figure', 'Parked'],
] as const;

export function showBacklogs({ backlogs: { total, items } }: View): void {
  find('#durable').hidden = total === 0;
  const headings = COLUMNS.map(([name, title]) => html('th', { class: name, scope: 'col' }, title));
  show(
    find('#backlogs'),
    html(
      'table',
      {},
      html('thead', {}, html('tr', {}, ...headings)),
      html('tbody', {}, ...items.map(rowOf)),
    ),
    total > items.length && html('p', { class: 'empty' }, `And ${total - items.length} more.`),
  );
}

function rowOf(row: BacklogView): Element {
  const { producer, listener, route, backlog, oldestMs, parked, isOld, staleMs } = row;
  const isStale = staleMs !== undefined;
  const tone = parked > 0 ? 'failing' : isOld && 'blocked';
  const explanation = 'These messages have yet to be dispatched, or no listener takes them.';
  return html(
    'tr',
    { class: classes(tone, isStale && 'stale') },
    html('td', { class: 'route' }, html('code', {}, route)),
    html(
      'td',
      { class: 'producer' },
      serviceName(producer),
      isStale && ' ',
      isStale && html('small', {}, `stale ${age(staleMs)}`),
    ),
    listener === undefined
      ? html('td', { class: 'listener', title: explanation }, '(none)')
      : html('td', { class: 'listener' }, serviceName(listener)),
    figureOf(amount(backlog), false),
    figureOf(backlog > 0 ? age(oldestMs) : '–', isOld && 'blocked'),
    figureOf(amount(parked), parked > 0 && 'failing'),
  );
}

function figureOf(text: string, tone: string | false): Element {
  return html('td', { class: 'figure' }, tone ? html('b', { class: tone }, text) : text);
}
