import { KinoError } from '../../core/message/kino-error.js';
import { classOf, declareClass, type MessageClass } from '../../core/message/message-class.js';
import { typedRoute } from '../../core/message/route.js';
import { label, options, refuse } from '../../core/runtime/checks.js';
import { describeError } from '../../core/runtime/log.js';
import { refuseHiddenDecorators } from './bundle-check.js';
import { shapeOf } from './class-shape.js';
import type { DeclaredFields } from './message-fields.js';

export interface KinoMessageOptions {
  /** Versions of one identity are separate routes that run side by side. Default: 1. */
  version?: string | number;
}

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
  return (type: MessageClass): void => declareClass(type, route);
}

/**
 * Builds a message, or any class nested in one. `fields` must have the fields that the class
 * declares, and no others. If it is an instance, what its own class `@Exclude()`s is left out.
 */
export function create<T extends object, const Source extends object>(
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
