import type { View } from '../lib/tools/dashboard/view.js';
import { showBacklogs } from './backlogs.js';
import { find } from './dom.js';
import { Feed, type News } from './feed.js';
import { ServiceGraph } from './graph.js';
import { noticeOf, showNotice, showRendezvous, showTotals } from './overview.js';
import { createPlots } from './plots.js';
import { RouteOrder, type Column } from './route-order.js';
import { showRoutes, type Selection } from './routes.js';
import { seriesOf, showScope } from './scope.js';
import { showTrouble } from './trouble.js';

const graph = new ServiceGraph();
const showPlots = createPlots();
const feed = new Feed(hear);
const order = new RouteOrder();
const filter = find<HTMLInputElement>('#filter');
let view: View | undefined;
let selection: Selection = {};
let hovered: string | undefined;
/** A finger leaves `:hover` behind where it has tapped, so only a mouse counts as pointing. */
let hasMouse = true;

function hear(news: News): void {
  if (news.kind === 'view') view = news.view;
  find('#login').hidden = news.kind !== 'locked';
  find('main').hidden = news.kind === 'locked' || !view;
  find('main').classList.toggle('stale', news.kind === 'unreachable');
  showRendezvous(news.kind === 'view' ? news.view.rendezvous : undefined);
  if (news.kind === 'locked') {
    const detail = 'It is in KINO_DASHBOARD_TOKEN, or the file given as --token-file.';
    showNotice(news.wasRefused ? { tone: 'failing', title: 'Wrong token.', detail } : undefined);
    find('#token').focus();
  } else if (news.kind === 'unreachable') {
    const shown = view ? `This is the network at ${new Date(view.at).toLocaleTimeString()}. ` : '';
    const title = 'The dashboard’s server does not answer.';
    showNotice({ tone: 'failing', title, detail: `${shown}Trying again every second.` });
  } else {
    showNotice(noticeOf(news.view));
    dropWhatLeft(news.view);
    render();
  }
}

function render(): void {
  if (!view) return;
  showTotals(view);
  graph.show(view, selection.service, hovered);
  showTrouble(view);
  showBacklogs(view);
  showScope(view, selection);
  // Until the server has sent the series that was chosen, the one at hand belongs to another title.
  showPlots(view.history.series === seriesOf(view, selection) ? view.history : undefined);
  showRoutes(view, selection, filter.value, order, hasMouse);
}

function select(next: Selection): void {
  selection = next;
  if (view) feed.follow(seriesOf(view, selection));
  render();
}

/** Without a column, the failing routes come first again. */
function sortBy(column: Column | undefined): void {
  if (column) order.choose(column);
  else order.reset();
  render();
}

function toggleRoute(route: string): void {
  select({ ...selection, route: route === selection.route ? undefined : route });
  // On a phone the plots are a screen or more above the table.
  if (selection.route && !hasMouse) find('#over-time').scrollIntoView();
}

function dropWhatLeft({ services, routes }: View): void {
  const service = services.find(({ name }) => name === selection.service)?.name;
  const route = routes.find(({ series }) => series === selection.route)?.series;
  if (service !== selection.service || route !== selection.route) select({ service, route });
}

function pointedAt({ target }: Event, kind: 'service' | 'route' | 'column'): string | undefined {
  return (target as Element).closest(`[data-${kind}]`)?.getAttribute(`data-${kind}`) ?? undefined;
}

function choose(event: Event): void {
  const [service, route] = [pointedAt(event, 'service'), pointedAt(event, 'route')];
  const column = pointedAt(event, 'column') as Column | undefined;
  if (column || (event.target as Element).id === 'failing-first') sortBy(column);
  else if (service !== undefined) select(service === selection.service ? {} : { service });
  else if (route) toggleRoute(route);
  else if ((event.target as Element).id === 'show-all') select({});
}

function hover(service: string | undefined): void {
  if (service !== hovered && view) graph.show(view, selection.service, (hovered = service));
}

document.addEventListener('click', choose);
document.addEventListener('keydown', ({ key }) => key === 'Escape' && select({}));
find('#graph').addEventListener('keydown', (event) => {
  if (event.key !== 'Enter' && event.key !== ' ') return;
  event.preventDefault();
  choose(event);
});
document.addEventListener('pointerover', (event) => {
  hasMouse = event.pointerType === 'mouse';
  hover(hasMouse ? pointedAt(event, 'service') : undefined);
});
find('#graph').addEventListener('pointerleave', () => hover(undefined));
find('#login').addEventListener('submit', (event) => {
  event.preventDefault();
  feed.unlock(find<HTMLInputElement>('#token').value);
  find<HTMLFormElement>('#login').reset();
});
filter.addEventListener('input', render);
addEventListener('resize', render);
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', render);
feed.follow('all');
