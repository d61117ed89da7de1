import type { RouteView, View } from '../lib/dashboard/view.js';
import { classes, find, html, show, svg } from './dom.js';
import { duration, failureShare, isFailing, rate, serviceName } from './format.js';

const MAX_ROWS = 200;
const TREND = { width: 120, height: 20, samples: 30 };

export interface Selection {
  readonly service?: string;
  /** The series of a route. */
  readonly route?: string;
}

export function showRoutes({ routes }: View, selection: Selection, filter: string): void {
  const wanted = filter.trim().toLowerCase();
  const matching = routes
    .filter(({ service }) => selection.service === undefined || service === selection.service)
    .filter(({ route, service }) => `${route} ${service}`.toLowerCase().includes(wanted))
    .toSorted((a, b) => Number(isFailing(b)) - Number(isFailing(a)));
  if (matching.length === 0) {
    const text = routes.length === 0 ? 'No service offers a route.' : 'No route matches.';
    return show(find('#routes'), html('p', { class: 'empty' }, text));
  }
  const headings = ['Route', 'Service', 'Last 30 s', 'Rate', 'p50', 'p99', 'Errors'];
  const rows = matching.slice(0, MAX_ROWS).map((route) => rowOf(route, selection));
  const hidden = matching.length - rows.length;
  show(
    find('#routes'),
    html(
      'table',
      {},
      html('thead', {}, html('tr', {}, ...headings.map((text) => html('th', {}, text)))),
      html('tbody', {}, ...rows),
    ),
    hidden > 0 && html('p', { class: 'empty' }, `${hidden} quieter routes: filter to see them.`),
  );
}

function rowOf(route: RouteView, selection: Selection): Element {
  const isSelected = route.series === selection.route;
  const name = html(
    'button',
    { title: route.route, 'aria-pressed': String(isSelected) },
    route.route,
  );
  return html(
    'tr',
    {
      'data-route': route.series,
      class: classes(isSelected && 'selected', route.perSecond === 0 && 'quiet'),
    },
    html('td', {}, name),
    html('td', { title: route.service }, serviceName(route.service)),
    html('td', {}, trendOf(route.recent)),
    html('td', {}, rate(route.perSecond)),
    html('td', {}, duration(route.p50Ms)),
    html('td', {}, duration(route.p99Ms)),
    html(
      'td',
      { class: isFailing(route) ? 'failing' : 'quiet' },
      route.failuresPerSecond > 0 ? failureShare(route) : '–',
    ),
  );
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
