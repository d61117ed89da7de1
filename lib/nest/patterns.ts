import { routeOfClass } from '../message/message-class.js';
import { transformPatternToRoute } from './nest-internals.js';

/** The route of a message class, or of a pattern as Nest normalises it. */
export function routeOf(classOrPattern: unknown): string {
  if (typeof classOrPattern === 'function') return routeOfClass(classOrPattern);
  const route: unknown = transformPatternToRoute(classOrPattern as string);
  if (typeof route === 'string') return route;
  throw new TypeError(`A route is a pattern or a message class, not ${String(classOrPattern)}.`);
}
