import { label, options, refuse } from '../runtime/checks.js';
import { describeError } from '../runtime/log.js';
import { refuseHiddenDecorators } from '../../adapters/classes/bundle-check.js';
import { shapeOf } from '../../adapters/classes/class-shape.js';
import { KinoError } from './kino-error.js';
import type { DeclaredFields, MessageFields } from '../../adapters/classes/message-fields.js';
import { typedRoute, withoutPartition } from './route.js';

/** A class decorated with `@KinoMessage`. */
export type MessageClass<T extends object = object> = new (...args: never[]) => T;

export interface KinoMessageOptions {
  /** Versions of one identity are separate routes that run side by side. Default: 1. */
  version?: string | number;
}

const routes = new WeakMap<object, string>();
const classes = new Map<string, MessageClass>();

const checkOptions = options({
  version(value, name) {
    const version = label(Number.isFinite(value) ? String(value) : value, name);
    return version.includes('@') ? refuse(name, 'a version without "@"', value) : version;
  },
});

/** Makes a class a typed message. Its identity and version, not its class name, are its route. */
export function KinoMessage(identity: string, messageOptions: KinoMessageOptions = {}) {
  const { version = '1' } = checkOptions(messageOptions, '@KinoMessage options');
  const route = typedRoute(label(identity, '@KinoMessage identity'), version);
  refuseHiddenDecorators(KinoMessage);
  return (type: MessageClass): void => {
    routes.set(type, route);
    classes.set(route, type);
  };
}

/**
 * Builds a message, or any class nested in one. `fields` must have the fields that the class
 * declares, and no others. If it is an instance, what its own class `@Exclude()`s is left out.
 */
export function create<T extends object, Source extends MessageFields<T>>(
  type: MessageClass<T>,
  fields: DeclaredFields<T, Source>,
): T {
  const shape = shapeOf(type);
  const message = shape.construct();
  const own = classOf(fields);
  const source =
    typeof own === 'function' && own !== Object ? shapeOf(own as MessageClass) : undefined;
  try {
    for (const key of Object.keys(fields)) {
      const wouldLeak = source?.ofProperty(key).leaves === false && shape.ofProperty(key).leaves;
      if (!wouldLeak) shape.assign(message, key, Reflect.get(fields, key));
    }
  } catch (cause) {
    const reason = `Cannot create ${type.name}: ${describeError(cause)}.`;
    throw new KinoError('BAD_MESSAGE', reason, { cause });
  }
  return message as T;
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

function classOf(value: unknown): unknown {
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
