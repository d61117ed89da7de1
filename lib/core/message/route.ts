/*
 * A route is a string. A pattern's route is its text, which `patternRoute` gives. The other kinds are
 * set apart by control characters, which no pattern that people write contains.
 */

/** Before `identity@version`. */
const TYPED = '\u0001';
/** Between a route and its partition. */
const PARTITION = '\u0002';
/** Before a listener route: one that only hears the events of other routes, as a wildcard does. */
const LISTENER = '\u0004';

export const MAX_ROUTE_LENGTH = 8192;

/** The route on which every node answers `kino top` and its like. No node announces it. */
export const INSPECTION = '\u0005inspection';

export function typedRoute(identity: string, version: string): string {
  return `${TYPED}${identity}@${version}`;
}

export function isTypedRoute(route: string): boolean {
  return route.startsWith(TYPED);
}

export function inPartition(route: string, partition: string | undefined): string {
  return partition === undefined ? route : `${route}${PARTITION}${partition}`;
}

export function withoutPartition(route: string): string {
  const end = route.indexOf(PARTITION);
  return end < 0 ? route : route.slice(0, end);
}

/** Whether two typed routes have one identity and one partition, and differ in their version. */
export function isOtherVersion(one: string, other: string): boolean {
  const isComparable = isTypedRoute(one) && isTypedRoute(other) && one !== other;
  const hasSamePartition = one.split(PARTITION)[1] === other.split(PARTITION)[1];
  return isComparable && hasSamePartition && patternOf(one) === patternOf(other);
}

export function listenerRoute(route: string): string {
  return LISTENER + route;
}

export function isListenerRoute(route: string): boolean {
  return route.startsWith(LISTENER);
}

/** As in NATS: between dots, `*` stands for one word, and a last `>` for one or more. An object pattern has none. */
export function hasWildcards(pattern: string): boolean {
  const isWords = !isTypedRoute(pattern) && !pattern.startsWith('{"');
  return isWords && /(?:^|\.)(?:\*(?:\.|$)|>$)/.test(withoutPartition(pattern));
}

export function isWildcardRoute(route: string): boolean {
  return isListenerRoute(route) && hasWildcards(route.slice(1));
}

/** Whether the listener route `listener` hears the events of `route`. */
export function hears(listener: string, route: string): boolean {
  if (listener === listenerRoute(route)) return true;
  return isListenerRoute(listener) && matchesWildcard(listener.slice(1), route);
}

/** Of two wildcards that match one pattern, the one with the earlier plain word, or else `*`, sorts first. */
export function bySpecificity(one: string, other: string): number {
  const rank = (wildcard: string): string =>
    withoutPartition(wildcard)
      .split('.')
      .map((token) => ['*', '>'].indexOf(token) + 1)
      .join('');
  return rank(one).localeCompare(rank(other));
}

/** Wildcards match patterns, never typed routes. */
export function matchesWildcard(wildcard: string, route: string): boolean {
  if (!hasWildcards(wildcard) || isTypedRoute(route) || route === INSPECTION) return false;
  const [wanted = '', wantedPartition] = wildcard.split(PARTITION);
  const [subject = '', partition] = route.split(PARTITION);
  const [tokens, words] = [wanted.split('.'), subject.split('.')];
  const hasTail = tokens.at(-1) === '>';
  const fixed = hasTail ? tokens.slice(0, -1) : tokens;
  return (
    partition === wantedPartition &&
    (hasTail ? words.length > fixed.length : words.length === fixed.length) &&
    fixed.every((token, index) => token === '*' || token === words[index])
  );
}

/** The route as errors, logs and `nodes()` show it: `pattern` or `identity@version`, then `#partition`. */
export function routeName(route: string): string {
  const plain = isListenerRoute(route) || route === INSPECTION ? route.slice(1) : route;
  return (isTypedRoute(plain) ? plain.slice(1) : plain).replace(PARTITION, '#');
}

/** As `routeName`, but one name for all versions of a typed route: `identity@`, then `#partition`. */
export function withoutVersion(route: string): string {
  const partition = route.split(PARTITION)[1];
  return routeName(isTypedRoute(route) ? inPartition(`${patternOf(route)}@`, partition) : route);
}

/** The pattern, or a typed route's identity. */
export function patternOf(route: string): string {
  const plain = withoutPartition(isListenerRoute(route) ? route.slice(1) : route);
  return isTypedRoute(plain) ? plain.slice(1, plain.lastIndexOf('@')) : plain;
}

/** The route's name in quotes, for a sentence. */
export function quoted(route: string): string {
  return `"${routeName(route).slice(0, 200)}"`;
}
