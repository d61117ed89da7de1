import { KinoMessage } from '../../adapters/classes/kino-message.js';
import { routeOfClass, type MessageClass } from '../../core/message/message-class.js';

/** Each class is kept for good, and an app has far fewer types than this. */
const MAX_CLASSES = 4_096;
const classes = new Map<string, MessageClass>();

export function hasVersion(name: string): boolean {
  return /.@[^@]+$/.test(name);
}

/** A class that stands for `identity@version`. Without a version it is 1, as in `@KinoMessage`. */
export function classNamed(name: string): MessageClass {
  let type = classes.get(name);
  if (type) return type;
  if (classes.size >= MAX_CLASSES)
    throw new TypeError(`More than ${MAX_CLASSES} types have been named.`);
  const [, identity = name, version] = /^(.+)@([^@]+)$/.exec(name) ?? [];
  KinoMessage(identity, { version })((type = class {}));
  classes.set(name, type);
  return type;
}

export function typedRouteNamed(name: string): string {
  return routeOfClass(classNamed(name));
}
