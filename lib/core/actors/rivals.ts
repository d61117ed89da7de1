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

/** A handler that refuses every unicast, if a node has no one method to give them to. */
export function refusalOf(
  route: string,
  answering: readonly Handler[],
  rivals: readonly string[] | undefined,
): Handler | undefined {
  if (answering.length > 0 && !rivals) return undefined;
  const error = rivals
    ? new KinoError(
        'AMBIGUOUS_ROUTE',
        `Several methods of one app handle ${quoted(route)}: ${rivals.join(', ')}. Give all but one the option "eventsOnly" or "shared".`,
      )
    : // A sender chooses such a node only if its release is older than the option `eventsOnly`.
      new KinoError('NO_ROUTE', `This node's handlers of ${quoted(route)} are eventsOnly.`);
  return simpleHandler({ route, kind: 'typed', options: {} }, (job) => job.reject(error));
}
