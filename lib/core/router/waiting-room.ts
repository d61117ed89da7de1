import { Audience } from '../message/envelope.js';
import { hasWildcards } from '../message/route.js';
import type { Clock, Timer } from '../runtime/clock.js';
import { Heap } from '../runtime/heap.js';
import type { Destination } from './destination.js';
import type { RestartBuffer } from './restart-buffer.js';
import type { RoutedCopy } from './routed-copy.js';

/** Copies in the order sent. It is a linked list, since a cancelled copy leaves from the middle. */
class CopyList {
  first: RoutedCopy | undefined;
  #last: RoutedCopy | undefined;

  *[Symbol.iterator](): Generator<RoutedCopy> {
    for (let copy = this.first; copy; copy = copy.next) yield copy;
  }

  /** Quick at both ends: a copy is either new, or back from a link and older than the rest. */
  insert(copy: RoutedCopy): void {
    const { serial } = copy.envelope;
    let next = this.#last && this.#last.envelope.serial > serial ? this.first : undefined;
    while (next && next.envelope.serial <= serial) next = next.next;
    copy.next = next;
    copy.previous = next ? next.previous : this.#last;
    if (copy.previous) copy.previous.next = copy;
    else this.first = copy;
    if (next) next.previous = copy;
    else this.#last = copy;
  }

  remove(copy: RoutedCopy): void {
    const { previous, next } = copy;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.#last = previous;
    copy.previous = copy.next = undefined;
  }
}

/** The copies that wait for one destination. */
class Waiters {
  /** By their depth in a flow, since a deeper copy may pass a blocked channel. */
  readonly byDepth = new Map<number, CopyList>();
  count = 0;
  /** Whether a copy with a key has ever been among them. */
  hasKeys = false;
  /** Whether they are all in the `RestartBuffer`, since their service is away. */
  areKept = false;
  alarm: { readonly at: number; readonly timer: Timer } | undefined;

  copies(): RoutedCopy[] {
    return [...this.byDepth.values()].flatMap((list) => [...list]);
  }
}

/** The copies that no target has room for, and the order in which they get another try. */
export class WaitingRoom {
  /** By route. A route with no waiting copy has no entry. */
  readonly routes = new Map<string, Map<Destination, Waiters>>();
  /** The routes on which something has changed that may let a copy move. */
  readonly changed = new Set<string>();

  constructor(
    private readonly clock: Clock,
    private readonly buffer: RestartBuffer,
    private readonly onAlarm: () => void,
  ) {}

  /** Each destination that has copies waiting, and how many. */
  list(): { destination: Destination; count: number }[] {
    return [...this.routes.values()].flatMap((all) =>
      Array.from(all, ([destination, { count }]) => ({ destination, count })),
    );
  }

  /** The waiting copies that have at least this many steps of their flow before them. */
  copies(leastHops: number): RoutedCopy[] {
    return [...this.routes.values()]
      .flatMap((all) => [...all.values()].flatMap(({ byDepth }) => [...byDepth]))
      .flatMap(([hops, list]) => (hops >= leastHops ? [...list] : []));
  }

  /** The waiting copies of a route whose destination may change: for a key, or to or from a wildcard. */
  movableCopies(route: string): RoutedCopy[] {
    return [...(this.routes.get(route) ?? [])].flatMap(([{ audience, isAnswered }, waiters]) => {
      const isProvisional = audience === Audience.One && (!isAnswered || hasWildcards(route));
      return waiters.hasKeys || isProvisional ? waiters.copies() : [];
    });
  }

  add(copy: RoutedCopy): void {
    const { destination, envelope } = copy;
    const { route } = destination;
    let all = this.routes.get(route);
    if (!all) this.routes.set(route, (all = new Map()));
    let waiters = all.get(destination);
    if (!waiters) all.set(destination, (waiters = new Waiters()));
    let list = waiters.byDepth.get(envelope.hops);
    if (!list) waiters.byDepth.set(envelope.hops, (list = new CopyList()));
    list.insert(copy);
    copy.state = 'waiting';
    copy.waitingSince ||= this.clock.now();
    waiters.count++;
    waiters.hasKeys ||= envelope.key !== undefined;
    // Behind an older copy it cannot move, so there is nothing to try.
    if (!copy.previous) this.changed.add(route);
    waiters.areKept &&= destination.absence !== undefined;
    if (waiters.areKept) this.buffer.add(copy);
  }

  remove(copy: RoutedCopy): void {
    const { destination, envelope } = copy;
    const all = this.routes.get(destination.route)!;
    const waiters = all.get(destination)!;
    const list = waiters.byDepth.get(envelope.hops)!;
    list.remove(copy);
    this.buffer.remove(copy);
    if (!list.first) waiters.byDepth.delete(envelope.hops);
    if (--waiters.count > 0) return;
    waiters.alarm?.timer.cancel();
    all.delete(destination);
    if (all.size === 0) this.routes.delete(destination.route);
  }

  /** Gives the destination's copies another try at that time, unless one is due sooner. */
  retryAt(destination: Destination, at: number): void {
    const waiters = this.routes.get(destination.route)!.get(destination)!;
    if (waiters.alarm && waiters.alarm.at <= at) return;
    waiters.alarm?.timer.cancel();
    const timer = this.clock.after(at - this.clock.now(), () => {
      waiters.alarm = undefined;
      this.changed.add(destination.route);
      this.onAlarm();
    });
    waiters.alarm = { at, timer };
  }

  /** Puts the destination's copies in the `RestartBuffer`, now and from now on. */
  keep(destination: Destination): void {
    const waiters = this.routes.get(destination.route)!.get(destination)!;
    if (waiters.areKept) return;
    waiters.areKept = true;
    for (const copy of waiters.copies()) this.buffer.add(copy);
  }

  /**
   * Offers the copies of the changed routes to `place`, oldest first, which keeps the order across
   * routes. `place` returns false if a copy must wait on, and those behind it then wait too.
   */
  retry(place: (copy: RoutedCopy) => boolean): void {
    const lists = new Heap<CopyList>();
    const offer = (list: CopyList): void =>
      list.first && lists.push(list.first.envelope.serial, list);
    for (const route of this.changed) {
      for (const { byDepth } of this.routes.get(route)?.values() ?? []) byDepth.forEach(offer);
    }
    this.changed.clear();
    for (let list; (list = lists.pop());) if (list.first && place(list.first)) offer(list);
  }
}
