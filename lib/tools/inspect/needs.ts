import type { Policy } from '../../core/access/policy.js';
import { entryOf, type Need } from '../../core/access/refusal-log.js';
import type { RefusalEvent } from '../../core/monitoring/events.js';
import { Barred, type NodeDescription } from '../../core/rendezvous/offer.js';
import { likelyRight } from '../../node/barred-handlers.js';

/**
 * The rights that a running network uses and lacks, each with its subject as the access file has it.
 * Traffic shows who sends. A handler counts even if it has had no message yet.
 */
export function missingRights(
  policy: Policy,
  nodes: readonly NodeDescription[],
  refusals: readonly RefusalEvent[],
): Need[] {
  const seen = refusals.flatMap(({ service, right, subject }) =>
    right ? { service, right, subject } : [],
  );
  const taken = new Set(
    seen.flatMap(({ service, right, subject }) =>
      right in Barred ? `${service}\n${subject}` : [],
    ),
  );
  const offered = nodes.flatMap((node): Need[] => {
    const { service } = node.gateway;
    const uses = [
      ...Array.from(node.offers, ([route, offer]) => [route, likelyRight(route, offer)] as const),
      ...Array.from(
        node.barred ?? [],
        ([route, barred]) => [route, barred & Barred.handle ? 'handle' : 'hear'] as const,
      ),
    ];
    const needs = uses
      .filter(
        ([route]) =>
          !policy.allows(service, 'handle', route) && !policy.allows(service, 'hear', route),
      )
      .map(([subject, right]) => ({ service, right, subject: entryOf({ right, subject }) }))
      .filter(({ subject }) => !taken.has(`${service}\n${subject}`));
    const isRelayed = node.distance > 0 && !policy.allows(service, 'relay', node.service);
    return isRelayed ? [...needs, { service, right: 'relay', subject: node.service }] : needs;
  });
  const unique = new Map(
    [...seen, ...offered].map((need) => [
      JSON.stringify([need.service, need.right, need.subject]),
      need,
    ]),
  );
  return [...unique].toSorted(([a], [b]) => (a < b ? -1 : 1)).map(([, need]) => need);
}
