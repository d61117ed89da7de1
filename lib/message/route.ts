/*
 * A route is a string. A pattern's route is the pattern as Nest normalises it. The other kinds are
 * set apart by control characters, which no pattern that people write contains.
 */

/** Before `identity@version`. */
const TYPED = '\u0001';
/** Between a route and its partition. */
const PARTITION = '\u0002';
/** Before the route of a tap: a listener that hears the events of other routes, and takes no request. */
const TAP = '\u0004';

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

export function tapOn(route: string): string {
  return TAP + route;
}

export function isTap(route: string): boolean {
  return route.startsWith(TAP);
}

/** As in NATS: between dots, `*` stands for one word, and a last `>` for one or more. */
export function hasWildcards(pattern: string): boolean {
  return !isTypedRoute(pattern) && /(?:^|\.)(?:\*(?:\.|$)|>$)/.test(withoutPartition(pattern));
}

export function isWildcardTap(route: string): boolean {
  return isTap(route) && hasWildcards(route.slice(1));
}

/** Whether `tap` hears the events of `route`. Wildcards match patterns, never typed routes. */
export function hears(tap: string, route: string): boolean {
  if (tap === tapOn(route)) return true;
  if (!isWildcardTap(tap) || isTypedRoute(route)) return false;
  const [wanted = '', wantedPartition] = tap.slice(1).split(PARTITION);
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
  const untapped = isTap(route) || route === INSPECTION ? route.slice(1) : route;
  return (isTypedRoute(untapped) ? untapped.slice(1) : untapped).replace(PARTITION, '#');
}

/** The pattern, or a typed route's identity. */
export function patternOf(route: string): string {
  const plain = withoutPartition(isTap(route) ? route.slice(1) : route);
  return isTypedRoute(plain) ? plain.slice(1, plain.lastIndexOf('@')) : plain;
}

/** The route's name in quotes, for a sentence. */
export function quoted(route: string): string {
  return `"${routeName(route).slice(0, 200)}"`;
}
