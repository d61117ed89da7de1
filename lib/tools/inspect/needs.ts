import { coverOf, type Policy } from '../../core/access/policy.js';
import { entryOf, type Need } from '../../core/access/refusal-log.js';
import type { RefusalEvent } from '../../core/monitoring/events.js';
import { Barred, likelyRight, type NodeDescription } from '../../core/rendezvous/offer.js';
import { lacksRight } from '../../node/barred-handlers.js';

/** With `isGuess`, it is that of a handler which has had no message to show what it is for. */
export type MissingRight = Need & { readonly isGuess?: boolean };

/**
 * The rights that a running network uses and lacks, each with its subject as the access file has it.
 * Traffic shows who sends. A handler counts even if it has had no message yet.
 */
export function missingRights(
  policy: Policy,
  nodes: readonly NodeDescription[],
  refusals: readonly RefusalEvent[],
): MissingRight[] {
  const seen = refusals.flatMap(({ service, right, subject }) =>
    right ? { service, right, subject } : [],
  );
  const heard = new Set(seen.filter(({ right }) => right === 'hear').map(nameOf));
  const offered = nodes
    .flatMap((node) => missingForOffers(policy, node))
    .filter((need) => !(need.isGuess && heard.has(nameOf({ ...need, right: 'hear' }))));
  const unique = new Map([...offered, ...seen].map((need) => [nameOf(need), need]));
  const needs = [...unique].toSorted(([a], [b]) => (a < b ? -1 : 1)).map(([, need]) => need);
  const wide = needs.filter(({ subject }) => /[*>]/.test(subject));
  return needs.filter((need) => !wide.some((other) => other !== need && covers(other, need)));
}

function missingForOffers(policy: Policy, node: NodeDescription): MissingRight[] {
  const { service } = node.gateway;
  const rights = new Map(
    Array.from(node.offers, ([route, offer]) => [route, likelyRight(route, offer)]),
  );
  for (const [route, barred] of node.barred ?? [])
    rights.set(route, barred & Barred.mostLikelyHears ? 'hear' : 'handle');
  const needs = [...rights]
    .filter(([route, right]) => lacksRight(policy, service, right, route))
    .map(([subject, right]) => ({
      service,
      right,
      subject: entryOf({ right, subject }),
      isGuess: right === 'handle',
    }));
  const isRelayed = node.distance > 0 && !policy.allows(service, 'relay', node.service);
  return isRelayed ? [...needs, { service, right: 'relay', subject: node.service }] : needs;
}

function nameOf({ service, right, subject }: Need): string {
  return JSON.stringify([service, right, subject]);
}

/** Of two that cover each other, as `a.*` and `a.>` do, the first stays. */
function covers(wide: Need, need: Need): boolean {
  const { service, right, subject } = need;
  if (wide.service !== service || wide.right !== right || right === 'inspect') return false;
  const isMutual = coverOf(right, [subject])(wide.subject);
  return coverOf(right, [wide.subject])(subject) && (!isMutual || wide.subject < subject);
}
