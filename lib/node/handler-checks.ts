import type { Handler } from '../core/actors/handler.js';
import { hasWildcards, isListenerRoute, quoted } from '../core/message/route.js';
import { Trait } from '../core/rendezvous/offer.js';
import type { Settings } from './options.js';

/** Throws if a node cannot offer `handler` beside `others`, the handlers that its route has already. */
export function checkHandler(
  handler: Handler,
  others: readonly Handler[],
  { rendezvous, service }: Settings,
  isThread: boolean,
): void {
  const { options, traits = 0 } = handler;
  const route = quoted(handler.route);
  if (rendezvous && !service && !options.local && !(traits & Trait.Ephemeral)) {
    throw new Error(
      `This node handles ${route}, so it needs the option "service": the name ` +
        'that it shares with its replicas.',
    );
  }
  if (isThread && others.some((other) => !other.options.local !== !options.local)) {
    throw new Error(`In a worker, the handlers of ${route} must be all local or none.`);
  }
  if (options.durable && (options.everyReplica || options.overflow === 'drop')) {
    throw new Error(
      `The handler of ${route} is durable, so it cannot have "everyReplica" or overflow: 'drop'.`,
    );
  }
  if (options.durable && hasWildcards(handler.route) && !isListenerRoute(handler.route)) {
    throw new Error(
      `The handler of ${route} is durable and has wildcards, so it must be an @EventPattern.`,
    );
  }
  if (
    others.some(
      (other) => sharesEvents(handler, other) && !other.options.durable !== !options.durable,
    )
  ) {
    throw new Error(
      `The handlers of ${route} in one service get each event together, so they must be all durable or none.`,
    );
  }
}

/** A request handler gets no events while its route has an event handler. */
function sharesEvents(...pair: Handler[]): boolean {
  return pair.every(({ kind, options }) => kind !== 'message' && !options.everyReplica);
}
