import type { Policy } from '../core/access/policy.js';
import { explain } from '../core/access/refusal-log.js';
import { isListenerRoute } from '../core/message/route.js';
import type { Core } from '../core/plugin.js';
import { Trait, type Offer } from '../core/rendezvous/offer.js';

const NAMED_ROUTES = 20;

/** The right that an offer most likely needs. Only its traffic shows whether it needs the other too. */
export function likelyRight(route: string, { traits }: Offer): 'handle' | 'hear' {
  const isForRequests = traits & Trait.Answers && !(traits & Trait.Durable);
  return isForRequests && !isListenerRoute(route) ? 'handle' : 'hear';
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
      .filter(
        ([route]) =>
          !policy.allows(service, 'handle', route) && !policy.allows(service, 'hear', route),
      )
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
