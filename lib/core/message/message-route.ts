import { routeOfClass, type MessageClass } from './message-class.js';
import { patternOf } from './route.js';

/** What `@KinoMessage` was given. Errors and logs name the route `identity@version`. */
export interface MessageRoute {
  readonly identity: string;
  /** Always a string, since `2` and `'2'` are one version. */
  readonly version: string;
}

/** The identity and version of a message class. Throws a `KinoError` for any other class. */
export function routeOf(type: MessageClass): MessageRoute {
  const route = routeOfClass(type);
  return { identity: patternOf(route), version: route.slice(route.lastIndexOf('@') + 1) };
}
