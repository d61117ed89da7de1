import { throwError } from 'rxjs';
import type { Handler } from '../../core/actors/handler.js';
import type { MessageClass } from '../../core/message/message-class.js';
import { hasWildcards } from '../../core/message/route.js';
import type { KinoNode } from '../../node/kino-node.js';
import type { HandlerOptions } from '../../node/message-options.js';
import { revive } from '../classes/revive.js';
import { bindingOf } from '../nest/binding.js';
import { ControllerHandler } from '../nest/controller-handler.js';
import { carriedFromHandler } from '../nest/exception-filters.js';
import type { KinoContext } from '../nest/kino-context.js';
import { routeOf } from '../nest/patterns.js';

/**
 * A function that acts as a controller's method would behind `KinoRpcExceptionFilter`. A wildcard has
 * one route for events and another for requests, and so two handlers.
 */
export function stubHandlers(
  node: KinoNode,
  classOrPattern: unknown,
  handle: (data: never, context: KinoContext) => unknown,
  options: HandlerOptions,
): Handler[] {
  const type = typeof classOrPattern === 'function' ? (classOrPattern as MessageClass) : undefined;
  const pattern = routeOf(classOrPattern);
  const extras = { ...options, messageClass: type };
  const pipeline = async (data: unknown, context: KinoContext): Promise<unknown> => {
    try {
      return await handle((type ? revive(type, data) : data) as never, context);
    } catch (exception) {
      const error = carriedFromHandler(exception);
      if (!error) throw exception;
      return throwError(() => error);
    }
  };
  const isForEvents = options.eventsOnly || options.durable;
  const kinds = hasWildcards(pattern) ? (isForEvents ? [true] : [true, false]) : [false];
  return kinds.map((isEventHandler) => {
    const binding = bindingOf(
      { pattern, isEventHandler, extras },
      node.core.inbox.scheduler,
      undefined,
    );
    // No pipe will see the payload, so it needs no preparing for one.
    return new ControllerHandler({ ...binding, messageClass: undefined, pipeline });
  });
}
