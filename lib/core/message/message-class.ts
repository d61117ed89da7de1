import { KinoError } from './kino-error.js';
import { patternOf, withoutPartition } from './route.js';

/** A class decorated with `@KinoMessage`. */
export type MessageClass<T extends object = object> = new (...args: never[]) => T;

const routes = new WeakMap<object, string>();
const classes = new Map<string, MessageClass>();

export function declareClass(type: MessageClass, route: string): void {
  routes.set(type, route);
  classes.set(route, type);
}

export function routeOfClass(type: unknown): string {
  const route = routes.get(type as object);
  if (route !== undefined) return route;
  const what = typeof type === 'function' ? type.name : String(type);
  throw new KinoError(
    'BAD_MESSAGE',
    `${what} is not a message class. Decorate the class with @KinoMessage('some.identity'), and ` +
      'build messages with create(Class, fields) or new Class().',
  );
}

export function classOf(value: unknown): unknown {
  return typeof value === 'object' && value ? Object.getPrototypeOf(value)?.constructor : undefined;
}

export function isMessage(value: unknown): value is object {
  return routes.has(classOf(value) as object);
}

/** True as well for an instance of a message's subclass that lacks a decorator of its own. */
export function isMessageLike(value: unknown): boolean {
  for (let type = classOf(value); type; type = Object.getPrototypeOf(type)) {
    if (routes.has(type)) return true;
  }
  return false;
}

export function routeOfMessage(message: unknown): string {
  if (typeof message === 'function') {
    const { name } = message;
    throw new KinoError(
      'BAD_MESSAGE',
      `${name} is a class. Send an instance of a @KinoMessage: create(${name}, fields).`,
    );
  }
  return routeOfClass(classOf(message) ?? typeof message);
}

/** The class that this process last declared for a typed route. */
export function classOfRoute(route: string): MessageClass | undefined {
  return classes.get(withoutPartition(route));
}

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
