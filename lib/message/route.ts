/**
 * A route is a string. A pattern's route is the pattern as Nest normalises it. A typed route is
 * `identity@version` behind a mark that keeps it apart from every pattern that people write.
 */
const TYPED = '\u0001';

export const MAX_ROUTE_LENGTH = 8192;

export function typedRoute(identity: string, version: string): string {
  return `${TYPED}${identity}@${version}`;
}

export function isTypedRoute(route: string): boolean {
  return route.startsWith(TYPED);
}

/** The route as errors, logs and `nodes()` show it. */
export function routeName(route: string): string {
  return isTypedRoute(route) ? route.slice(1) : route;
}

/** The pattern, or a typed route's identity. */
export function patternOf(route: string): string {
  return isTypedRoute(route) ? route.slice(1, route.lastIndexOf('@')) : route;
}

/** The route's name in quotes, for a sentence. */
export function quoted(route: string): string {
  return `"${routeName(route).slice(0, 200)}"`;
}
