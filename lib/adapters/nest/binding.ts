import { Gate } from '../../core/actors/gate.js';
import type { Handler } from '../../core/actors/handler.js';
import type { Scheduler } from '../../core/actors/scheduler.js';
import { routeOfClass, type MessageClass } from '../../core/message/message-class.js';
import { hasWildcards, inPartition, listenerRoute } from '../../core/message/route.js';
import { options as checkOptions } from '../../core/runtime/checks.js';
import { HANDLER_OPTION_CHECKS } from '../../node/message-options.js';
import type { Method } from './inherit-metadata.js';
import { wrapperOf } from './method-watch.js';

/** What a handler's decorators say, in the terms of a node. */
export interface Binding extends Pick<Handler, 'route' | 'kind' | 'options' | 'gates' | 'method'> {
  readonly messageClass: MessageClass | undefined;
  /** The handler's method, if it has been made `watchable`. */
  readonly wrapper: Method | undefined;
}

/** The same in Nest's terms, with the pattern normalised. */
interface Declaration {
  readonly pattern: string;
  readonly isEventHandler: boolean;
  readonly extras: Record<string, unknown>;
  readonly method?: Handler['method'];
}

const check = checkOptions(HANDLER_OPTION_CHECKS);

export function bindingOf(
  { pattern, isEventHandler, extras, method }: Declaration,
  scheduler: Scheduler,
  mailbox: Gate | undefined,
): Binding {
  const messageClass = extras.messageClass as MessageClass | undefined;
  // Other keys of `extras` may be meant for another transport of the app.
  const ours = Object.entries(extras).filter(([key]) => Object.hasOwn(HANDLER_OPTION_CHECKS, key));
  const options = check(Object.fromEntries(ours), `(handler of ${pattern}) options`);
  const route = inPartition(messageClass ? routeOfClass(messageClass) : pattern, options.partition);
  return {
    route: isEventHandler && hasWildcards(route) ? listenerRoute(route) : route,
    kind: messageClass ? 'typed' : isEventHandler || options.eventsOnly ? 'event' : 'message',
    options,
    method,
    // The handler's own gate comes first, so that a job that waits there holds no slot of its
    // actor's.
    gates: [
      options.concurrency ? new Gate(options.concurrency, scheduler) : [],
      mailbox ?? [],
    ].flat(),
    messageClass,
    wrapper: wrapperOf(extras),
  };
}
