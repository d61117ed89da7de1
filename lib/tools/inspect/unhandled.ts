import { INSPECTION, routeName } from '../../core/message/route.js';
import { OTHER_ROUTES, type NodeReport } from '../../core/monitoring/reports.js';
import { WINDOW_MS, type RouteActivity } from './activity.js';
import type { RouteOwners } from './route-owners.js';

type SoughtRoute = Pick<RouteActivity, 'route' | 'service'>;

/** A route that messages wait for, or failed on in the last minute, and that has no handler. */
export interface UnhandledRoute extends SoughtRoute {
  /** Whether `service` has been seen to offer it. If not, it is only what a caller gave as `to`. */
  readonly wasOffered: boolean;
}

const NEVER_LISTED = [OTHER_ROUTES, routeName(INSPECTION)];

export function unhandledRoutes(
  routes: readonly RouteActivity[],
  reports: readonly NodeReport[],
  owners: RouteOwners,
): UnhandledRoute[] {
  const called = routes.filter(({ failures }) =>
    failures.some(({ code, step }) => code === 'NO_ROUTE' && step === undefined),
  );
  const undelivered = reports
    .flatMap(({ deadLetters }) => deadLetters)
    .filter(({ code, at }) => code === 'NO_ROUTE' && Date.now() - at < WINDOW_MS.failures)
    .map(({ route }) => ({ route, service: undefined }));
  const waiting = reports.flatMap(awaitedBy).filter(({ route }) => !owners.hasWildcardFor(route));

  const found = new Map<string, UnhandledRoute>();
  for (const wanted of [...called, ...undelivered, ...waiting]) {
    const { route, service = owners.serviceOf(route) } = wanted;
    if (NEVER_LISTED.includes(route) || owners.isOffered(route, service)) continue;
    const wasOffered = service !== undefined && service === owners.serviceOf(route);
    found.set(JSON.stringify([route, service]), { route, service, wasOffered });
  }
  return [...found.values()];
}

/** The messages that one node of the service `from` holds for a route without a handler. */
export interface Waiting extends SoughtRoute {
  readonly from: string;
  readonly messages: number;
}

export function waitingAt(
  from: string,
  report: NodeReport | undefined,
  owners: RouteOwners,
): Waiting[] {
  return (report ? awaitedBy(report) : [])
    .map(({ route, service = owners.serviceOf(route), messages }) => ({
      from,
      route,
      service,
      messages,
    }))
    .filter(
      ({ route, service }) =>
        !NEVER_LISTED.includes(route) &&
        !owners.isOffered(route, service) &&
        !owners.hasWildcardFor(route),
    );
}

/** A route with a channel has a handler, even if that is `local` and so in nobody's list. */
function awaitedBy({ stats: { waiting, channels } }: NodeReport): NodeReport['stats']['waiting'] {
  return waiting.filter(({ route }) => !channels.some((channel) => channel.route === route));
}
