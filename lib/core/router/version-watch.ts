import { Account } from '../link/outbox.js';
import { OVERHEAD_BYTES, sizeOf, type Envelope } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { quoted, routeName, withoutPartition } from '../message/route.js';
import type { Basics } from '../monitoring/basics.js';
import type { Timer } from '../runtime/clock.js';
import type { Router } from './router.js';

/** How long before and after an event its producer may send the other version, for that to count. */
const BEFORE_MS = 60_000;
const AFTER_MS = 1_000;

/** The services that hear only other versions of an event, each with the routes of those. */
export type OtherVersions = ReadonlyMap<string, readonly string[]>;

/**
 * Reports an event that a service misses because it listens to another version. A producer that is
 * between versions sends both, one after the other, so the verdict waits a moment for the second.
 */
export class VersionWatch {
  /** What the outbox holds in events that wait for their verdict. */
  readonly #account = new Account();
  /** When each version was last sent. There is at most one entry for each message class. */
  readonly #sentAt = new Map<string, number>();
  /** The versions that this node has been found not to send, until it does. */
  readonly #neglected = new Set<string>();
  readonly #verdicts = new Map<() => void, Timer>();

  constructor(private readonly parts: Basics & { readonly router: Router }) {}

  /**
   * Notes that an event of this typed route is being sent. Returns the services that will have missed
   * it unless their version is sent too, if there are any. `isMeant` says whether a service that listens
   * to another version was meant to get the event this way.
   */
  sending(
    route: string,
    isMeant: (service: string, other: string) => boolean,
  ): OtherVersions | undefined {
    const { router, clock } = this.parts;
    this.#sentAt.set(withoutPartition(route), clock.now());
    this.#neglected.delete(withoutPartition(route));
    const candidates = router.routes.otherVersions(route);
    if (candidates.size === 0) return undefined;
    const suspects = this.#missing(
      new Map([...candidates].filter(([service, [other]]) => isMeant(service, other!))),
    );
    return suspects.size > 0 ? suspects : undefined;
  }

  /**
   * The error for a receipt, if one of `suspects` has missed an earlier event already. The first miss
   * cannot fail its receipt: a producer that awaits it may be about to send the other version.
   */
  repeatedMiss(envelope: Envelope, suspects: OtherVersions): KinoError | undefined {
    for (const [service, routes] of suspects) {
      const isNeglected = routes.every((route) => this.#neglected.has(withoutPartition(route)));
      if (isNeglected) return this.#explain(envelope, service, routes);
    }
    return undefined;
  }

  /** Those of `candidates` whose versions this node has not sent of late. */
  #missing(candidates: OtherVersions): OtherVersions {
    const since = this.parts.clock.now() - BEFORE_MS;
    const isSent = (route: string): boolean =>
      (this.#sentAt.get(withoutPartition(route)) ?? -Infinity) >= since;
    return new Map([...candidates].filter(([, routes]) => !routes.some(isSent)));
  }

  /** Waits a moment, then reports a dead letter for each of `suspects` whose version is still unsent. */
  judgeSoon(envelope: Envelope, suspects: OtherVersions): void {
    const { router, clock } = this.parts;
    const bytes = sizeOf(envelope) + OVERHEAD_BYTES;
    if (router.closure || !router.outbox.hasRoom(this.#account, bytes))
      return this.#judge(envelope, suspects);
    const verdict = (): void => {
      this.#verdicts.get(verdict)!.cancel();
      this.#verdicts.delete(verdict);
      router.outbox.remove(this.#account, bytes);
      this.#judge(envelope, suspects);
    };
    router.outbox.add(this.#account, bytes);
    this.#verdicts.set(verdict, clock.after(AFTER_MS, verdict));
  }

  /** This node sends no more, so there is nothing left to wait for. */
  judgeAll(): void {
    for (const verdict of this.#verdicts.keys()) verdict();
  }

  #judge(envelope: Envelope, suspects: OtherVersions): void {
    for (const [service, routes] of this.#missing(suspects)) {
      for (const route of routes) this.#neglected.add(withoutPartition(route));
      this.parts.deadLetters.report(this.#explain(envelope, service, routes), envelope, service);
    }
  }

  #explain({ route }: Envelope, service: string, routes: readonly string[]): KinoError {
    const message =
      `"${service}" listens to ${routes.map(quoted).join(' and ')}, but this node sends only ` +
      `${quoted(route)}. Send both until that service has moved.`;
    return new KinoError('NO_ROUTE', message, {
      route: routeName(route),
      node: this.parts.nodeId,
    });
  }
}
