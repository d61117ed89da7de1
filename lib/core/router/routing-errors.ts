import type { Feature } from '../link/hello.js';
import { KinoError, type KinoErrorCode } from '../message/kino-error.js';
import { quoted, routeName } from '../message/route.js';
import type { Destination } from './destination.js';
import type { Directory } from './directory.js';
import type { RoutedCopy } from './routed-copy.js';
import type { Target } from './target.js';

/** Why nothing could take a copy within `routeTimeoutMs`. */
export function unroutable(
  destination: Destination,
  waitedMs: number,
  directory: Directory,
): KinoError {
  const {
    node,
    service,
    remote: [target],
  } = destination;
  const route = quoted(destination.route);
  if (target) {
    const { identity, outage } = target.peer;
    const message = `Cannot reach ${identity.id} at ${identity.address} for ${route}: ${outage?.reason}.`;
    return new KinoError('UNAVAILABLE', message, { node: identity.id });
  }
  const where = node ? ` on node ${node}` : service ? ` in "${service}"` : '';
  const message = `No handler for ${route}${where} appeared within routeTimeoutMs (${waitedMs}).`;
  return directory.hasNews || directory.outage === undefined
    ? new KinoError('NO_ROUTE', message + hintFor(destination.route, directory))
    : new KinoError('UNAVAILABLE', `${message} ${directory.outage}`);
}

function hintFor(route: string, directory: Directory): string {
  if (!directory.hasNews) return ' This node has no "rendezvous", so it knows no other.';
  if (directory.outage) return ` One may have started unseen. ${directory.outage}`;
  const related = directory
    .relativesOf(route)
    .filter((other) => directory.offering(other).length > 0)
    .slice(0, 5);
  return related.length > 0 ? ` There is one for ${related.map(quoted).join(', ')}.` : '';
}

/** Says, for the error of a copy that timed out, whether it spent the time waiting for a channel. */
export function whatItWaitedFor({ state, destination }: RoutedCopy): string {
  const target =
    state === 'waiting'
      ? destination.targets.find(({ channel }) => channel?.load.messages)
      : undefined;
  if (!target) return '';
  const { node, channel } = target;
  return ` It was still waiting for its channel to "${node.service}", which has ${channel!.load.messages} unfinished messages and is blocked.`;
}

export function ambiguous({ route, rivals = [] }: Destination): KinoError {
  const names = rivals.map((service) => `"${service}"`).join(', ');
  return new KinoError(
    'AMBIGUOUS_ROUTE',
    `Several services handle ${quoted(route)}: ${names}. Choose one with the "to" option, or ` +
      'give the handlers the option "eventsOnly" or "shared".',
  );
}

export function notBack({ route }: Destination, service: string, graceMs: number): KinoError {
  const message = `"${service}" left, and was not back for ${quoted(route)} within restartGraceMs (${graceMs}).`;
  return new KinoError('UNAVAILABLE', message);
}

export function notBackByShutdown({ route, absence }: Destination, nodeId: string): KinoError {
  const message = `"${absence!.service}" left, and was not back for ${quoted(route)} before ${nodeId} shut down.`;
  return new KinoError('CLOSED', message);
}

export function departed({ route, node }: Destination): KinoError {
  const message = `Node ${node} left before it took its copy of ${quoted(route)}.`;
  return new KinoError('UNAVAILABLE', message, { node });
}

export function dropped({ route, service }: Destination): KinoError {
  return new KinoError(
    'OVERLOADED',
    `"${service}" is blocked on ${quoted(route)}, and its handler has overflow: 'drop'.`,
  );
}

export function peerLost({ route }: Destination, { peer }: Target, reason: string): KinoError {
  const node = peer.identity.id;
  const message = `Lost ${node} before it finished ${quoted(route)}: ${reason}.`;
  return new KinoError('PEER_LOST', message, { node });
}

export function leftUnstarted({ route }: Destination, { peer }: Target): KinoError {
  const node = peer.identity.id;
  const message = `${node} shut down before it started ${quoted(route)}, and no other node took it.`;
  return new KinoError('CLOSED', message, { node });
}

export function noneLeft({ route }: Destination): KinoError {
  return new KinoError('NO_ROUTE', `No handler for ${quoted(route)} is left beyond this node.`);
}

export function tooOld({ route }: Destination, { peer }: Target, feature: Feature): KinoError {
  const { id } = peer.identity;
  const message = `${quoted(route)} needs the feature "${feature}", which ${id} is too old to have. Upgrade nestjs-kino there.`;
  return new KinoError('UNAVAILABLE', message, { node: id });
}

/** The receiver has reported the failure in full, as a dead letter. Only its code comes back. */
export function failedThere(
  { envelope, target, service }: RoutedCopy,
  code: KinoErrorCode,
): KinoError {
  const node = target!.node.id;
  const message = `"${service}" did not handle ${quoted(envelope.route)} (${code}). A dead letter there says more.`;
  return new KinoError(code, message, { route: routeName(envelope.route), node, mayHaveRun: true });
}
