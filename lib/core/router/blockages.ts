import type { Link } from '../link/link.js';
import type { Channel } from '../link/link-sender.js';
import { TICK_MS } from '../link/liveness.js';
import { stallWarning } from '../link/stall-warning.js';
import { routeName } from '../message/route.js';
import type { Basics } from '../monitoring/basics.js';
import type { ChannelEvent } from '../monitoring/events.js';
import type { Timer } from '../runtime/clock.js';

/** A little under ten seconds, so that both ends have said so by then. */
const STALL_MS = 9_500;

interface Blockage {
  readonly link: Link;
  readonly service: string;
  /** Whether the channel has turned a copy away since the last tick. */
  isFresh: boolean;
  /** How many messages the channel had finished when that last changed, and when it will have stalled. */
  finished: number;
  stallsAt: number;
}

/**
 * Reports blocked channels. Under steady pressure a channel blocks and resumes with every batch
 * of credit, so it counts as resumed only when it has turned nothing away for a whole tick.
 */
export class Blockages {
  readonly #blocked = new Map<Channel, Blockage>();
  #timer: Timer | undefined;

  constructor(private readonly parts: Basics) {}

  has(channel: Channel): boolean {
    return this.#blocked.has(channel);
  }

  /** `service` is the one that the channel leads to. */
  refused(channel: Channel, link: Link, service: string): void {
    const known = this.#blocked.get(channel);
    if (known) {
      known.isFresh = true;
      return;
    }
    const { clock } = this.parts;
    const stallsAt = clock.now() + STALL_MS;
    this.#blocked.set(channel, {
      link,
      service,
      isFresh: true,
      finished: channel.finished,
      stallsAt,
    });
    this.parts.monitor.counters.blocks++;
    this.parts.monitor.emit('channelBlocked', eventOf(channel, link));
    this.#timer ??= clock.after(TICK_MS, this.#review);
  }

  close(): void {
    this.#timer?.cancel();
    this.#blocked.clear();
  }

  readonly #review = (): void => {
    const { clock } = this.parts;
    for (const [channel, blockage] of this.#blocked) {
      const isFull =
        channel.isBlocked || (channel.sender.isUnderPressure && channel.load.messages > 0);
      if (blockage.isFresh || isFull) this.#checkProgress(channel, blockage, clock.now());
      else {
        this.#blocked.delete(channel);
        this.parts.monitor.emit('channelResumed', eventOf(channel, blockage.link));
      }
      blockage.isFresh = false;
    }
    this.#timer = this.#blocked.size > 0 ? clock.after(TICK_MS, this.#review) : undefined;
  };

  /** A stall is logged once, and again only after the channel has moved in between. */
  #checkProgress(channel: Channel, blockage: Blockage, now: number): void {
    const { link, service } = blockage;
    if (channel.finished !== blockage.finished) {
      blockage.finished = channel.finished;
      blockage.stallsAt = now + STALL_MS;
    } else if (now >= blockage.stallsAt) {
      blockage.stallsAt = Infinity;
      const warning = stallWarning(
        channel.route,
        `"${service}" (${link.peer.id})`,
        'this node',
        channel.load.messages,
      );
      this.parts.log.warnSparingly(`stall ${service} ${channel.route}`, warning);
      link.reportStall(channel);
    }
  }
}

function eventOf({ route }: Channel, { peer }: Link): ChannelEvent {
  return { node: peer.id, route: routeName(route) };
}
