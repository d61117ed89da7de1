import { quoted, routeName } from '../../core/message/route.js';
import type { NodeReport } from '../../core/monitoring/reports.js';
import { Trait } from '../../core/rendezvous/offer.js';
import { claims } from '../../node/clashes.js';
import type { NodeApi } from '../../node/node-api.js';
import { RouteOwners } from '../inspect/route-owners.js';
import { listedNodes } from '../inspect/survey.js';
import { unhandledRoutes } from '../inspect/unhandled.js';
import type { Finding } from './finding.js';

/** A warning, since a route that carries only events, or is always sent with `to`, works as it is. */
export function judgeRivals(tool: NodeApi): Finding[] {
  const claimants = new Map<string, Set<string>>();
  const messages = new Set<string>();
  for (const { service, offers } of tool.router.directory.others()) {
    for (const [route, offer] of offers) {
      if (!claims(route, offer)) continue;
      claimants.set(route, (claimants.get(route) ?? new Set<string>()).add(`"${service}"`));
      if (offer.traits & Trait.HasRivals) {
        messages.add(
          `Several methods in "${service}" handle ${quoted(route)}; its log names them.`,
        );
      }
    }
  }
  for (const [route, services] of claimants) {
    const names = [...services].toSorted().join(', ');
    if (services.size > 1) messages.add(`Several services handle ${quoted(route)}: ${names}.`);
  }
  const remedy =
    'A request that could mean either fails with AMBIGUOUS_ROUTE. Give a handler that only listens the option "eventsOnly", or an interchangeable one "shared".';
  return [...messages]
    .toSorted()
    .map((message) => ({ check: 'route', status: 'warn', message, remedy }));
}

/** A failure if messages wait for the route or have just failed on it. A service may also have been retired on purpose. */
export function judgeMissingHandlers(tool: NodeApi, reports: readonly NodeReport[]): Finding[] {
  const owners = new RouteOwners();
  owners.update(listedNodes(tool));
  const left = tool.router.directory
    .departed()
    .flatMap(({ service, offers }) =>
      [...offers].flatMap(([route, { traits }]) =>
        traits & Trait.Ephemeral ? [] : { route: routeName(route), service },
      ),
    );
  const stored = reports
    .flatMap(({ stats }) => stats.durable ?? [])
    .filter(({ service, backlog }) => service && backlog > 0);
  const wanted = [
    ...unhandledRoutes([], reports, owners),
    ...stored.filter(({ route, service }) => !owners.isOffered(route, service)),
  ];
  const findings = new Map<string, Finding>();
  for (const { route, service } of [
    ...left.filter((each) => !owners.isOffered(each.route, each.service)),
    ...wanted,
  ]) {
    const former = service ?? left.find((each) => each.route === route)?.service;
    const isWanted = wanted.some(
      (each) => each.route === route && (each.service ?? former) === former,
    );
    const isStored = stored.some((each) => each.route === route && each.service === former);
    const lack = former
      ? `The handlers of "${route}" in "${former}" have all gone`
      : `"${route}" has no handler`;
    findings.set(lack, {
      check: 'route',
      status: isWanted ? 'fail' : 'warn',
      message: `${lack}${isWanted ? ', and messages wait for it or have failed' : ''}.`,
      remedy: isStored
        ? 'Start that service. If it has a new name, run `kino durable rename`, and if it is gone for good, `kino durable forget`.'
        : 'Start the service that handles it. If you have renamed or removed that, this passes a minute after the last message for it.',
    });
  }
  return [...findings.values()].toSorted((a, b) => a.message.localeCompare(b.message));
}

/** Every replica of a producer reports the same backlogs. */
export function judgeParked(reports: readonly NodeReport[]): Finding[] {
  const messages = reports
    .flatMap(({ stats }) => stats.durable ?? [])
    .filter(({ parked }) => parked > 0)
    .map(({ producer, route }) => `Durable messages of "${route}" from "${producer}" are parked.`);
  const remedy = 'List them with `kino durable parked`, and retry or discard them.';
  return [...new Set(messages)]
    .toSorted()
    .map((message) => ({ check: 'route', status: 'warn', message, remedy }));
}
