import { Audience } from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import type { Limits } from '../monitoring/basics.js';
import { Trait } from '../rendezvous/offer.js';
import type { Directory } from './directory.js';
import type { RoutedCopy } from './routed-copy.js';
import { departed, noneLeft, notBack, unroutable } from './routing-errors.js';

/** What to do with a copy. An event that is `kept` waits without holding up its producer. */
export type Verdict =
  | { readonly kind: 'wait' | 'keep'; readonly until: number }
  | { readonly kind: 'discard' }
  | { readonly kind: 'fail'; readonly error: KinoError };

/** Decides how long a copy waits when none of its destination's targets can be reached. */
export function verdictOn(
  copy: RoutedCopy,
  now: number,
  limits: Limits,
  directory: Directory,
): Verdict {
  const { destination, loss, envelope } = copy;
  const { absence, hasTargets } = destination;
  const isEvent = destination.audience !== Audience.One;
  // Ids are never reused, so an event for one particular node has nothing to wait for.
  if (isEvent && destination.node !== undefined && !hasTargets) {
    if (destination.traits & Trait.Ephemeral) return { kind: 'discard' };
    return { kind: 'fail', error: loss ?? departed(destination) };
  }
  // A copy that was lost with its node may have run. Failing it at once would tell its sender that it
  // never found a handler, so it waits like any other.
  if (destination.failsFast && !hasTargets && loss?.code !== 'PEER_LOST') {
    return { kind: 'fail', error: noneLeft(destination) };
  }
  const unreachableSince = (destination.unreachableSince ??= now);
  if (absence && (isEvent || envelope.hops > 0)) {
    if (now < absence.until) return { kind: isEvent ? 'keep' : 'wait', until: absence.until };
    return { kind: 'fail', error: notBack(destination, absence.service, limits.restartGraceMs) };
  }
  // A listener that is out of reach delays its producer once, and not once for each event.
  const since = isEvent ? unreachableSince : Math.max(unreachableSince, copy.waitingSince || now);
  const until = since + limits.routeTimeoutMs;
  if (now < until) return { kind: 'wait', until };
  return { kind: 'fail', error: loss ?? unroutable(destination, limits.routeTimeoutMs, directory) };
}
