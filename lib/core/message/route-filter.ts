import { hasWildcards, hears, isListenerRoute, listenerRoute } from './route.js';
import { patternOf, routeName, withoutPartition } from './route.js';

/**
 * Tells whether a list of names, wildcards and prefixes covers a route. A name means a pattern, or an
 * identity in any version or in one; in any partition or in one. A prefix ends in `*`, `>` or a dot.
 */
export function filterOf(entries: readonly string[]): (route: string) => boolean {
  const names = new Set(entries);
  const prefixes = entries
    .filter((entry) => /[*>.]$/.test(entry))
    .map((entry) => entry.replace(/[*>]$/, ''));
  const wildcards = entries.filter(hasWildcards).map(listenerRoute);
  return (route) => {
    const pattern = patternOf(route);
    const spellings = [pattern, routeName(withoutPartition(route)), routeName(route)];
    // A wildcard is covered only if all that it can match is. So its words before the first `*` or `>`
    // must start with one of the prefixes.
    const fixed =
      isListenerRoute(route) && hasWildcards(pattern)
        ? pattern.replace(/(?<=^|\.)[*>](?:\..*)?$/s, '')
        : pattern;
    return (
      spellings.some((name) => names.has(name)) ||
      prefixes.some((prefix) => fixed.startsWith(prefix)) ||
      wildcards.some((wildcard) => !hasWildcards(pattern) && hears(wildcard, pattern))
    );
  };
}
