import { KinoError } from '../../core/message/kino-error.js';
import { patternRoute } from '../../core/message/pattern-route.js';
import {
  hears,
  inPartition,
  isListenerRoute,
  isTypedRoute,
  isWildcardRoute,
  listenerRoute,
  matchesWildcard,
} from '../../core/message/route.js';
import { patternOf, quoted, routeName, withoutPartition } from '../../core/message/route.js';
import { DEFAULT_THRESHOLD } from '../../core/message/threshold.js';
import { Trait, type NodeDescription } from '../../core/rendezvous/offer.js';
import type { CallOptions } from '../../node/message-options.js';
import { parseJson } from '../../core/runtime/json-input.js';

const MAX_SUGGESTIONS = 5;

/** What was typed for a route. Only the network can say whether a bare name is a typed identity. */
export interface RouteQuery {
  readonly name: string;
  readonly mayBeTyped: boolean;
  /** Whether it is sent as an event. Listener routes hear only those. */
  readonly isEvent: boolean;
}

export function wantedBy(
  text: string,
  isEvent: boolean,
  nodes: readonly NodeDescription[],
): RouteQuery {
  // A pattern spelled as `kino routes` shows it is taken as it is.
  if (!/^\s*[{["]/.test(text) || nodes.some(({ offers }) => offers.has(text))) {
    return { name: text, mayBeTyped: true, isEvent };
  }
  const pattern = parseJson({ name: 'the pattern', text });
  return { name: patternRoute(pattern), mayBeTyped: false, isEvent };
}

/** The route, without its partition, or why there is none. Throws if there are several. */
export function lookUp(
  wanted: RouteQuery,
  options: CallOptions,
  nodes: readonly NodeDescription[],
): string | KinoError {
  const { to, node, partition } = options;
  const chosen = nodes.filter(
    ({ id, service }) => (node ?? id) === id && (to ?? service) === service,
  );
  const matches = matchesOf(wanted, chosen).filter(
    (route) => route === inPartition(withoutPartition(route), partition),
  );
  const routes = matches.map(withoutPartition);
  const exact = routes.find((route) => isTypedRoute(route) && routeName(route) === wanted.name);
  if (exact !== undefined || routes.length === 1) return exact ?? routes[0]!;
  if (routes.length > 1) {
    // A handler that takes both kinds of a name does not say which is meant.
    const isMeant = (route: string): boolean =>
      chosen.some(({ offers }) => {
        const offer = offers.get(route) ?? offers.get(listenerRoute(route));
        return offer !== undefined && !(offer.traits & Trait.EitherKind);
      });
    const [meant = wanted.name, ...others] = matches.filter(isMeant).map(withoutPartition);
    if (others.length > 0) throw ambiguous(wanted.name, [meant, ...others]);
    return meant;
  }
  const route = inPartition(wanted.name, partition);
  const takes = wanted.isEvent ? hears : matchesWildcard;
  if (chosen.some(({ offers }) => [...offers.keys()].some((each) => takes(each, route))))
    return wanted.name;

  const where = node ? ` on node ${node}` : to ? ` in "${to}"` : '';
  const what = wanted.isEvent ? 'Nothing listens to' : 'No handler for';
  const message = `${what} ${quoted(route)}${where}. ${adviceOn(wanted, nodes)}`;
  return new KinoError('NO_ROUTE', message, { route: routeName(route) });
}

/** The node with the routes that it would offer if it had the right, so that the router can say that it lacks that. */
export function withBarred(node: NodeDescription): NodeDescription {
  const offer = { traits: 0, threshold: DEFAULT_THRESHOLD };
  const barred = Array.from(node.barred?.keys() ?? [], (route) => [route, offer] as const);
  return { ...node, offers: new Map([...barred, ...node.offers]) };
}

export function ambiguous(name: string, routes: readonly string[]): KinoError {
  const choices = routes
    .map((route) =>
      isTypedRoute(route) ? routeName(route) : `the pattern '${JSON.stringify(route)}'`,
    )
    .toSorted();
  return new KinoError(
    'AMBIGUOUS_ROUTE',
    `"${name}" could be ${choices.join(' or ')}. Name one of them.`,
  );
}

/** The routes that the name fits, in any partition. */
export function matchesOf(
  { name, mayBeTyped, isEvent }: RouteQuery,
  nodes: readonly NodeDescription[],
): string[] {
  return routesOf(nodes, isEvent).filter((route) => {
    const plain = withoutPartition(route);
    if (!isTypedRoute(plain)) return plain === name;
    return mayBeTyped && (patternOf(plain) === name || routeName(plain) === name);
  });
}

function routesOf(nodes: readonly NodeDescription[], withTaps: boolean): string[] {
  const routes = nodes
    .flatMap(({ offers }) => [...offers.keys()])
    .filter((route) => !isListenerRoute(route) || (withTaps && !isWildcardRoute(route)));
  return [...new Set(routes.map((route) => (isListenerRoute(route) ? route.slice(1) : route)))];
}

function adviceOn(wanted: RouteQuery, nodes: readonly NodeDescription[]): string {
  const elsewhere = nodes.flatMap((node) =>
    matchesOf(wanted, [node]).map((route) => {
      const partition = route.slice(withoutPartition(route).length + 1);
      return `"${node.service}"${partition && ` with --partition ${partition}`}`;
    }),
  );
  if (elsewhere.length > 0) return `It is handled by ${some(elsewhere)}.`;
  if (/.#./.test(wanted.name)) return 'Give a partition with --partition.';
  const stem = wanted.name.replace(/(?<=.)@[^@]*$/, '').toLowerCase();
  const similar = routesOf(nodes, wanted.isEvent).filter((route) => {
    const other = patternOf(route).toLowerCase();
    return other.includes(stem) || stem.includes(other);
  });
  return similar.length > 0
    ? `Did you mean ${some(similar.map(quoted))}?`
    : '"kino routes" lists what there is.';
}

function some(choices: readonly string[]): string {
  return [...new Set(choices)].toSorted().slice(0, MAX_SUGGESTIONS).join(' or ');
}
