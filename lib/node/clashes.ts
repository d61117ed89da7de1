import { isListenerRoute, isTypedRoute, quoted } from '../core/message/route.js';
import { Trait, type NodeDescription, type Offer } from '../core/rendezvous/offer.js';
import type { Registration } from '../core/rendezvous/registration.js';
import type { Directory } from '../core/router/directory.js';
import type { Log } from '../core/runtime/log.js';

const NAMED_ROUTES = 5;
const MAX_REMEMBERED = 10_000;

/**
 * Whether a node takes a route's unicasts without being `shared`, so that another service is its
 * rival. A durable handler does not count, since several services usually hear one durable event.
 */
export function claims(route: string, offer: Offer | undefined): boolean {
  const traits = offer?.traits ?? 0;
  const isExclusive = (traits & (Trait.Shared | Trait.LocalOnly | Trait.Durable)) === 0;
  return (traits & Trait.Answers) !== 0 && isExclusive && !isListenerRoute(route);
}

/** Logs each clash once, when it appears: a route for whose unicasts this node has a rival. */
export class ClashLog {
  readonly #logged = new Set<string>();
  #compared = new WeakSet<Registration>();

  constructor(
    private readonly directory: Directory,
    private readonly log: Log,
  ) {}

  /** This node has a new handler of `route`, after which these methods of its own are rivals. */
  handlerAdded(route: string, rivals: readonly string[] | undefined): void {
    if (isListenerRoute(route)) return;
    this.#compared = new WeakSet();
    const isDurable = (this.directory.self.offers.get(route)?.traits ?? 0) & Trait.Durable;
    if (!rivals || isDurable || !this.#isNew(`${route}\n${rivals.join()}`)) return;
    this.log.warn(
      `${rivals.join(' and ')} each handle ${quoted(route)}. Events reach them all, but a request will fail with AMBIGUOUS_ROUTE. Give those that only listen the option "eventsOnly", or interchangeable ones "shared".`,
    );
  }

  /** Compares this node with each that it has not been compared with yet. */
  review(): void {
    const { self } = this.directory;
    if (self.offers.size === 0) return;
    for (const registration of this.directory.registrations()) {
      if (this.#compared.has(registration)) continue;
      this.#compared.add(registration);
      // Decoded, the registrations of a large network would take megabytes in a node that sends nothing.
      for (const node of registration.nodesIfOffering(self.offers)) this.#compareWith(node);
    }
  }

  #compareWith({ service, offers }: NodeDescription): void {
    const { self } = this.directory;
    if (service === self.service) return;
    const routes = [...offers.keys()].filter(
      (route) =>
        claims(route, self.offers.get(route)) &&
        claims(route, offers.get(route)) &&
        this.#isNew(`${route}\n${service}`),
    );
    if (routes.length > 0) this.#report(service, routes);
  }

  #report(service: string, routes: readonly string[]): void {
    const more = routes.length > NAMED_ROUTES ? ` and ${routes.length - NAMED_ROUTES} more` : '';
    const names = routes.slice(0, NAMED_ROUTES).map(quoted).join(', ') + more;
    // Services often have patterns such as "findAll" in common, and their clients name one.
    this.log[routes.some(isTypedRoute) ? 'warn' : 'info'](
      `"${this.directory.self.service}" and "${service}" both handle ${names}. Events reach both, but a request without "to" will fail with AMBIGUOUS_ROUTE. Give a handler that only listens the option "eventsOnly", or an interchangeable one "shared".`,
    );
  }

  #isNew(clash: string): boolean {
    if (this.#logged.has(clash)) return false;
    if (this.#logged.size >= MAX_REMEMBERED) this.#logged.clear();
    this.#logged.add(clash);
    return true;
  }
}
