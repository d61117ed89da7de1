import { routeOfClass } from '../../core/message/message-class.js';
import { patternRoute } from '../../core/message/pattern-route.js';

/** The route of a message class or of a pattern. */
export function routeOf(classOrPattern: unknown): string {
  if (typeof classOrPattern === 'function') return routeOfClass(classOrPattern);
  if (classOrPattern !== null && ['string', 'number', 'object'].includes(typeof classOrPattern)) {
    return patternRoute(classOrPattern);
  }
  throw new TypeError(`A route is a pattern or a message class, not ${String(classOrPattern)}.`);
}
