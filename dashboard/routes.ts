import type { Latency, RouteView, View } from '../lib/tools/dashboard/view.js';
import { classes, find, html, show, svg } from './dom.js';
import { amount, duration, failureShare, queueText, rate, serviceName } from './format.js';
import { failureCount, isInTrouble, type Column, type RouteOrder } from './route-order.js';

const MAX_ROWS = 200;
/** Failures that are this close in time count as equally recent. */
const NOW_MS = 3_000;
const TREND = { width: 120, height: 20, samples: 30 };

export interface Selection {
  readonly service?: string;
  /** The series of a route. */
  readonly route?: string;
}

/** The columns after the trend. A narrow window leaves out the optional ones. */
const FIGURES: { column: 'perSecond' | keyof Latency; title: string; isOptional?: boolean }[] = [
  { column: 'perSecond', title: 'Rate' },
  { column: 'callerP50Ms', title: 'Caller p50', isOptional: true },
  { column: 'callerP99Ms', title: 'Caller p99' },
  { column: 'p50Ms', title: 'Handler p50', isOptional: true },
  { column: 'p99Ms', title: 'Handler p99' },
];

export function showRoutes(
  view: View,
  selection: Selection,
  filter: string,
  order: RouteOrder,
  hasMouse: boolean,
): void {
  const element = find('#routes');
  find('#failing-first').hidden = !order.isChosen;
  const wanted = filter.trim().toLowerCase();
  const inScope = view.routes.filter(
    ({ service }) => selection.service === undefined || service === selection.service,
  );
  const matching = inScope.filter(({ route, service = '' }) =>
    `${route} ${service}`.toLowerCase().includes(wanted),
  );
  if (matching.length === 0) {
    const text = inScope.length > 0 ? 'No route matches.' : emptinessOf(selection);
    return show(element, html('p', { class: 'empty' }, text));
  }
  const isAimedAt =
    element.querySelector(`${hasMouse ? 'tbody:hover, ' : ''}tbody :focus-visible`) !== null;
  const rows = order.arrange(matching, isAimedAt).slice(0, MAX_ROWS);
  const hidden = matching.length - rows.length;
  show(
    element,
    html(
      'table',
      {},
      html('thead', {}, headingsOf(order)),
      html('tbody', {}, ...rows.map((route) => rowOf(route, selection))),
    ),
    hidden > 0 &&
      html('p', { class: 'empty' }, `${hidden} more routes: filter or sort to see them.`),
  );
}

function emptinessOf({ service }: Selection): string {
  if (service === undefined) return 'No service offers a route.';
  return `${serviceName(service)} handles no routes. Its arrows show what it sends.`;
}

function headingsOf(order: RouteOrder): Element {
  const heading = (column: Column, title: string, kind: string) =>
    html(
      'th',
      { class: kind, 'aria-sort': order.directionOf(column) },
      html('button', { 'data-column': column }, title),
    );
  return html(
    'tr',
    {},
    heading('route', 'Route', 'route'),
    heading('service', 'Service', 'owner'),
    html('th', { class: 'recent' }, 'Last 30 s'),
    ...FIGURES.map(({ column, title, isOptional }) =>
      heading(column, title, classes('figure', isOptional && 'optional')),
    ),
    heading('failures', 'Errors', 'errors'),
  );
}

function rowOf(route: RouteView, selection: Selection): Element {
  const isSelected = route.series === selection.route;
  const name = html(
    'button',
    { title: route.route, 'aria-pressed': String(isSelected) },
    route.route,
  );
  const figures = FIGURES.map(({ column, isOptional }) =>
    html(
      'td',
      { class: classes('figure', isOptional && 'optional') },
      column === 'perSecond' ? rate(route.perSecond) : duration(route[column]),
    ),
  );
  return html(
    'tr',
    {
      'data-route': route.series,
      'data-key': route.series,
      class: classes(
        isSelected && 'selected',
        isInTrouble(route) ? 'failing' : route.perSecond === 0 && 'quiet',
      ),
    },
    html('td', { class: 'route' }, name),
    html('td', { class: 'owner', title: route.service }, serviceName(route.service)),
    html('td', { class: 'recent' }, trendOf(route.recent)),
    ...figures,
    html('td', { class: 'errors' }, errorsOf(route)),
  );
}

/** The share that is failing now, or else how many have failed in the last minute. */
function errorsOf(route: RouteView): string {
  const held = queueText(route);
  if (route.isUnhandled) return held ? `no handler · ${held}` : 'no handler';
  if (held) return held;
  // The code that occurs now, and not one of which there were more a minute ago.
  const [latest] = route.failures.toSorted(
    (a, b) => Math.floor(a.agoMs / NOW_MS) - Math.floor(b.agoMs / NOW_MS),
  );
  if (!latest) return route.deadLetterCode ?? '–';
  if (route.failuresPerSecond > 0) return `${failureShare(route)} ${latest.code}`;
  const isMixed = route.failures.some(({ code }) => code !== latest.code);
  return `${amount(failureCount(route))} ${isMixed ? 'failed, last' : '×'} ${latest.code}`;
}

function trendOf(rates: readonly number[]): Element {
  const { width, height, samples } = TREND;
  const highest = Math.max(1, ...rates);
  const xOf = (index: number) => (width * (samples - rates.length + index)) / (samples - 1);
  const yOf = (value: number) => height - 1 - ((height - 4) * value) / highest;
  const line = rates.map((value, index) => `${xOf(index).toFixed(1)},${yOf(value).toFixed(1)}`);
  const area = [`${xOf(0)},${height}`, ...line, `${width},${height}`];
  return svg(
    'svg',
    { class: 'trend', width, height },
    svg('polygon', { points: area.join(' ') }),
    svg('polyline', { points: line.join(' ') }),
  );
}
