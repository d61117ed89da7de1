import { KinoError } from '../message/kino-error.js';
import { quoted } from '../message/route.js';
import type { Directory } from './directory.js';
import type { Lane, Target } from './lane.js';

/** Why nothing could take a lane's message. `outage` says why the directory is missing, if it is. */
export function unroutable(
  lane: Lane,
  waitedMs: number,
  outage: string | undefined,
  directory: Directory,
): KinoError {
  const route = quoted(lane.route.name);
  const [target] = lane.remote;
  if (target) {
    const { identity: node, problem } = target.peer;
    const message = `Cannot reach ${node.id} at ${node.address} for ${route}: ${problem}.`;
    return new KinoError('UNAVAILABLE', message, { node: node.id });
  }
  const where = lane.node ? ` on node ${lane.node}` : lane.service ? ` in "${lane.service}"` : '';
  const message = `No handler for ${route}${where} appeared within routeTimeoutMs (${waitedMs}).`;
  return outage === undefined
    ? new KinoError('NO_ROUTE', message + hintFor(lane, directory))
    : new KinoError('UNAVAILABLE', `${message} ${outage}`);
}

function hintFor({ route: { name } }: Lane, directory: Directory): string {
  if (!directory.hasNews) return ' This node has no "rendezvous", so it knows no other.';
  const related = directory
    .relativesOf(name)
    .filter((other) => directory.offering(other).length > 0)
    .slice(0, 5);
  return related.length > 0 ? ` There is one for ${related.map(quoted).join(', ')}.` : '';
}

export function ambiguous({ route, rivals = [] }: Lane): KinoError {
  const names = rivals.map((service) => `"${service}"`).join(', ');
  return new KinoError(
    'AMBIGUOUS_ROUTE',
    `Several services handle ${quoted(route.name)}: ${names}. Choose one with the "to" option, or ` +
      'give the handlers the option "eventsOnly" or "shared".',
  );
}

export function notBack({ route }: Lane, service: string, graceMs: number): KinoError {
  const message = `"${service}" left, and was not back for ${quoted(route.name)} within restartGraceMs (${graceMs}).`;
  return new KinoError('UNAVAILABLE', message);
}

export function departed({ route, node }: Lane): KinoError {
  const message = `Node ${node} left before it took its copy of ${quoted(route.name)}.`;
  return new KinoError('UNAVAILABLE', message, { node });
}

export function dropped({ route, service }: Lane): KinoError {
  return new KinoError(
    'OVERLOADED',
    `"${service}" is blocked on ${quoted(route.name)}, and its handler has overflow: 'drop'.`,
  );
}

export function peerLost({ route }: Lane, { peer }: Target, reason: string): KinoError {
  const node = peer.identity;
  const message = `Lost ${node.id} before it finished ${quoted(route.name)}: ${reason}.`;
  return new KinoError('PEER_LOST', message, { node: node.id });
}

export function leftUnstarted({ route }: Lane, { peer }: Target): KinoError {
  const node = peer.identity.id;
  const message = `${node} shut down before it started ${quoted(route.name)}, and no other node took it.`;
  return new KinoError('CLOSED', message, { node });
}

export function stranded({ route }: Lane): KinoError {
  return new KinoError(
    'NO_ROUTE',
    `No handler for ${quoted(route.name)} is left beyond this bridge.`,
  );
}
