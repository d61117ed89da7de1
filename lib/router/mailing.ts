import type { CallOptions } from '../message/call-options.js';
import { OVERHEAD_BYTES, sizeOf } from '../message/envelope.js';
import type { Distribution, Envelope } from '../message/envelope.js';
import { KinoError, type KinoErrorCode } from '../message/kino-error.js';
import { quoted, routeName } from '../message/route.js';
import type { Timer } from '../runtime/clock.js';
import type { Lane } from './lane.js';
import { Copies, type Parcel, type Watcher } from './parcel.js';
import type { Post } from './post.js';

/** Whoever sent a one-way message. */
export interface MailingSender {
  /** Called once: when every copy has been given to its channel, or has failed. */
  sent(error: KinoError | undefined): void;
  /** Called for each copy that fails, before or after `sent`. */
  failed(error: KinoError, envelope: Envelope, distribution: MailingOrder['distribution']): void;
  /** Called once, after `sent`: when every copy has been finished, or has failed here or there. */
  finished?(failure: KinoErrorCode | undefined): void;
}

export interface MailingOrder {
  readonly envelope: Envelope;
  /** A relay names the lanes itself, and carries on the count of attempts. */
  readonly distribution: Distribution | readonly Lane[];
  readonly attempt?: number;
  readonly options: CallOptions;
  readonly sender: MailingSender;
}

/** A message that nobody waits on here, from when it is sent until its copies are on their way. */
export class Mailing implements Watcher, MailingOrder {
  readonly envelope: Envelope;
  readonly distribution: MailingOrder['distribution'];
  readonly attempt: number;
  readonly options: CallOptions;
  readonly sender: MailingSender;
  readonly #post: Post;
  readonly #copies = new Copies();
  #failure: KinoErrorCode | undefined;
  /** Copies that are not given yet, plus one while there may be more to make. */
  #pending = 1;
  /** Copies that are not finished yet, plus one until the sender has heard `sent`. */
  #unfinished = 1;
  #error: KinoError | undefined;
  #hasLostCopy = false;
  #stopWatching: (() => void) | undefined;
  #stopWaiting: (() => void) | undefined;

  constructor(post: Post, order: MailingOrder) {
    this.#post = post;
    this.envelope = order.envelope;
    this.distribution = order.distribution;
    this.attempt = order.attempt ?? 1;
    this.options = order.options;
    this.sender = order.sender;
  }

  start(): void {
    const { envelope, distribution, options } = this;
    const { router } = this.#post;
    if (options.signal?.aborted) this.#stop('CANCELLED');
    else if (distribution === 'unicast') {
      this.#send(router.routes.get(envelope.route).unicast(options.to, options.node));
      this.#countDown();
    } else if (typeof distribution !== 'string') {
      for (const lane of distribution) this.#send(lane);
      this.#endSearch();
    } else if (router.directory.isComplete || this.#post.isClosed) {
      for (const lane of this.#subscribers()) this.#send(lane);
      this.#endSearch();
    } else this.#searchUntilComplete();
    if (this.#pending > 0 && (options.signal || envelope.deadline < Infinity)) this.#watchLimits();
  }

  given(): void {
    this.#countDown();
  }

  finished(parcel: Parcel): void {
    this.#failure ??= parcel.failure;
    if (!parcel.target) this.#countDown();
    this.#countFinished();
  }

  failed(parcel: Parcel, error: KinoError, isExcused: boolean): void {
    this.#report(error, isExcused);
    this.finished(parcel);
  }

  #subscribers(): readonly Lane[] {
    const { envelope, distribution, options } = this;
    const { to, node } = options;
    // As in kino, naming a node does not narrow a broadcast.
    const isDirect = node !== undefined && distribution === 'emit';
    const fanOut = distribution === 'emit' && !isDirect ? 'emit' : 'broadcast';
    const lanes = this.#post.router.routes.subscribers(envelope.route, fanOut);
    if (to === undefined && !isDirect) return lanes;
    return lanes.filter((l) => (to ?? l.service) === l.service && (!isDirect || l.node === node));
  }

  #send(lane: Lane): void {
    const { router } = this.#post;
    const parcel = router.parcel(this.envelope, lane, this);
    this.#copies.add(parcel);
    parcel.attempt = this.attempt;
    this.#unfinished++;
    this.#pending++;
    router.send(parcel);
  }

  /**
   * Subscribers that are known get their copies at once, in order with other messages. Those that
   * the directory reveals later get theirs then.
   */
  #searchUntilComplete(): void {
    const { router, clock, routeTimeoutMs, searching } = this.#post;
    const served = new Set<string>();
    const search = (): void => {
      for (const lane of this.#subscribers()) {
        const key = [lane.route.name, lane.audience, lane.node, lane.service].join('\n');
        if (!served.has(key)) this.#send(lane);
        served.add(key);
      }
      if (router.directory.isComplete || this.#post.isClosed) this.#endSearch();
    };
    const { envelope } = this;
    const bytes = sizeOf(envelope) + OVERHEAD_BYTES;
    if (!router.outbox.hasRoom(searching, bytes)) {
      const { code, message } = router.outbox.refusal(envelope.route, searching);
      this.#report(this.#explain(code, message), false);
      return this.#countDown();
    }
    router.outbox.add(searching, bytes);
    const timer = clock.after(routeTimeoutMs, () => this.#endSearch());
    this.#stopWaiting = () => {
      this.#stopWaiting = undefined;
      timer.cancel();
      router.onChange.delete(search);
      router.outbox.remove(searching, bytes);
    };
    router.onChange.add(search);
    search();
  }

  #endSearch(): void {
    const { directory, outage } = this.#post.router;
    const route = quoted(this.envelope.route);
    this.#stopWaiting?.();
    if (!directory.isComplete && !directory.hasNews) {
      const message = `Other nodes may listen to ${route}, but none is known. ${outage ?? ''}`;
      this.#report(this.#explain('UNAVAILABLE', message.trim()), true);
    } else if (!this.#copies.latest) {
      this.#report(this.#explain('NO_ROUTE', `Nothing listens to ${route}.`), true);
    }
    this.#countDown();
  }

  #watchLimits(): void {
    const { envelope, options } = this;
    const { clock } = this.#post;
    const cancel = (): void => this.#stop('CANCELLED');
    let timer: Timer | undefined;
    if (envelope.deadline < Infinity) {
      timer = clock.after(envelope.deadline - clock.now(), () => this.#stop('TIMEOUT'));
    }
    const unwatch = options.signal && this.#post.signals.watch(options.signal, cancel);
    this.#stopWatching = () => {
      timer?.cancel();
      unwatch?.();
    };
  }

  /** Gives up on the copies that no channel has taken. */
  #stop(code: 'CANCELLED' | 'TIMEOUT'): void {
    this.#stopWaiting?.();
    for (const parcel of [...this.#copies].filter(
      ({ state, target }) => state === 'waiting' && !target,
    )) {
      this.#post.router.withdraw(parcel);
      this.#unfinished--;
    }
    const what = code === 'TIMEOUT' ? 'timed out' : 'was cancelled';
    const message = `${quoted(this.envelope.route)} ${what} before it could be sent.`;
    this.#report(this.#explain(code, message), false);
    this.#pending = 1;
    this.#countDown();
  }

  #explain(code: KinoErrorCode, message: string): KinoError {
    const { route, hops } = this.envelope;
    const mayHaveRun = hops > 0 || [...this.#copies].some(({ target }) => target);
    return new KinoError(code, message, {
      route: routeName(route),
      node: this.#post.id,
      mayHaveRun,
    });
  }

  #report(error: KinoError, isExcused: boolean): void {
    this.#hasLostCopy = true;
    this.#failure ??= error.code;
    if (!isExcused) this.#error ??= error;
    this.sender.failed(error, this.envelope, this.distribution);
  }

  #countDown(): void {
    if (--this.#pending !== 0) return;
    this.#stopWatching?.();
    // A producer that awaits only lost messages would never let the event loop turn.
    if (this.#hasLostCopy) this.#post.clock.nextTurn(() => this.#announceSent());
    else this.#announceSent();
  }

  #announceSent(): void {
    this.sender.sent(this.#error);
    this.#countFinished();
  }

  #countFinished(): void {
    if (--this.#unfinished === 0) this.sender.finished?.(this.#failure);
  }
}
