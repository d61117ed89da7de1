import type { Picture } from '../inspect/survey.js';
import { seriesId, type History } from './history.js';
import type { Latency, Rates, RouteView, TrafficView } from './view.js';

const RECENT_SAMPLES = 30;
const MAX_ROUTES = 1_000;

/** Every route that is offered or in use, the busiest first. `pictures` has the newest last. */
export function routesOf(pictures: readonly Picture[], history: History): RouteView[] {
  const offered = (pictures.at(-1)?.nodes ?? []).flatMap(({ service = '', routes }) =>
    routes.map((route) => ({ service, route, ...IDLE })),
  );
  const measured = pictures.flatMap(({ routes }) => routes);
  const routes = averaged([...offered, ...measured], pictures.length, ({ service, route }) => [
    service,
    route,
  ]).map((route) => {
    const series = seriesId(route.service, route.route);
    const recent = history
      .latest(series, 'perSecond', RECENT_SAMPLES)
      .filter((rate) => rate !== null);
    return { ...route, series, recent };
  });
  // By the longer average, so that rows keep their places.
  const volume = ({ recent }: RouteView) => recent.reduce((sum, rate) => sum + rate, 0);
  return routes
    .toSorted((a, b) => volume(b) - volume(a) || a.route.localeCompare(b.route))
    .slice(0, MAX_ROUTES);
}

/** A blocked channel is an edge even if nothing gets through it. */
export function trafficOf(
  pictures: readonly Picture[],
  blocked: readonly { from: string; to: string }[],
): TrafficView[] {
  const edges = [
    ...blocked.map((ends) => ({ ...ends, ...IDLE })),
    ...pictures.flatMap(({ traffic }) => traffic),
  ];
  return averaged(edges, pictures.length, ({ from, to }) => [from, to]).map(
    ({ from, to, perSecond, failuresPerSecond }) => ({
      from,
      to,
      perSecond,
      failuresPerSecond,
      isBlocked: blocked.some((ends) => ends.from === from && ends.to === to),
    }),
  );
}

const IDLE: Rates = { perSecond: 0, failuresPerSecond: 0 };

/** Mean rates over `surveys`, with the latest latency that was measured. */
function averaged<Item extends Rates & Latency>(
  items: readonly Item[],
  surveys: number,
  namesOf: (item: Item) => string[],
): Item[] {
  const means = new Map<string, Item>();
  for (const item of items) {
    const key = JSON.stringify(namesOf(item));
    const mean = means.get(key);
    means.set(key, {
      ...item,
      perSecond: (mean?.perSecond ?? 0) + item.perSecond / surveys,
      failuresPerSecond: (mean?.failuresPerSecond ?? 0) + item.failuresPerSecond / surveys,
      p50Ms: item.p50Ms ?? mean?.p50Ms,
      p99Ms: item.p99Ms ?? mean?.p99Ms,
    });
  }
  return [...means.values()];
}
