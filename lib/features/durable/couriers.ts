import { isReachable } from '../../core/router/target.js';
import { waitFor } from '../../core/runtime/wait.js';
import { Courier, type CourierParts } from './courier.js';
import type { News, Subscription } from './store.js';

/** A subscription that hears none of the news is moved on when it is this far behind. */
const MAX_LAG = 1_000;
/** How long a replica leaves a subscription that it has shed to the others. */
const SHED_MS = 2_000;
/** At shutdown, messages in flight get this long before another replica is left to follow them up. */
const HAND_OVER_MS = 1_000;

/** The couriers of one replica. Each subscription has one in the whole producer, while its service can be reached. */
export class Couriers {
  readonly #couriers = new Map<number, Courier>();
  /** When this replica gave each up for the sake of an even share, since the replicas last changed. */
  readonly #shedAt = new Map<number, number>();
  #members = '';
  #isStopping = false;

  constructor(private readonly parts: CourierParts) {}

  /** Call it when the subscriptions or the network have changed. */
  review(): void {
    const { book, node } = this.parts;
    if (this.#isStopping || !node.router.directory.isComplete) return;
    const current = new Map(book.all.map((each) => [each.id, each]));
    for (const [id, courier] of this.#couriers) {
      const subscription = current.get(id);
      courier.update(subscription, subscription !== undefined && this.#wants(subscription));
    }
    for (const subscription of book.all) {
      const { id, owner } = subscription;
      if (this.#couriers.has(id) || (owner ?? node.id) !== node.id) continue;
      if (owner === null && !this.#wants(subscription)) continue;
      const courier = new Courier(this.parts, subscription, () => this.#couriers.delete(id));
      this.#couriers.set(id, courier);
      courier.update(subscription, this.#wants(subscription));
    }
  }

  /** Call it after each poll. */
  announce({ topics, upto }: News): void {
    const { book } = this.parts;
    for (const { route } of topics)
      for (const { id } of book.hearing(route)) this.#couriers.get(id)?.readUpTo(upto);
    for (const courier of this.#couriers.values())
      if (upto - courier.position > MAX_LAG) courier.readUpTo(upto);
    this.#shed();
    if (book.all.some((each) => this.#lacksCourier(each))) this.review();
  }

  async flush(): Promise<void> {
    await Promise.all(Array.from(this.#couriers.values(), (courier) => courier.flush()));
  }

  async unfinished(): Promise<string[]> {
    const { book, node } = this.parts;
    await this.flush();
    const isBusy = ({ id, owner, isPaused, service }: Subscription): boolean => {
      const isElsewhere = owner !== null && node.router.directory.has(owner);
      return (
        this.#couriers.get(id)?.isBusy ?? (!isElsewhere && !isPaused && this.#reaches(service))
      );
    };
    return book.all
      .filter(isBusy)
      .map(({ service }) => `"${service}" has durable messages unfinished`);
  }

  async stop(): Promise<void> {
    const { node, book } = this.parts;
    const { clock } = node.runtime;
    const handOverAt =
      book.ledger && book.ledger.members.length > 1 ? clock.now() + HAND_OVER_MS : Infinity;
    this.#isStopping = true;
    await Promise.all(
      Array.from(this.#couriers.values(), async (courier) => {
        courier.stopSending();
        const isOver = (): boolean =>
          courier.isIdle || (clock.now() >= handOverAt && courier.mayHandOver);
        await waitFor(clock, node.settings.gracePeriodMs, isOver);
        await courier.stop();
      }),
    );
  }

  halt(): void {
    this.#isStopping = true;
    for (const courier of this.#couriers.values()) courier.end();
  }

  #lacksCourier(subscription: Subscription): boolean {
    return (
      subscription.owner === null &&
      !this.#couriers.has(subscription.id) &&
      this.#wants(subscription)
    );
  }

  #wants({ id, service, isPaused }: Subscription): boolean {
    const isShed =
      this.parts.node.runtime.clock.now() < (this.#shedAt.get(id) ?? -Infinity) + SHED_MS;
    return !isPaused && !isShed && this.#reaches(service);
  }

  #reaches(service: string): boolean {
    const { book, node } = this.parts;
    return book
      .replicasOf(service)
      .some(({ gateway }) => isReachable({ peer: node.router.peers.of(gateway) }));
  }

  /** Gives up idle subscriptions beyond an even share. Each goes once, since the others may be unable to take it. */
  #shed(): void {
    const { book, node } = this.parts;
    const { members } = book.ledger!;
    if (members.join() !== this.#members) this.#shedAt.clear();
    this.#members = members.join();
    if (members.length < 2) return;
    const owned = book.all.filter(({ owner }) => owner !== null);
    const own = owned.filter((each) => each.owner === node.id && this.#wants(each));
    const surplus = own.length - Math.ceil(owned.length / members.length);
    const idle = own.filter(({ id }) => this.#couriers.get(id)?.isIdle && !this.#shedAt.has(id));
    if (surplus <= 0 || idle.length === 0) return;
    for (const { id } of idle.slice(0, surplus)) this.#shedAt.set(id, node.runtime.clock.now());
    this.review();
  }
}
