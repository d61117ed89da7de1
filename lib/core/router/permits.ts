import type { Access } from '../access/access.js';
import { Clearance } from '../access/clearance.js';
import type { Need } from '../access/refusal-log.js';
import {
  needOf,
  refusalToReach,
  refusalToSend,
  refusalToTake,
  rightToTake,
} from '../access/rights.js';
import type { SendOptions } from '../message/call-options.js';
import { Audience } from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import { hasWildcards, hears, isListenerRoute, matchesWildcard } from '../message/route.js';
import { Barred, type NodeDescription } from '../rendezvous/offer.js';
import type { Directory } from './directory.js';
import type { RoutedCopy } from './routed-copy.js';
import type { Selector, Target } from './target.js';

/** With `isExcused`, one listener lacks its right, which is no failure of the event's sender. */
export interface Denial {
  readonly error: KinoError;
  readonly isExcused: boolean;
}

/** The barred offers at one epoch of the directory. */
interface BarredOffers {
  readonly epoch: number;
  readonly byRoute: ReadonlyMap<string, NodeDescription[]>;
  /** Those of the routes that stand for others too. */
  readonly wide: readonly string[];
  readonly ofEvents: Map<string, Need[]>;
}

const NONE: Need[] = [];
const MAX_CACHED_ROUTES = 10_000;

/** What the policy says of the copies that a router is about to send, or to keep waiting. */
export class Permits {
  #barred: BarredOffers | undefined;

  constructor(
    private readonly access: Access,
    private readonly directory: Directory,
  ) {}

  ofPlaced({ envelope, audience }: RoutedCopy, target: Target): Denial | undefined {
    const { access } = this;
    const { node, isLocal, clearance } = target;
    if (isLocal) return undefined;
    const exclusion = access.excluded();
    if (exclusion) return { error: exclusion, isExcused: false };
    if (!access.policy || clearance?.covers(access, envelope, audience)) return undefined;
    const [from, to] = [access.service, node.gateway.service];
    const own = refusalToSend(access, envelope, from, to);
    const error =
      own ?? refusalToTake(access, envelope, audience, from, to) ?? refusalToReach(access, node);
    if (error) return { error, isExcused: !own && audience !== Audience.One };
    target.clearance = Clearance.of(access, envelope, audience);
    return undefined;
  }

  /** A copy that has no target within reach is not kept waiting for one that it could not go to. */
  ofUnplaced({ envelope, destination }: RoutedCopy): Denial | undefined {
    const { access, directory } = this;
    const { absence, hasTargets, audience, remote } = destination;
    const to = remote[0]?.node.gateway.service ?? absence?.service ?? destination.service;
    const mayJudge = access.enforces && (to !== undefined || directory.isComplete);
    const own =
      access.excluded() ??
      (mayJudge ? refusalToSend(access, envelope, access.service, to) : undefined);
    if (own) return { error: own, isExcused: false };
    const need =
      !hasTargets &&
      !absence &&
      directory.isComplete &&
      this.barring(envelope.route, destination)[0];
    return need ? { error: access.refuse(need), isExcused: audience !== Audience.One } : undefined;
  }

  /** The rights for lack of which the offers of some nodes to take this route do not count. */
  barring(route: string, { audience, service, node: id }: Selector): Need[] {
    const { byRoute, wide } = this.#index();
    if (wide.length === 0 && !byRoute.has(route)) return NONE;
    const right = rightToTake(audience);
    const takes = right === 'handle' ? matchesWildcard : hears;
    const needs = [route, ...wide.filter((each) => takes(each, route))].flatMap((offered) =>
      (byRoute.get(offered) ?? [])
        .filter(
          (each) =>
            each.barred!.get(offered)! & Barred[right] &&
            (service ?? each.service) === each.service &&
            (id ?? each.id) === each.id,
        )
        .map((node) => needOf(this.access, node, right, offered)),
    );
    return [...new Map(needs.map((need) => [need.service, need])).values()];
  }

  /** As `barring`, for an event. It is asked for each, so the usual answer is kept. */
  barringListeners(route: string, { to, node }: SendOptions): Need[] {
    const { byRoute, ofEvents } = this.#index();
    if (byRoute.size === 0) return NONE;
    const selector = { audience: Audience.All, service: to, node };
    if (to !== undefined || node !== undefined) return this.barring(route, selector);
    if (ofEvents.size >= MAX_CACHED_ROUTES) ofEvents.clear();
    const needs = ofEvents.get(route) ?? this.barring(route, selector);
    ofEvents.set(route, needs);
    return needs;
  }

  #index(): BarredOffers {
    const { epoch } = this.directory;
    if (this.#barred?.epoch === epoch) return this.#barred;
    const byRoute = new Map<string, NodeDescription[]>();
    for (const node of this.directory.others()) {
      for (const route of node.barred?.keys() ?? [])
        if (!byRoute.get(route)?.push(node)) byRoute.set(route, [node]);
    }
    const wide = [...byRoute.keys()].filter((each) => isListenerRoute(each) || hasWildcards(each));
    this.#barred = { epoch, byRoute, wide, ofEvents: new Map() };
    return this.#barred;
  }
}
