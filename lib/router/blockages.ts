import type { Link } from '../link/link.js';
import { TICK_MS } from '../link/liveness.js';
import type { Channel } from '../link/link-sender.js';
import { routeName } from '../message/route.js';
import type { ChannelEvent } from '../observe/events.js';
import type { Monitor } from '../observe/monitor.js';
import type { Clock, Timer } from '../runtime/clock.js';

/**
 * Reports blocked channels. Under steady pressure a channel blocks and resumes with every batch
 * of credit, so it counts as resumed only when it has turned nothing away for a whole tick.
 */
export class Blockages {
  readonly #clock: Clock;
  readonly #monitor: Monitor;
  readonly #blocked = new Map<Channel, { link: Link; isFresh: boolean }>();
  #timer: Timer | undefined;

  constructor(clock: Clock, monitor: Monitor) {
    this.#clock = clock;
    this.#monitor = monitor;
  }

  has(channel: Channel): boolean {
    return this.#blocked.has(channel);
  }

  refused(channel: Channel, link: Link): void {
    const known = this.#blocked.get(channel);
    if (known) {
      known.isFresh = true;
      return;
    }
    this.#blocked.set(channel, { link, isFresh: true });
    this.#monitor.counters.blocks++;
    this.#monitor.emit('channelBlocked', eventOf(channel, link));
    this.#timer ??= this.#clock.after(TICK_MS, this.#review);
  }

  close(): void {
    this.#timer?.cancel();
    this.#blocked.clear();
  }

  readonly #review = (): void => {
    for (const [channel, entry] of this.#blocked) {
      const isFull =
        channel.isBlocked || (channel.sender.isUnderPressure && channel.load.messages > 0);
      if (!entry.isFresh && !isFull) {
        this.#blocked.delete(channel);
        this.#monitor.emit('channelResumed', eventOf(channel, entry.link));
      }
      entry.isFresh = false;
    }
    this.#timer = this.#blocked.size > 0 ? this.#clock.after(TICK_MS, this.#review) : undefined;
  };
}

function eventOf({ route }: Channel, { peer }: Link): ChannelEvent {
  return { node: peer.id, route: routeName(route) };
}
