import type { Arrival, Outcome } from '../link/inbound.js';
import type { Link } from '../link/link.js';
import { OVERHEAD_BYTES } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import type { Post } from '../router/post.js';
import { Ledger } from '../runtime/ledger.js';
import { Delivery } from './delivery.js';
import { KeyGates } from './gate.js';
import type { HandlerTable } from './handler-table.js';
import type { JobWatcher } from './handler.js';
import type { Job } from './job.js';
import { Agenda, Scheduler } from './scheduler.js';

/** A full inbox takes more again at this fraction of its limit, so that it does not flap. */
const RELIEF = 0.9;

interface Source {
  /** Shared by the links of one peer, so that its order survives a reconnection. */
  readonly agenda: Agenda;
  readonly deliveries: Ledger<Delivery>;
}

export interface InboxLimits {
  readonly maxInboxBytes: number;
  readonly maxStreams: number;
}

/** All that a node has accepted and not done with. */
export class Inbox {
  readonly scheduler: Scheduler;
  readonly keys: KeyGates;
  /** Unfinished messages, and their bytes with overhead. */
  messages = 0;
  bytes = 0;
  /** Open streams that this node produces. */
  streams = 0;
  readonly #sources = new Map<Link, Source>();
  #deliveries = 0;
  #isFull = false;

  constructor(
    readonly post: Post,
    readonly handlers: HandlerTable,
    readonly limits: InboxLimits,
    readonly watcher: JobWatcher,
  ) {
    this.scheduler = new Scheduler(post.clock);
    this.keys = new KeyGates(this.scheduler);
  }

  get isIdle(): boolean {
    return this.#deliveries === 0;
  }

  /** Every job of every message, which is too slow for the path of each. */
  jobs(): Job[] {
    const deliveries = [...this.#sources.values()].flatMap((source) => source.deliveries.values());
    return deliveries.flatMap(({ jobs }) => jobs);
  }

  get isFull(): boolean {
    return this.#isFull;
  }

  arrived(link: Link, arrival: Arrival): void {
    const handlers = this.handlers.select(arrival, link.isLocal);
    if (handlers.length === 0) return link.inbound.release(arrival, 'unstarted');

    const source = this.#sources.get(link) ?? this.#addSource(link);
    const delivery = new Delivery(this, link, arrival, handlers);
    source.deliveries.add(delivery);
    this.#deliveries++;
    this.messages++;
    this.post.monitor.counters.received++;
    this.charge(delivery, arrival.size + OVERHEAD_BYTES);
    this.scheduler.add(source.agenda, delivery, arrival.overtakes);
  }

  cancelled(link: Link, id: number): void {
    this.#sources.get(link)?.deliveries.get(id)?.cancel('CANCELLED', 'The caller stopped waiting.');
  }

  pulled(link: Link, id: number, values: number, bytes: number): void {
    this.#sources.get(link)?.deliveries.get(id)?.pulled(values, bytes);
  }

  closed(link: Link, reason: string): void {
    const deliveries = this.#sources.get(link)?.deliveries;
    for (const delivery of deliveries?.values() ?? []) {
      delivery.cancel('PEER_LOST', `The caller was lost: ${reason}.`);
    }
    if (deliveries?.size === 0) this.#sources.delete(link);
  }

  /** Gives up on all that is left. What has not started goes back, and the rest sees its signal abort. */
  abandon(message: string): void {
    const error = new KinoError('CLOSED', message);
    for (const { deliveries } of this.#sources.values()) {
      for (const delivery of deliveries.values()) {
        const isUnstarted = delivery.jobs.every(({ isWaiting }) => isWaiting);
        if (!(isUnstarted && delivery.giveBack(error))) delivery.abandon(error);
      }
    }
  }

  /** Counts memory that a message takes up until it is finished. */
  charge(delivery: Delivery, bytes: number): void {
    delivery.bytes += bytes;
    this.bytes += bytes;
    if (!this.#isFull && this.bytes > this.limits.maxInboxBytes) this.#setFull(true);
  }

  /** Returns the message's credit. */
  finished({ link, arrival, bytes }: Delivery, outcome: Outcome): void {
    link.inbound.release(arrival, outcome);
    this.messages--;
    this.bytes -= bytes;
    this.post.monitor.counters.finished++;
    if (this.#isFull && this.bytes <= this.limits.maxInboxBytes * RELIEF) this.#setFull(false);
  }

  /** Comes with `finished`, or later if the message was answered with a stream. */
  forget({ link, arrival }: Delivery): void {
    const { deliveries } = this.#sources.get(link)!;
    deliveries.delete(arrival.id);
    this.#deliveries--;
    if (link.state === 'closed' && deliveries.size === 0) this.#sources.delete(link);
  }

  #addSource(link: Link): Source {
    const sibling = [...this.#sources].find(([other]) => other.peer.id === link.peer.id);
    const source = {
      agenda: sibling?.[1].agenda ?? new Agenda(),
      deliveries: new Ledger<Delivery>(),
    };
    this.#sources.set(link, source);
    return source;
  }

  #setFull(isFull: boolean): void {
    this.#isFull = isFull;
    for (const link of this.post.router.peers.links()) {
      if (link.state !== 'open') continue;
      link.reportPressure();
      // Now, not after the frames that are waiting to be read: more is being sent meanwhile.
      link.wire.flush();
    }
  }
}
