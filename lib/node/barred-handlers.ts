import type { Policy } from '../core/access/policy.js';
import { explain } from '../core/access/refusal-log.js';
import type { Core } from '../core/plugin.js';
import { likelyRight, type Offer } from '../core/rendezvous/offer.js';

const NAMED_ROUTES = 20;

/** Whether a service lacks what a handler needs. One that is made for requests may be meant for events. */
export function lacksRight(
  policy: Policy,
  service: string,
  right: 'handle' | 'hear',
  route: string,
): boolean {
  return !policy.allows(service, right, route) && !policy.allows(service, 'hear', route);
}

/** Logs the handlers of a node that the policy does not let its service offer, each once. */
export class BarredHandlerLog {
  #logged = new Set<string>();
  #reviewed: { policy: Policy; revision: number } | undefined;

  constructor(private readonly core: Pick<Core, 'router' | 'log'>) {}

  /** `revision` changes whenever `offers` do. */
  review(offers: ReadonlyMap<string, Offer>, revision: number): void {
    const { log, router } = this.core;
    const { policy, service, enforces } = router.access;
    if (!policy || (this.#reviewed?.policy === policy && this.#reviewed.revision === revision))
      return;
    this.#reviewed = { policy, revision };
    const lines = [...offers]
      .filter(([route, offer]) => lacksRight(policy, service, likelyRight(route, offer), route))
      .map(([subject, offer]) => {
        const reach = `${enforces ? 'Other' : 'In the mode "enforce", other'} services cannot reach a handler`;
        return `${reach}: ${explain({ service, right: likelyRight(subject, offer), subject })}`;
      });
    const news = lines.filter((line) => !this.#logged.has(line));
    this.#logged = new Set(lines);
    for (const line of news.slice(0, NAMED_ROUTES)) log.warn(line);
    if (news.length > NAMED_ROUTES)
      log.warn(
        `So it is with ${news.length - NAMED_ROUTES} more. "kino access suggest" lists them.`,
      );
  }
}
