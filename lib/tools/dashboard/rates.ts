import { WINDOW_MS, type RouteActivity } from '../inspect/activity.js';
import type { Picture } from '../inspect/survey.js';
import type { Alarms } from './alarms.js';
import { seriesId, type History } from './history.js';
import { sumOfQueues, type Queue } from './queues.js';
import type { Rates, RouteView, TrafficView } from './view.js';

const RECENT_SAMPLES = 30;
const MAX_ROUTES = 1_000;
const MAX_FAILURES_PER_ROUTE = 10;

const IDLE: Rates = { perSecond: 0, failuresPerSecond: 0 };

type RouteNames = Pick<RouteActivity, 'route' | 'service'>;

const keyOf = ({ service, route }: RouteNames): string => JSON.stringify([service, route]);

/** Every route that is offered, in use or missed: those in trouble first, and then the busiest. */
export function routesOf(
  picture: Picture,
  queues: readonly Queue[],
  history: History,
): RouteView[] {
  const { nodes, routes, unhandled } = picture;
  const deadLetterCodes = freshDeadLetterCodes(picture);
  const offered = nodes.flatMap((node) =>
    node.routes.map((route) => ({ service: node.service ?? '', route })),
  );
  const idle = [
    ...offered,
    ...unhandled,
    ...queues.map(({ route, to }) => ({ route, service: to })),
  ].map((names) => ({ ...names, ...IDLE, failures: [] }));
  const offeredKeys = new Set(offered.map(keyOf));
  // A durable event waits for one service's handler, even if other services hear it.
  const storedFor = queues
    .filter(({ isStored, to, waiting }) => isStored && to !== undefined && waiting > 0)
    .map(({ route, to }) => keyOf({ route, service: to }))
    .filter((key) => !offeredKeys.has(key));
  const missed = new Set([...unhandled.map(keyOf), ...storedFor]);
  const byKey = new Map([...idle, ...routes].map((route) => [keyOf(route), route]));
  const views = Array.from(byKey, ([key, route]): RouteView => {
    const series = seriesId(route.service, route.route);
    const rates = history.latest(series, 'perSecond', RECENT_SAMPLES);
    return {
      ...route,
      series,
      recent: rates.filter((rate) => rate !== null),
      failures: route.failures.slice(0, MAX_FAILURES_PER_ROUTE),
      deadLetterCode: deadLetterCodes.get(key),
      isUnhandled: missed.has(key),
      ...sumOfQueues(
        queues.filter((queue) => queue.route === route.route && queue.to === route.service),
      ),
    };
  });
  const trouble = (route: RouteView) =>
    Number(
      route.isUnhandled ||
        route.failures.length + route.waiting + route.parked > 0 ||
        route.deadLetterCode !== undefined,
    );
  return views
    .toSorted((a, b) => trouble(b) - trouble(a) || b.perSecond - a.perSecond)
    .slice(0, MAX_ROUTES);
}

/** By route and reporting service. The newest is entered last, and so is the one that stays. */
function freshDeadLetterCodes({ nodes, deadLetters }: Picture): Map<string, string> {
  const services = new Map(nodes.map(({ id, service = '' }) => [id, service]));
  const fresh = deadLetters.filter(({ at }) => Date.now() - at < WINDOW_MS.failures).toReversed();
  return new Map(
    fresh.map(({ route, node, code }) => [keyOf({ route, service: services.get(node) }), code]),
  );
}

/**
 * A blocked channel or a queue is an edge even if nothing gets through it. So is each `earlier` edge, so that the
 * graph keeps its shape when the replicas that counted an edge have gone.
 */
export function trafficOf(
  { traffic }: Picture,
  queues: readonly Queue[],
  blocked: readonly { from: string; to: string }[],
  earlier: readonly TrafficView[],
  alarms: Alarms,
): TrafficView[] {
  const held = queues.flatMap(({ from, to }) => (to === undefined ? [] : { from, to }));
  const idle = [...earlier, ...blocked, ...held].map(({ from, to }) => ({ from, to, ...IDLE }));
  const edges = [...idle, ...traffic];
  const byEnds = new Map(edges.map((edge) => [JSON.stringify([edge.from, edge.to]), edge]));
  return Array.from(byEnds.values(), (edge) => ({
    ...edge,
    ...sumOfQueues(queues.filter(({ from, to }) => from === edge.from && to === edge.to)),
    isBlocked: blocked.some(({ from, to }) => from === edge.from && to === edge.to),
    hasFailed: alarms.check([edge.from, edge.to], edge),
  }));
}
