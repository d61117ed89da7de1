import { throwError } from 'rxjs';
import type { HandlerOptions } from '../actors/handler-options.js';
import type { Handler } from '../actors/handler.js';
import type { MessageClass } from '../message/message-class.js';
import { revive } from '../message/revive.js';
import { hasWildcards } from '../message/route.js';
import { bindingOf } from '../nest/binding.js';
import { ControllerHandler } from '../nest/controller-handler.js';
import { carriedFromHandler } from '../nest/exception-filters.js';
import type { KinoContext } from '../nest/kino-context.js';
import { routeOf } from '../nest/patterns.js';
import type { KinoNode } from '../node/kino-node.js';

/** A function that acts as a controller's method would behind `KinoRpcExceptionFilter`. */
export function stubHandler(
  node: KinoNode,
  classOrPattern: unknown,
  handle: (data: never, context: KinoContext) => unknown,
  options: HandlerOptions,
): Handler {
  const type = typeof classOrPattern === 'function' ? (classOrPattern as MessageClass) : undefined;
  const pattern = routeOf(classOrPattern);
  const declaration = {
    pattern,
    isEventHandler: hasWildcards(pattern),
    extras: { ...options, messageClass: type },
  };
  const binding = bindingOf(declaration, node.inbox.scheduler, undefined);
  const pipeline = async (data: unknown, context: KinoContext): Promise<unknown> => {
    try {
      return await handle((type ? revive(type, data) : data) as never, context);
    } catch (exception) {
      const error = carriedFromHandler(exception);
      if (!error) throw exception;
      return throwError(() => error);
    }
  };
  // No pipe will see the payload, so it needs no preparing for one.
  return new ControllerHandler({ ...binding, messageClass: undefined, pipeline });
}
