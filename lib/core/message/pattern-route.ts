/*
 * A sender and a handler meet only if both turn a pattern into the same text. Nest's own function
 * for that has changed between its versions, and sorts keys by the locale of the process. So this
 * package has its own. It agrees with Nest 12 in an English locale, except that it does not cut a
 * large pattern short, which would give several patterns one route.
 */

/** No pattern that people write is this deep, so one that is has a cycle. */
const MAX_DEPTH = 64;
const NON_ASCII = /[^\p{ASCII}]/u;

/** The route of a pattern. Throws unless it is a string, a number or an object. */
export function patternRoute(pattern: unknown): string {
  if (typeof pattern === 'string' || typeof pattern === 'number') return String(pattern);
  if (typeof pattern === 'object' && pattern !== null) return textOf(pattern, 0);
  throw new TypeError(
    'A pattern is a string, a number or a plain object. To send a typed message, pass an ' +
      'instance of its class, such as create(Class, fields).',
  );
}

/** As in Nest, an array is written as an object whose keys are its indexes. */
function textOf(value: unknown, depth: number): string {
  if (typeof value === 'string') return inQuotes(value);
  if (typeof value !== 'object' || value === null) return String(value);
  if (depth === MAX_DEPTH) {
    throw new TypeError(`A pattern cannot have a cycle, or more than ${MAX_DEPTH} levels.`);
  }
  const fields = Object.keys(value)
    .toSorted(compareKeys)
    .map((key) => `${inQuotes(key)}:${textOf(Reflect.get(value, key), depth + 1)}`);
  return `{${fields.join(',')}}`;
}

function inQuotes(text: string): string {
  return `"${text.replace(/["\\]/g, '\\$&')}"`;
}

/** ASCII keys come first, as an English dictionary has them. The others follow by UTF-16 code unit. */
function compareKeys(one: string, other: string): number {
  const [isAscii, isOtherAscii] = [!NON_ASCII.test(one), !NON_ASCII.test(other)];
  if (isAscii !== isOtherAscii) return isAscii ? -1 : 1;
  return (isAscii && one.localeCompare(other, 'en')) || (one < other ? -1 : 1);
}
