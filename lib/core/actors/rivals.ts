import { KinoError } from '../message/kino-error.js';
import { quoted } from '../message/route.js';
import { simpleHandler, type Handler, type MethodIdentity } from './handler.js';

/** The names of the different methods among `handlers`, if there are several that are not `shared`. */
export function rivalsAmong(handlers: readonly Handler[]): string[] | undefined {
  const methods: MethodIdentity[] = [];
  for (const { method, options } of handlers) {
    if (!method || options.shared) continue;
    if (!methods.some(({ type, name }) => type === method.type && name === method.name)) {
      methods.push(method);
    }
  }
  return methods.length > 1 ? methods.map(({ name }) => name) : undefined;
}

/** A handler that refuses every unicast, for a node that has no one method to give them to. */
export function refusalOf(route: string, rivals: readonly string[]): Handler {
  const message = `Several methods of one app handle ${quoted(route)}: ${rivals.join(', ')}. Give all but one the option "eventsOnly" or "shared".`;
  const error = new KinoError('AMBIGUOUS_ROUTE', message);
  return simpleHandler({ route, kind: 'typed', options: {} }, (job) => job.reject(error));
}
