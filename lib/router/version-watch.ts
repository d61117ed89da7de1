import { OVERHEAD_BYTES, sizeOf, type Envelope } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { quoted, routeName, withoutPartition } from '../message/route.js';
import type { Timer } from '../runtime/clock.js';
import type { Post } from './post.js';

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
  readonly #post: Post;
  /** When each version was last sent. There is at most one entry for each message class. */
  readonly #sentAt = new Map<string, number>();
  readonly #verdicts = new Map<() => void, Timer>();

  constructor(post: Post) {
    this.#post = post;
  }

  /** Notes that an event of this typed route is being sent. */
  note(route: string): void {
    this.#sentAt.set(withoutPartition(route), this.#post.clock.now());
  }

  /** Those of `candidates` whose versions this node has not sent of late. */
  missing(candidates: OtherVersions): OtherVersions {
    const since = this.#post.clock.now() - BEFORE_MS;
    const isSent = (route: string): boolean =>
      (this.#sentAt.get(withoutPartition(route)) ?? -Infinity) >= since;
    return new Map([...candidates].filter(([, routes]) => !routes.some(isSent)));
  }

  /** Makes dead letters of the event for those of `suspects` that are still missing it in a moment. */
  judgeSoon(envelope: Envelope, suspects: OtherVersions): void {
    const { router, clock, searching, isClosed } = this.#post;
    const bytes = sizeOf(envelope) + OVERHEAD_BYTES;
    if (isClosed || !router.outbox.hasRoom(searching, bytes))
      return this.#judge(envelope, suspects);
    const verdict = (): void => {
      this.#verdicts.get(verdict)!.cancel();
      this.#verdicts.delete(verdict);
      router.outbox.remove(searching, bytes);
      this.#judge(envelope, suspects);
    };
    router.outbox.add(searching, bytes);
    this.#verdicts.set(verdict, clock.after(AFTER_MS, verdict));
  }

  /** This node sends no more, so there is nothing left to wait for. */
  judgeAll(): void {
    for (const verdict of this.#verdicts.keys()) verdict();
  }

  #judge(envelope: Envelope, suspects: OtherVersions): void {
    for (const [service, routes] of this.missing(suspects)) {
      const message =
        `"${service}" listens to ${routes.map(quoted).join(' and ')}, but this node sends only ` +
        `${quoted(envelope.route)}. Send both until that service has moved.`;
      const facts = { route: routeName(envelope.route), node: this.#post.id };
      this.#post.deadLetter(new KinoError('NO_ROUTE', message, facts), envelope, service);
    }
  }
}
